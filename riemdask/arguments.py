"""Checks of arguments, with messages that say what is allowed."""

from numbers import Integral, Real
from typing import Any

import numpy as np

from riemdask.errors import InputError


def require_count(name: str, value: Any, least: int = 1, most: float = np.inf) -> None:
    if (
        isinstance(value, bool)
        or not isinstance(value, Integral)
        or not least <= int(value) <= most
    ):
        span = f"of at least {least}" if most == np.inf else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")


def require_not_negative(name: str, value: Any) -> None:
    if not is_number(value) or value < 0:
        raise InputError(f"{name} must be a finite number of at least 0, not {value!r}.")


def require_choice(name: str, value: Any, *choices: Any) -> None:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise InputError(f"{name} must be {' or '.join(map(repr, choices))}, not {value!r}.")


def require_share(name: str, value: Any, *, allow_zero: bool) -> None:
    if not is_number(value) or not 0 <= value <= 1 or (value == 0 and not allow_zero):
        lowest = "at least 0" if allow_zero else "above 0"
        raise InputError(f"{name} must be {lowest} and at most 1, not {value!r}.")


def is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and np.isfinite(float(value))
