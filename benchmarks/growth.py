"""How the time of every estimator grows with ten times the rows, centers, classes or clusters.

    python -m benchmarks.growth [WORD ...]

Only the cases whose names contain one of the words are run, such as `LocalDensity` or `classes`.
Along "copies" the rows come ten times each, and along "near-copies" with a little noise too.
Times are CPU seconds on one thread, after an untimed run on other rows.
"""

import argparse
import time
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import dask
import numpy as np
import pandas as pd
from sklearn.datasets import make_moons
from threadpoolctl import threadpool_limits

import riemdask as rd

FACTOR = 10
LIMIT = 12
FEATURES = 4
NEAR = 1e-4
# The descents take a fixed number of steps, so that their cost per step is compared.
STEPS = 30


@dataclass(frozen=True)
class Problem:
    """`count` is the number of centers, classes, clusters or groups."""

    rows: int
    count: int = 3
    copies: int = 1
    noise: float = 0.0
    seed: int = 0

    def repeated(self, X: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        X = X.repeat(self.copies, axis=0)
        X += self.noise * np.random.default_rng(1).normal(size=X.shape)
        return X, y.repeat(self.copies)

    def blobs(self, count: int = 3, features: int = FEATURES) -> tuple[np.ndarray, np.ndarray]:
        """Overlapping classes of equal size."""
        middles = 2 * np.random.default_rng(0).normal(size=(count, features))
        random = np.random.default_rng(self.seed + 2)
        labels = random.permutation(self.rows) % count
        return self.repeated(middles[labels] + random.normal(size=(self.rows, features)), labels)

    def moons(self) -> np.ndarray:
        return self.repeated(*make_moons(self.rows, noise=0.05, random_state=self.seed))[0]

    def arc(self) -> tuple[np.ndarray, np.ndarray]:
        """Rows along a curve, and their times."""
        random = np.random.default_rng(self.seed)
        times = random.uniform(-1, 1, self.rows)
        curve = np.column_stack([times, times**2, np.sin(2 * times), np.cos(times)])
        return self.repeated(curve + 0.1 * random.normal(size=curve.shape), times)


# A job prepares its input, and yields each step's name with the call that is timed.
Steps = Iterator[tuple[str, Callable[[], Any]]]


@cache
def curved() -> rd.BlendedMetric:
    return rd.LocalCovariance(3).fit(Problem(1000).blobs()[0]).metric_


def fit_and_use(model: Any, X: Any, y: Any = None) -> Steps:
    yield "fit", partial(model.fit, X, y)
    for method in ("predict", "transform", "kneighbors"):
        if hasattr(model, method):
            yield method, partial(getattr(model, method), X)
            return


def on_blobs(make: Callable[[], Any]) -> Callable[[Problem], Steps]:
    return lambda problem: fit_and_use(make(), *problem.blobs(problem.count))


def under_a_metric(estimator: Any) -> Callable[[Problem], Steps]:
    return on_blobs(lambda: estimator(metric=curved()))


def with_centers(learner: Any, problem: Problem) -> Steps:
    X = problem.moons()
    model = learner(problem.count)
    yield "fit", partial(model.fit, X)
    yield "landmarks", partial(model.metric_.dist, X[:1], X[0])
    # Within one moon: a geodesic from one to the other is far harder, and seldom wanted.
    upper = X[X[:, 1] > 0.7]
    yield "log", partial(model.metric_.log, upper[:100], upper[-1])


def learned(problem: Problem, n_classes: int = 3, n_centers: Any = "auto") -> Steps:
    learner = rd.TangentLearner(n_centers=n_centers, max_iter=STEPS)
    X, y = problem.blobs(n_classes)
    # Some labels are wrong, so that a teacher is used at every size.
    is_wrong = np.sin(50 * X[:, 0]) > 0.7
    return fit_and_use(rd.TangentClassifier(learner), X, np.where(is_wrong, 0, y))


def mapped(problem: Problem, n_centers: Any = "auto") -> Steps:
    # So few steps may leave the metric constant, and `transform` would then solve nothing.
    yield "fit", partial(rd.TangentMap(n_centers=n_centers, max_iter=STEPS).fit, problem.blobs()[0])


def k_means(problem: Problem, is_curved: bool = True) -> Steps:
    model = rd.GeodesicKMeans(problem.count, curved() if is_curved else None)
    return fit_and_use(model, problem.blobs()[0])


def k_means_of_moons(problem: Problem) -> Steps:
    return fit_and_use(rd.GeodesicKMeans(2, rd.LocalDensity()), problem.moons())


def wide_neighbors(problem: Problem) -> Steps:
    return fit_and_use(rd.GeodesicNeighbors(), problem.blobs(features=30)[0])


def neighbor_clusters(problem: Problem, is_told: bool = False) -> Steps:
    model = rd.NeighborClusters(problem.count if is_told else "auto")
    return fit_and_use(model, problem.blobs(problem.count)[0])


def encoded(problem: Problem) -> Steps:
    X, y = problem.blobs(problem.count)
    table = pd.DataFrame({"a": X[:, 0], "b": np.where(X[:, 1] > 3, np.nan, X[:, 1])})
    table["few"] = [f"w{round(value)}" for value in X[:, 2]]
    table["many"] = [f"w{round(20 * value)}" for value in X[:, 3]]
    return fit_and_use(rd.TableEncoder(target="classes"), table, y)


def deskewed(problem: Problem) -> Steps:
    return fit_and_use(rd.Deskewer((16, 16)), np.abs(problem.blobs(features=256)[0]))


def whitened(problem: Problem) -> Steps:
    return fit_and_use(rd.Whitener(10), problem.blobs(features=100)[0])


def trend(problem: Problem) -> Steps:
    Y, times = problem.arc()
    return fit_and_use(rd.GeodesicRegression(curved()), times[:, None], Y)


def compared(problem: Problem) -> Steps:
    yield "call", partial(rd.compare_groups, *problem.blobs(problem.count), curved())


def bootstrapped(problem: Problem) -> Steps:
    X = problem.blobs()[0]
    yield "call", partial(rd.bootstrap, rd.PGA(2, metric=curved()).fit(X), X)


def on_an_arc(function: Any) -> Callable[[Problem], Steps]:
    return lambda problem: iter([("call", partial(function, problem.arc()[0]))])


def deming(X: np.ndarray) -> Any:
    return rd.errors_in_variables(X[:, 0], X[:, 2])


@dataclass(frozen=True)
class Case:
    """`rows` is the smaller number of rows. Each of `counts` is an axis, with its smaller size."""

    name: str
    job: Callable[[Problem], Steps]
    rows: int
    counts: tuple[str, int] | None = None
    repeats: bool = False

    def axes(self) -> Iterator[tuple[str, Problem, Problem]]:
        rows = self.rows
        if self.counts:
            axis, count = self.counts
            yield axis, Problem(rows, count), Problem(rows, FACTOR * count)
            return
        yield "rows", Problem(rows), Problem(FACTOR * rows)
        if self.repeats:
            yield "copies", Problem(rows), Problem(rows, copies=FACTOR)
            yield "near-copies", Problem(rows), Problem(rows, copies=FACTOR, noise=NEAR)


voters = under_a_metric(rd.GeodesicNeighborsClassifier)
CASES = [
    Case("Deskewer", deskewed, 5000),
    Case("Whitener", whitened, 20_000),
    Case("TableEncoder", encoded, 10_000, repeats=True),
    Case("TableEncoder", encoded, 20_000, ("classes", 10)),
    Case("LocalCovariance", on_blobs(rd.LocalCovariance), 2000, repeats=True),
    Case("LocalCovariance", partial(with_centers, rd.LocalCovariance), 10_000, ("centers", 15)),
    Case("LocalDensity", on_blobs(rd.LocalDensity), 2000, repeats=True),
    Case("LocalDensity", partial(with_centers, rd.LocalDensity), 10_000, ("centers", 15)),
    Case("LocalLMNN", on_blobs(rd.LocalLMNN), 2000, repeats=True),
    Case("LocalLMNN", on_blobs(rd.LocalLMNN), 3000, ("classes", 20)),
    Case("TangentLearner", learned, 300),
    Case("TangentLearner", lambda p: learned(p, n_classes=p.count), 600, ("classes", 3)),
    Case("TangentLearner", lambda p: learned(p, n_centers=p.count), 500, ("centers", 8)),
    Case("TangentMap", mapped, 200, repeats=True),
    Case("TangentMap", lambda p: mapped(p, p.count), 500, ("centers", 8)),
    Case("KarcherMean", under_a_metric(rd.KarcherMean), 2000, repeats=True),
    Case("GeometricMedian", under_a_metric(rd.GeometricMedian), 1000, repeats=True),
    Case("TangentSpace", under_a_metric(rd.TangentSpace), 2000),
    Case("PGA", under_a_metric(rd.PGA), 2000),
    Case("TangentRegressor", under_a_metric(rd.TangentRegressor), 2000),
    Case("TangentClassifier", under_a_metric(rd.TangentClassifier), 2000),
    Case("TangentClassifier", under_a_metric(rd.TangentClassifier), 2000, ("classes", 10)),
    Case("GeodesicRegression", trend, 2000, repeats=True),
    Case("GeodesicKMeans", k_means, 1000, repeats=True),
    Case("GeodesicKMeans", k_means, 1000, ("clusters", 5)),
    Case("GeodesicKMeans, flat", partial(k_means, is_curved=False), 3000, ("clusters", 25)),
    Case("GeodesicKMeans, density", k_means_of_moons, 100, repeats=True),
    Case("GeodesicNeighbors", under_a_metric(rd.GeodesicNeighbors), 1000, repeats=True),
    Case("GeodesicNeighbors, wide", wide_neighbors, 2000),
    Case("GeodesicNeighborsClassifier", voters, 1000),
    Case("GeodesicNeighborsClassifier", voters, 2000, ("classes", 20)),
    Case("NeighborClusters", neighbor_clusters, 300, repeats=True),
    Case("NeighborClusters", partial(neighbor_clusters, is_told=True), 1000, ("clusters", 10)),
    Case("PrincipalManifold", lambda p: fit_and_use(rd.PrincipalManifold(), p.arc()[0]), 30_000),
    Case("compare_groups", compared, 2000),
    Case("compare_groups", compared, 2000, ("groups", 10)),
    Case("bootstrap", bootstrapped, 2000),
    Case("correlate", on_an_arc(rd.correlate), 20_000, repeats=True),
    Case("riemann_pearson", on_an_arc(rd.riemann_pearson), 30_000),
    Case("l_correlation", on_an_arc(rd.l_correlation), 400_000),
    Case("errors_in_variables", on_an_arc(deming), 400_000),
]


def seconds(steps: Steps) -> dict[str, float]:
    times = {}
    for name, call in steps:
        start = time.process_time()
        call()
        times[name] = time.process_time() - start
    return times


def report(case: Case, words: list[str]) -> None:
    before: dict[str, float] = {}
    for axis, small, large in case.axes():
        if words and not any(word in f"{case.name} {axis}" for word in words):
            continue
        if not before:
            seconds(case.job(Problem(min(small.rows, 500), small.count, seed=1)))
            before = seconds(case.job(small))
        size = small.count if case.counts else small.rows
        for step, after in seconds(case.job(large)).items():
            ratio = after / before[step]
            print(
                f"{case.name:28}{axis:12}{size:8,}  {step:11}{before[step]:7.3f}{after:8.3f}"
                f"{ratio:7.1f}{'  over' if ratio > LIMIT else ''}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*")
    words = parser.parse_args().words
    print(f"{'':28}{'axis':12}{'from':>8}  {'step':11}{'s':>7}{'s, × 10':>8}{'ratio':>7}")
    warnings.simplefilter("ignore", rd.RiemdaskWarning)
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"):
        for case in CASES:
            report(case, words)


if __name__ == "__main__":
    main()
