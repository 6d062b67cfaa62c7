"""What the correlations say of known pairs, beside Pearson, dcor and Chatterjee's xi.

python benchmarks/correlation_accuracy.py [table] [null] [power]      # needs dcor
"""

import argparse
import warnings
from collections.abc import Callable

import dask
import numpy as np
import pandas as pd
import xarray as xr
from correlation_data import (
    INDEPENDENT,
    MEASURES,
    REFERENCE,
    blurred,
    independent,
    reference_case,
)
from scipy.stats import chatterjeexi, pearsonr

import riemdask as rd

LEVEL = 0.05


def distance_correlation(X: np.ndarray) -> float:
    import dcor

    return float(dcor.distance_correlation(*X.T))


def each_pair(draws: list[np.ndarray], split: str = "random") -> xr.Dataset:
    """`correlate` of every draw (n, 2), in one call."""
    first = xr.DataArray(2 * np.arange(len(draws)))
    pairs = [(at, at + 1) for at in first.values]
    result = rd.correlate(np.hstack(draws), pairs=pairs, split=split)
    return result.isel(feature=first, feature_other=first + 1)


def table(repeats: int = 40) -> None:
    def measures(X: np.ndarray) -> list[float]:
        curve = rd.PrincipalManifold().fit(X)
        on_curve = [rd.riemann_pearson(X, curve, v) for v in ("printed", "slope", "noise")]
        matrices = [rd.l_correlation(X), *on_curve, rd.correlate(X)["information"]]
        ours = [float(matrix[0, 1]) for matrix in matrices]
        return [abs(pearsonr(*X.T)[0]), distance_correlation(X), *ours, chatterjeexi(*X.T)[0]]

    random = np.random.default_rng(0)
    rows = {
        name: np.mean([measures(reference_case(name, 2000, random)) for _ in range(repeats)], 0)
        for name in REFERENCE
    }
    means = pd.DataFrame(rows, [*MEASURES, "xi"]).T
    gaps = (means[list(MEASURES)] - pd.DataFrame(REFERENCE, MEASURES).T).abs()
    print(f"Means of {repeats} draws, n = 2,000")
    print(means.assign(largest_gap=gaps.max(axis=1)).to_string(float_format="{:.3f}".format))
    print(f"Largest gap from the reference: {gaps.max(axis=None):.3f}\n")


def null(repeats: int = 300) -> None:
    rows, random = {}, np.random.default_rng(1)
    for kind, split in [*((kind, "random") for kind in INDEPENDENT), ("AR(0.99)", "blocked")]:
        found = each_pair([independent(kind, 2000, random) for _ in range(repeats)], split)
        rows[f"{kind}, {split}"] = {
            "p < 0.05": float((found["p_value"] < LEVEL).mean()),
            "p < 0.01": float((found["p_value"] < 0.01).mean()),
            "curve kept": float((found["model"] != "linear").mean()),
            "median information": float(found["information"].median()),
            "median |Pearson|": float(abs(found["pearson"]).median()),
        }
    print(f"{repeats} independent pairs of each kind, n = 2,000")
    print(pd.DataFrame(rows).T.to_string(float_format="{:.3f}".format), "\n")


def power(repeats: int = 100, n: int = 500) -> None:
    rows, random = {}, np.random.default_rng(2)
    noises = {"line": (1, 2, 3), "parabola": (0.5, 0.75, 1), "sine": (0.15, 0.25, 0.35)}
    noises |= {"circle": (0.3, 0.45, 0.6), "spiral": (0.1, 0.2, 0.3)}
    for name, shares in noises.items():
        for share in shares:
            draws = [blurred(name, n, random, share) for _ in range(repeats)]
            # dcor's critical value, from the same draws with one column shuffled.
            shuffled = [np.column_stack([X[:, 0], random.permutation(X[:, 1])]) for X in draws * 5]
            critical = np.quantile([distance_correlation(X) for X in shuffled], 1 - LEVEL)
            rows[name, share] = {
                "Pearson": np.mean([pearsonr(*X.T).pvalue < LEVEL for X in draws]),
                "dcor": np.mean([distance_correlation(X) > critical for X in draws]),
                "xi": np.mean([chatterjeexi(*X.T).pvalue < LEVEL for X in draws]),
                "correlate": float((each_pair(draws)["p_value"] < LEVEL).mean()),
            }
    print(f"Power at the 5% level, by noise in deviations of a column: {repeats} draws, n = {n}")
    print(pd.DataFrame(rows).T.to_string(float_format="{:.2f}".format), "\n")


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {"table": table, "null": null, "power": power}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}; all by default")
    # The series under a random split are there to show what that warning is about.
    warnings.filterwarnings("ignore", "Neighbouring rows", rd.RiemdaskWarning)
    dask.config.set(scheduler="synchronous")
    for part in parser.parse_args().parts or parts:
        parts[part]()
