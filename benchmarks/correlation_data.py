"""Pairs of columns with known answers, for the correlation benchmarks and tests."""

import numpy as np
from scipy.signal import lfilter

NOISE_DEVIATION = 0.05
INDEPENDENT = ("Gaussian", "uniform", "lognormal", "bimodal", "five-valued", "outlier", "AR(0.99)")

MEASURES = ("Pearson", "dcor", "L", "printed", "slope", "noise", "information")
# Means at n = 2,000 from an earlier implementation in plain NumPy, which fitted rows, not tables.
REFERENCE = {
    "independent Gaussian": (0.03, 0.04, 0.51, 0.26, 0.51, 0.03, 0.03),
    "independent uniform": (0.02, 0.03, 0.51, 0.24, 0.96, 0.92, 0.02),
    "Gaussian, r = 0.6": (0.60, 0.55, 0.80, 0.40, 0.80, 0.60, 0.60),
    "parabola": (0.02, 0.49, 0.51, 0.37, 1, 1, 1),
    "circle": (0.01, 0.20, 0.51, 0.35, 1, 1, 1),
    "spiral": (0.11, 0.17, 0.56, 0.35, 1, 1, 0.99),
    "noisy parabola": (0.02, 0.45, 0.51, 0.37, 0.98, 0.96, 0.88),
    "noisy circle": (0.01, 0.17, 0.51, 0.35, 0.98, 0.96, 0.76),
}


def curve(name: str, n: int, random: np.random.Generator) -> np.ndarray:
    """Points (n, 2) exactly on a curve."""
    t = random.random(n)
    u = 2 * t - 1
    if name in (graphs := {"line": u, "parabola": u * u, "sine": np.sin(4 * np.pi * u)}):
        return np.column_stack([u, graphs[name]])
    turns, radius = {"half circle": (0.5, 1), "circle": (1, 1), "spiral": (2, 0.1 + t)}[name]
    return (radius * np.array([np.cos(2 * np.pi * turns * t), np.sin(2 * np.pi * turns * t)])).T


def blurred(name: str, n: int, random: np.random.Generator, share: float) -> np.ndarray:
    """A curve, with noise that is `share` of each column's deviation."""
    points = curve(name, n, random)
    return points + share * points.std(axis=0) * random.normal(size=(n, 2))


def measured(name: str, n: int, random: np.random.Generator) -> np.ndarray:
    """A curve, with the same known noise in both columns."""
    return curve(name, n, random) + NOISE_DEVIATION * random.normal(size=(n, 2))


def independent(kind: str, n: int, random: np.random.Generator) -> np.ndarray:
    z = random.normal(size=(n, 2))
    match kind:
        case "uniform":
            return random.random((n, 2))
        case "lognormal":
            return np.exp(z)
        case "bimodal":
            return z + random.choice([-3, 3], (n, 2))
        case "five-valued":
            return random.integers(5, size=(n, 2)).astype(float)
        case "outlier":
            z[random.integers(n)] = 1e3
        case "AR(0.99)":
            z[0] /= np.sqrt(1 - 0.99**2)
            return lfilter([1], [1, -0.99], z, axis=0)
    return z


def reference_case(name: str, n: int, random: np.random.Generator) -> np.ndarray:
    first, _, rest = name.partition(" ")
    if first == "independent":
        return independent(rest, n, random)
    if first == "noisy":
        return blurred(rest, n, random, 0.2)
    if first == "Gaussian,":
        return random.normal(size=(n, 2)) @ [[1, 0.6], [0, 0.8]]
    return curve(name, n, random)
