"""The sweep's problems: from a seed, a metric of one of three families, and two points."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from benchmarks.flow import ACTIVATIONS, activate, jacobians
from benchmarks.shooting import Layers, networks
from riemdask import BlendedMetric, LocalDensity, PullbackMetric

FORMS = (*["diagonal", "full", "low-rank"] * 3, "common axes", "density")
PLACES = ("among the data", "far", "far base", "nearly coincident", "coincident")
# Each with its scale and its shift.
UNITS = {"plain": (1, 0), "offset 1e6": (1, 1e6), "scaled 1e6": (1e6, 0), "scaled 1e-6": (1e-6, 0)}
# Checking sharp problems with more entries than this takes minutes each.
_MOST_FULL_ENTRIES = 40_000
# The largest inputs of the activations that overflow, or never stop bending.
_LARGEST_INPUT = {"exp": 4.0, "sin": 12.0}
# Where saturated units leave less than this share of the usual metric, it has no rank to speak of.
_LEAST_EIGENVALUE = 1e-8
_activate = np.vectorize(activate)


@dataclass(frozen=True)
class BlendKind:
    features: int
    centers: int
    form: str
    weighting: str
    condition: float
    lead: float  # by how much a typical point's largest logit leads the second
    place: str
    units: str


@dataclass(frozen=True)
class PullbackKind:
    features: int
    decoders: int
    hidden_layers: int
    activation: str  # of the first layer; later ones may differ
    last: str
    gain: float  # the deviation of a hidden unit's input over typical points
    floor: bool  # whether a linear decoder is added
    landmarks: int
    place: str
    units: str


def draw_blend(seed: int) -> tuple[BlendKind, BlendedMetric, np.ndarray, np.ndarray]:
    """A metric and two points. Sizes, conditioning and sharpness are log-uniform."""
    rng = np.random.default_rng(seed)
    between = partial(_between, rng)
    size = int(between(1, 201))
    count = round(between(1, 50.4))
    form = str(rng.choice(FORMS))
    if form == "density":
        size = 2 + size % 9
    elif form != "diagonal":
        count = min(count, max(2, _MOST_FULL_ENTRIES // size**2))
    kind = BlendKind(
        size,
        count,
        form,
        "local" if form == "density" else str(rng.choice(["local", "global"])),
        between(1, 1e4),
        between(0.01, 100),
        *_place_and_units(rng),
    )
    centers = rng.normal(size=(count, size))
    tensors = kind.condition ** rng.uniform(-0.5, 0.5, (count, size))
    tensors *= 3 ** rng.uniform(-1, 1, (count, 1))
    if form != "diagonal":
        shape = (1 if form == "common axes" else count, size, size)
        rotations = np.linalg.qr(rng.normal(size=shape))[0]
        tensors = rotations * tensors[:, None] @ rotations.mT
    parts: dict[str, Any] = {"tensors": tensors}
    if form == "low-rank":
        parts = _low_rank(rng, tensors[0], count, kind.condition)
        tensors = BlendedMetric(centers, **parts).tensors
    typical = centers[rng.integers(count, size=22)] + 0.7 * rng.normal(size=(22, size))
    sharpness = kind.lead / _median_lead(typical[2:], centers, tensors, kind.weighting)
    a, b = _placed(rng, *typical[:2], kind.place)
    scale, shift = UNITS[kind.units]
    if form == "density":
        rows = centers[rng.integers(count, size=300)] + 0.7 * rng.normal(size=(300, size))
        learner = LocalDensity(max(count, 2), form=str(rng.choice(["full", "diagonal"])))
        metric = learner.fit(scale * rows + shift).metric_
    else:
        parts["rho" if kind.weighting == "local" else "gamma"] = sharpness / scale**2
        metric = BlendedMetric(scale * centers + shift, weighting=kind.weighting, **parts)
    return kind, metric, scale * a + shift, scale * b + shift


def draw_learned(seed: int) -> tuple[BlendKind, BlendedMetric, np.ndarray, np.ndarray]:
    """Like `TangentLearner`'s metrics: many full tensors, a full Γ, and a base amid the data."""
    rng = np.random.default_rng([seed, 2])
    size = int(_between(rng, 4, 41))
    count = int(_between(rng, 8, 41))
    condition = _between(rng, 3, 1000)
    kind = BlendKind(
        size, count, "full", "global", condition, _between(rng, 0.1, 10), *_place_and_units(rng)
    )
    centers = rng.normal(size=(count, size))
    rotations = np.linalg.qr(rng.normal(size=(count, size, size)))[0]
    stretches = condition ** rng.uniform(-0.5, 0.5, (count, 1, size))
    roots = rotations * np.sqrt(stretches * 3 ** rng.uniform(-1, 1, (count, 1, 1)))
    shared, gate = np.eye(size) + rng.normal(size=(2, size, size)) / np.sqrt(4 * size)
    tensors = shared.T @ roots @ roots.mT @ shared + 0.02 * np.eye(size)
    typical = centers[rng.integers(count, size=21)] + 0.7 * rng.normal(size=(21, size))
    sharpness = kind.lead / _median_lead(typical[1:] @ gate, centers @ gate, tensors, "global")
    # Much farther out, shooting is too unstable to check a Log; estimators stay within the data.
    a, b = _placed(rng, np.median(typical, axis=0), typical[0], kind.place, how_far=(2, 5))
    scale, shift = UNITS[kind.units]
    gamma = sharpness / scale**2 * gate @ gate.T
    metric = BlendedMetric(scale * centers + shift, tensors, weighting="global", gamma=gamma)
    return kind, metric, scale * a + shift, scale * b + shift


def draw_pullback(seed: int) -> tuple[PullbackKind, PullbackMetric, np.ndarray, np.ndarray]:
    """Random decoders and two points. Sizes and sharpness are log-uniform."""
    rng = np.random.default_rng([seed, 1])
    size = int(_between(rng, 1, 17))
    gain = _between(rng, 0.3, 10)
    place, units = _place_and_units(rng)
    rows = rng.normal(size=(200, size))
    a, b = _placed(rng, *rows[:2], place)
    decoders = [_decoder(rng, rows, [a, b], gain) for _ in range(rng.choice([1, 1, 1, 2, 2, 3]))]
    field = networks(decoders, np.zeros(size))
    usual = np.median([jacobians(field, x)[0].trace() / size for x in rows[:20]])
    at_ends = np.linalg.eigvalsh([jacobians(field, x)[0] for x in (a, b)])
    is_singular = (at_ends[:, 0] < _LEAST_EIGENVALUE * np.maximum(usual, at_ends[:, -1])).any()
    kind = PullbackKind(
        size,
        len(decoders),
        len(decoders[0]) - 1,
        decoders[0][0][2],
        decoders[0][-1][2],
        gain,
        bool(rng.random() < 0.2 or is_singular),
        int(rng.choice([0, _between(rng, 10, 199)])),
        place,
        units,
    )
    if kind.floor:
        floor = np.sqrt(usual * _between(rng, 1e-4, 1)) * np.eye(size)
        decoders.append([(floor, np.zeros(size), "identity")])
    scale, shift = UNITS[units]
    moved = [
        [(weights / scale, bias - shift * weights.sum(axis=0), activation), *rest]
        for (weights, bias, activation), *rest in decoders
    ]
    landmarks = scale * rows[2 : 2 + kind.landmarks] + shift if kind.landmarks else None
    return kind, PullbackMetric(moved, landmarks), scale * a + shift, scale * b + shift


def _decoder(rng: np.random.Generator, rows: np.ndarray, ends: list, gain: float) -> Layers:
    """Each layer is scaled to the values that reach it from `rows`, as training would leave it."""
    size = rows.shape[1]
    depth = rng.integers(1, 4)
    names = rng.choice(ACTIVATIONS, depth) if rng.random() < 0.3 else [rng.choice(ACTIVATIONS[1:])]
    last = rng.choice(["identity", rng.choice(ACTIVATIONS[1:])])
    values = np.vstack([rows, *ends])
    layers = []
    for number, name in enumerate(map(str, [*np.resize(names, depth), last])):
        # With fewer units than about twice the features, the Jacobian loses its rank somewhere.
        width = int(_between(rng, 2 * size + 2, 4 * size + 40))
        weights = rng.normal(size=(values.shape[1], width))
        inputs = values[: len(rows)] @ weights
        # Sharp layers multiply their sharpness, so only the first has all of it.
        deviation = gain if number == 0 else min(gain, _between(rng, 0.5, 2))
        factor = deviation / np.sqrt(inputs.var(axis=0).mean())
        weights *= factor
        bias = deviation * rng.normal(size=width) - factor * inputs.mean(axis=0)
        shrink = min(1, _LARGEST_INPUT.get(name, np.inf) / np.abs(values @ weights + bias).max())
        layers.append((shrink * weights, shrink * bias, name))
        with np.errstate(over="ignore"):  # where a unit saturates, and its slope is rightly 0
            values = _activate(ACTIVATIONS.index(name), shrink * (values @ weights + bias))[0]
    return layers


def _between(rng: np.random.Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def _place_and_units(rng: np.random.Generator) -> tuple[str, str]:
    place = rng.choice(PLACES, p=[0.76, 0.1, 0.05, 0.07, 0.02])
    return str(place), str(rng.choice(list(UNITS), p=[0.55, 0.15, 0.15, 0.15]))


def _placed(
    rng: np.random.Generator, a: np.ndarray, b: np.ndarray, place: str, how_far: tuple = (10, 300)
) -> tuple[np.ndarray, np.ndarray]:
    far = _between(rng, *how_far)
    return {
        "among the data": (a, b),
        "far": (a, far * b),
        "far base": (far * a, b),
        "nearly coincident": (a, a + _between(rng, 1e-9, 1e-3) * b),
        "coincident": (a, a),
    }[place]


def _low_rank(
    rng: np.random.Generator, shared: np.ndarray, count: int, condition: float
) -> dict[str, np.ndarray]:
    """Along up to eight axes each, the tensors differ from `shared` by up to √condition."""
    size = len(shared)
    axes = np.linalg.qr(rng.normal(size=(count, size, rng.integers(1, min(size, 8) + 1))))[0]
    strengths = condition ** rng.uniform(-0.5, 0.5, (count, axes.shape[2])) - 1
    factors = np.linalg.cholesky(shared) @ axes * np.sqrt(np.abs(strengths))[:, None]
    return {"shared": shared, "factors": factors, "signs": np.where(strengths < 0, -1, 1)}


def _median_lead(points: np.ndarray, centers: np.ndarray, tensors: np.ndarray, how: str) -> float:
    if len(centers) == 1:
        return 1.0
    lowered = offsets = points - centers[:, None]
    if how == "local":
        lowered = offsets @ tensors if tensors.ndim == 3 else offsets * tensors[:, None]
    halves = np.sort((offsets * lowered).sum(2) / 2, axis=0)
    return float(np.median(halves[1] - halves[0]))
