"""The check that no few rows rule a sum of squares."""

import dask
import numpy as np
import xarray as xr

from riemdask.pipeline.report.chapter import FEW_ROWS, Check, Subject
from riemdask.storage.lazy import at_hand
from riemdask.wording import counted, named

# One row in this many is few, up to so many in all.
_ONE_IN = 50
_MOST_ROWS = 10
_RULING_SHARE = 0.5


def sway(
    subject: Subject,
    values: xr.DataArray,
    held_out: bool,
    result: str,
    advice: str,
    fails_above: float,
) -> list[Check]:
    """A check if a few of one side's rows hold most of the squares of `values` (sample).

    It is a caution, unless their share is over `fails_above`.
    """
    results = at_hand(
        subject.results[[n for n in ("held_out", "set_aside") if n in subject.results]]
    )
    values = at_hand(values)
    counts = values.notnull() & (results.get("held_out", False) == held_out)
    counts &= ~results["set_aside"] if "set_aside" in results else True
    squares = (values**2).where(counts, 0).chunk().data
    few = min(_MOST_ROWS, len(squares))
    scheduler = None if values.chunks else "synchronous"
    sums = counts.data.sum(), squares.sum(), squares.topk(few)
    n_rows, total, largest = dask.compute(*sums, scheduler=scheduler)
    if n_rows < FEW_ROWS or not total > 0:
        return []
    shares = np.cumsum(largest[: max(n_rows // _ONE_IN, 1)]) / total
    if shares[-1] <= _RULING_SHARE:
        return []
    count = int(np.searchsorted(shares, _RULING_SHARE, side="right")) + 1
    rows = np.atleast_1d(squares.argtopk(few).compute(scheduler=scheduler))[:count]
    names = named(values["sample"].values[rows].tolist())
    return [
        Check(
            "failed" if shares[-1] > fails_above else "caution",
            f"{counted(count, 'row')} of {n_rows:,} {'makes' if count == 1 else 'make'} "
            f"{shares[count - 1]:.0%} of {result}: {names}. {advice}",
        )
    ]
