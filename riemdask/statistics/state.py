"""All that the Karcher iteration knows between two passes: a checkpoint is one of these."""

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import pandas as pd

from riemdask.errors import StoreError

FORMAT_VERSION = 2
_POSITIONS = ("flagged", "recovered", "left_out")
_HISTORY = {
    "residual": float,
    "variance": float,
    "step": float,
    "worst_error": float,
    "n_solves": np.int64,
    "accepted": bool,
}


@dataclass(frozen=True, eq=False)
class Reading:
    """What one pass over the data measured at a point.

    Attributes
    ----------
    point, mean_log : ndarray, shape (D,)
        The mean Log is minus half the Riemannian gradient of the variance.
    variance : float
        The mean squared distance.
    residual : float
        The norm of the mean Log, over the root-mean-square distance.
    residual_error, variance_error : float
        How far the solves' estimated errors could move each, if all pointed the same way.
    flagged : tuple of int
        The positions of the unsolved rows, which count in none of the above.
    sample_log : ndarray, shape (D,), or None
        The mean Log of the rows on which steps are rehearsed, if there are such.
    """

    point: np.ndarray
    mean_log: np.ndarray
    variance: float
    residual: float
    residual_error: float
    variance_error: float
    worst_error: float
    n_solves: int
    flagged: tuple[int, ...] = ()
    sample_log: np.ndarray | None = None


@dataclass(frozen=True, eq=False)
class MeanState:
    """The iteration after a pass. From it, `fit(..., resume=state)` goes on bit for bit.

    Attributes
    ----------
    tol, n_samples
        Of the fit that this state belongs to.
    trail : tuple of Reading
        The last few accepted points, oldest first.
    step : ndarray, shape (D,)
        The tangent vector at `mean` that the next pass tries.
    log_tol : float
        The tolerance of the next pass's solves.
    history : tuple of dict
        One row for each pass.
    rehearse : bool
        Whether to improve `step` on a sample of the rows first, where there are enough of them.
    direct : bool
        Whether drafts skip the search for detours, which gained nothing on that sample.
    n_jumps : int
        Steps across a discontinuity of the variance that brought no progress.
    n_retreats : int
        Steps given up because a geodesic could not be solved at their end.
    recovered : tuple of int
        Rows that were flagged in one pass, and solved in a later one.
    left_out : tuple of int
        Those of them that failed again. They stay flagged, or the mean might never settle.
    """

    tol: float
    n_samples: int
    trail: tuple[Reading, ...]
    step: np.ndarray
    log_tol: float
    history: tuple[dict[str, Any], ...]
    converged: bool = False
    rehearse: bool = True
    direct: bool = False
    n_jumps: int = 0
    n_retreats: int = 0
    recovered: tuple[int, ...] = ()
    left_out: tuple[int, ...] = ()

    @property
    def best(self) -> Reading:
        return self.trail[-1]

    @property
    def mean(self) -> np.ndarray:
        return self.best.point

    @property
    def n_iter(self) -> int:
        return len(self.history)

    def to_json(self) -> str:
        """The state as text, which keeps every bit of every number."""
        fields = {"format_version": FORMAT_VERSION, **asdict(self)}
        return json.dumps(fields, default=lambda value: value.tolist())

    @classmethod
    def from_json(cls, text: str | bytes) -> "MeanState":
        try:
            fields = json.loads(text)
            version = fields.pop("format_version")
            if version <= FORMAT_VERSION:
                trail = tuple(Reading(**_with_arrays(reading)) for reading in fields.pop("trail"))
                history = tuple(fields.pop("history"))
                return cls(trail=trail, history=history, **_with_arrays(fields))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StoreError(f"The checkpoint of the mean is damaged: {error!r}.") from None
        raise StoreError(
            f"The checkpoint of the mean has format {version}, and this release reads "
            f"up to {FORMAT_VERSION}: upgrade riemdask."
        )


Callback = Callable[[MeanState], object]


def history_table(rows: tuple[dict[str, Any], ...]) -> pd.DataFrame:
    """Passes as a table, numbered from 1."""
    index = pd.RangeIndex(1, len(rows) + 1, name="iteration")
    columns = {name: np.array([row[name] for row in rows], kind) for name, kind in _HISTORY.items()}
    return pd.DataFrame(columns, index=index)


def _with_arrays(fields: dict[str, Any]) -> dict[str, Any]:
    fields = fields | {key: tuple(fields[key]) for key in _POSITIONS if key in fields}
    return {key: np.array(v, float) if isinstance(v, list) else v for key, v in fields.items()}
