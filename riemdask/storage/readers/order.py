"""The order of a column of numbers or dates, for holding out the latest rows."""

import warnings

import numpy as np
import pandas as pd

from riemdask.errors import InputError
from riemdask.wording import quoted


def ranks(values: np.ndarray, name: str) -> np.ndarray:
    """(n,), from 0 for the earliest; equal values share a rank."""
    codes, distinct = pd.factorize(values, sort=True)
    if not isinstance(distinct[0], str):
        return codes
    text = pd.Index(distinct)
    # Numbers with leading zeros, such as weeks, were read as text.
    if pd.notna(numbers := pd.to_numeric(text, errors="coerce")).all():
        return pd.factorize(numbers, sort=True)[0][codes]
    if (iso := _dates(text, format="ISO8601")).notna().all():
        readings = [iso]
    else:
        # Every format that some cell suggests is tried on all of them.
        formats = {_format(cell, first) for cell in text[:1000] for first in (True, False)}
        readings = [_dates(text, format=each) for each in formats - {None}]
    orders = {tuple(pd.factorize(each, sort=True)[0]) for each in readings if each.notna().all()}
    if len(orders) == 1:
        return np.array(orders.pop())[codes]
    if orders:
        raise InputError(
            f"test.after: in {quoted(name)}, {quoted(text[-1])} and the other dates could have the "
            "day or the month first. Write them like 2024-03-31."
        )
    best = max([iso, *readings], key=lambda each: each.notna().sum())
    raise InputError(
        f"test.after needs numbers or dates, all written alike, and {quoted(name)} holds "
        f"{quoted(text[best.isna()][0])}. Write dates like 2024-03-31."
    )


def _dates(text: pd.Index, format: str | None) -> pd.DatetimeIndex:
    return pd.to_datetime(text, format=format, errors="coerce", utc=True)


def _format(cell: str, day_first: bool) -> str | None:
    # pandas warns where the cell itself rules out the order that is asked for.
    with warnings.catch_warnings(action="ignore"):
        return pd.tseries.api.guess_datetime_format(cell, dayfirst=day_first)
