"""One column of the drawn rows: its cells as the page holds them, and their colours."""

import contextlib
import datetime
import decimal
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from riemdask.chunked.dates import seconds_of
from riemdask.errors import InputError
from riemdask.plot.explorer.shading import Shading, of_flags, of_numbers, of_words

# Numbers with no more values than this get a legend, and not a colour bar.
_FEW_VALUES = 10
_EPOCH = pd.Timestamp(0, unit="s")


@dataclass(frozen=True, eq=False)
class Variable:
    """A column.

    Attributes
    ----------
    values : ndarray, shape (m,)
        Floats; or, if there are `texts`, each row's position among those.
    texts : list of str or None
        The different cells. A gap is empty.
    """

    name: str
    values: np.ndarray
    texts: list[str] | None
    is_numeric: bool
    shading: Shading

    @classmethod
    def of(cls, name: str, cells: Any, numbers: np.ndarray | None = None) -> "Variable":
        """From a vector of any type. `numbers` are what cells of text stand for, if they do."""
        codes, distinct = _factorized(pd.Series(cells))
        texts = spelled(distinct)
        scale = _numbers(distinct)
        if numbers is None and scale is not None:
            numbers = np.append(scale, np.nan)[codes]
        if numbers is not None:
            few = len(texts) <= _FEW_VALUES
            shading = _by_level(codes, texts, numbers) if few else of_numbers(numbers)
        elif len(texts) > _FEW_VALUES and (seconds := _seconds(distinct, texts)) is not None:
            shading = of_numbers(np.append(seconds, np.nan)[codes], are_dates=True)
        else:
            shading = of_words(codes, texts)
        if numbers is not None and _are_smaller_as_floats(codes, texts, numbers, distinct.dtype):
            single = distinct.dtype == np.float32
            return cls(name, numbers.astype(np.float32 if single else float), None, True, shading)
        positions = (codes + 1).astype(np.min_scalar_type(len(texts)))
        return cls(name, positions, ["", *texts], numbers is not None, shading)

    @classmethod
    def of_flags(cls, name: str, flags: np.ndarray) -> "Variable":
        """From booleans, or from 0, 1 and NaN."""
        codes = np.nan_to_num(flags.astype(float), nan=-1).astype(int)
        return cls(name, (codes + 1).astype(np.uint8), ["", "no", "yes"], False, of_flags(codes))

    @property
    def n_bytes(self) -> int:
        """About how much room it takes in a page, where arrays are in base 64."""
        arrays = (self.values.nbytes + self.shading.shades.nbytes) * 4 // 3
        texts = self.texts or []
        # JSON spells a letter that isn't ASCII with six.
        return arrays + sum(3 + len(text) * (1 if text.isascii() else 6) for text in texts)


def spelled(values: pd.Index) -> list[str]:
    """As a person would write them, with every digit."""
    if isinstance(values, pd.MultiIndex):
        levels = (spelled(values.get_level_values(at)) for at in range(values.nlevels))
        return [", ".join(parts) for parts in zip(*levels, strict=True)]
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "iu":
        return list(map(str, values.tolist()))
    if values.dtype.kind == "f":
        texts = [str(value).removesuffix(".0") for value in values.to_numpy(na_value=np.nan)]
    elif values.dtype.kind in "mM":
        texts = values.astype(str).tolist()
    else:
        texts = [_text(value) for value in values]
    return ["" if gap else text for text, gap in zip(texts, values.isna(), strict=True)]


def _text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _factorized(cells: pd.Series) -> tuple[np.ndarray, pd.Index]:
    """Each row's position among the sorted values, or −1 for a gap; and those values."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        if cells.cat.categories.size > len(cells):
            cells = cells.cat.remove_unused_categories()
        return cells.cat.codes.to_numpy(int), cells.cat.categories.astype(object)
    if cells.dtype == np.float16:
        cells = cells.astype(np.float32)
    try:
        codes, distinct = pd.factorize(cells, sort=True)
    except (TypeError, NotImplementedError):  # lists, or values that have no order
        codes, distinct = pd.factorize(cells.map(str).where(cells.notna()), sort=True)
    if len(distinct) and isinstance(distinct[0], str) and not distinct[0]:
        return np.maximum(codes - 1, -1), distinct[1:]
    # Whole numbers beside a gap would become floats, had they been converted any sooner.
    return codes, distinct.infer_objects()


def _numbers(distinct: pd.Index) -> np.ndarray | None:
    """The values as floats, if they are quantities."""
    if distinct.dtype.kind in "iuf":
        return distinct.to_numpy(float)
    if distinct.dtype.kind == "m":
        return np.asarray(distinct / pd.Timedelta(days=1), float)
    if len(distinct) and all(isinstance(value, decimal.Decimal | float) for value in distinct):
        return distinct.to_numpy(float)
    return None


def _seconds(distinct: pd.Index, texts: list[str]) -> np.ndarray | None:
    """The values as seconds since 1970 on their own clock, if they are dates."""
    if isinstance(distinct, pd.PeriodIndex):
        distinct = distinct.to_timestamp()
    if isinstance(distinct, pd.DatetimeIndex):
        return np.asarray((distinct.tz_localize(None) - _EPOCH).total_seconds())
    if isinstance(distinct[0], str | datetime.date):
        with contextlib.suppress(InputError):
            return seconds_of(texts, "")
    return None


def _by_level(codes: np.ndarray, texts: list[str], numbers: np.ndarray) -> Shading:
    """A legend in the order of the numbers, and not of their spellings. A word comes last."""
    known = codes >= 0
    order = pd.unique(codes[known][np.argsort(numbers[known], kind="stable")])
    return of_words(pd.Index(order).get_indexer(codes), [texts[at] for at in order])


def _are_smaller_as_floats(
    codes: np.ndarray, texts: list[str], numbers: np.ndarray, dtype: Any
) -> bool:
    """Only if no spelling is lost, such as that of 007 or of an integer of twenty digits."""
    if sum(len(text) + 3 for text in texts) < 8 * len(codes):
        return False
    if dtype.kind == "f":
        return True
    return spelled(pd.Index(numbers)) == np.array([*texts, ""], object)[codes].tolist()
