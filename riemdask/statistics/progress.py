"""A progress line for the mean's passes."""

import sys
import warnings
from typing import Any

_DELAY_SECONDS = 2.0


def progress_bar(wanted: bool | None, done: int) -> Any:
    """A tqdm counter of passes. Left to choose, it shows for a slow fit in a notebook only."""
    with warnings.catch_warnings():
        # Without ipywidgets, tqdm says so and then draws a good text bar.
        warnings.filterwarnings("ignore", message="IProgress not found")
        from tqdm.auto import tqdm

    return tqdm(
        desc="Karcher mean",
        bar_format="{desc}: pass {n} [{elapsed}{postfix}]",
        initial=done,
        disable=not ("ipykernel" in sys.modules if wanted is None else wanted),
        delay=0 if wanted else _DELAY_SECONDS,
        # Unasked, the fits of a search would leave a line each.
        leave=bool(wanted),
        file=sys.stdout if "ipykernel" in sys.modules else sys.stderr,
    )
