"""One step of AdamW, on all parameters as one vector."""

from dataclasses import dataclass

import numpy as np

from riemdask.kernels.compiler import kernel
from riemdask.kernels.structs import Struct

# β₁ and β₂.
_MOMENTUM = 0.9
_MEMORY = 0.99


@dataclass(eq=False)
class Adam(Struct):
    """Vectors in single precision."""

    values: np.ndarray
    gradient: np.ndarray
    rates: np.ndarray  # relative to the step's
    decays: np.ndarray
    mean: np.ndarray
    square: np.ndarray
    average: np.ndarray  # of recent values


@kernel
def move(adam: Adam, number: int, rate: float, clip: float, recency: float) -> None:
    """Step `number`, from 1, with the gradient times `clip`. The average moves by its `recency`."""
    single = np.float32
    unbiased = single(np.sqrt(1 - _MEMORY**number) / (1 - _MOMENTUM**number))
    values = adam.values
    for i in range(len(values)):
        slope = single(clip) * adam.gradient[i]
        mean = adam.mean[i] + single(1 - _MOMENTUM) * (slope - adam.mean[i])
        square = adam.square[i] + single(1 - _MEMORY) * (slope * slope - adam.square[i])
        direction = unbiased * mean / (np.sqrt(square) + single(1e-8))
        value = values[i] - single(rate) * (adam.rates[i] * direction + adam.decays[i] * values[i])
        adam.mean[i] = mean
        adam.square[i] = square
        adam.average[i] += single(recency) * (value - adam.average[i])
        values[i] = value
