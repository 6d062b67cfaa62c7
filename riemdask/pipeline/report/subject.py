"""What a report is about."""

from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from riemdask.correlation import pair_table
from riemdask.correlation.pairwise import VARIABLES


class Subject:
    """Results and their summary, with the views that several parts of the page share."""

    def __init__(self, results: xr.Dataset, summary: dict[str, Any]) -> None:
        self.results = results
        self.summary = summary

    def part(self, name: str) -> dict[str, Any]:
        """A section of the summary; empty where that stage didn't run."""
        return self.summary.get(name) or {}

    @property
    def regressions(self) -> list[dict[str, Any]]:
        return self.summary.get("regression") or []

    @property
    def is_curved(self) -> bool:
        return self.part("metric").get("kind") != "euclidean"

    @cached_property
    def shares(self) -> np.ndarray:
        """Each component's share of the variance."""
        return np.asarray(self.results.get("explained_variance_ratio", []), float)

    @cached_property
    def matrices(self) -> xr.Dataset | None:
        """The result of `correlate` in memory, under its own names for the dimensions."""
        if "information" not in self.results:
            return None
        matrices = self.results[list(VARIABLES)].reset_coords(drop=True).compute()
        dims = zip(matrices["information"].dims, ("feature", "feature_other"), strict=True)
        return matrices.rename({old: new for old, new in dims if old != new})

    @cached_property
    def pairs(self) -> pd.DataFrame:
        """The tested pairs: those that show dependence first, and the strongest of them first."""
        return pd.DataFrame() if self.matrices is None else pair_table(self.matrices)
