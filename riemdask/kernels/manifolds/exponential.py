"""exp(−x) in plain arithmetic, so that loops over nodes vectorise; libm's call would stop that."""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from riemdask.kernels.compiler import helper

_LOG2_E = 1.4426950408889634
_LN_2 = 0.6931471805599453
# Results are held above these powers of two, so that products never become slow subnormals.
_LAST_POWER_64 = 300.0
_LAST_POWER_32 = 40.0

f32 = np.float32


def _reinterpret(source: Any, target: Any) -> Any:
    def typing(context: Any, bits: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return builder.bitcast(arguments[0], context.get_value_type(target))

        return target(source), generate

    return intrinsic(typing)


_bits_to_float64 = _reinterpret(types.int64, types.float64)
_bits_to_float32 = _reinterpret(types.int32, types.float32)


@helper
def decay(x: float) -> float:
    """exp(−x) for x ≥ 0, to a relative 1e-11."""
    power = x * _LOG2_E
    power = power if power < _LAST_POWER_64 else _LAST_POWER_64
    whole = np.int32(power + 0.5)
    r = (whole - power) * _LN_2
    high = 1 / 120 + r * (1 / 720 + r * (1 / 5040 + r * (1 / 40320 + r * (1 / 362880))))
    series = 1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * high))))
    return series * _bits_to_float64((1023 - np.int64(whole)) << 52)


@helper
def decay32(x: np.float32) -> np.float32:
    """exp(−x) for x ≥ 0, in single precision, to a relative 5e-6."""
    power = x * f32(_LOG2_E)
    power = power if power < f32(_LAST_POWER_32) else f32(_LAST_POWER_32)
    whole = np.int32(power + f32(0.5))
    r = (f32(whole) - power) * f32(_LN_2)
    high = f32(1 / 6) + r * (f32(1 / 24) + r * f32(1 / 120))
    series = f32(1) + r * (f32(1) + r * (f32(1 / 2) + r * high))
    return series * _bits_to_float32(np.int32((127 - whole) << 23))
