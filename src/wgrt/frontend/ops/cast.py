"""Changes of element type."""

from __future__ import annotations

import numpy as np

from wgrt.frontend.ops.text import format_numbers, parse_numbers
from wgrt.frontend.registry import one_of, op
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, where
from wgrt.ir import dtypes

# What is added to the bits of a float32 before its mantissa is dropped.
_CARRIES = {"up": 2**23 - 1, "nearest": 2**22, "down": 0}


def _power_of_two(x: Value, saturate: int, round_mode: str) -> Value:
    bits = x.convert(dtypes.F32).bitcast(dtypes.U32) & 0x7FFFFFFF
    exponent = where(bits <= 2**22, 0, (bits + _CARRIES[round_mode]) >> 23)  # the least power is a subnormal float32
    code = where(bits > 0x7F800000, 255, exponent.minimum(254 if saturate else 255))
    return code.cast(dtypes.U8).bitcast(dtypes.named(dtypes.E8M0))


def cast_to(x: Value, dtype: np.dtype, saturate: int = 1, round_mode: str = "up") -> Value:
    one_of("round_mode", round_mode, _CARRIES)
    if x.dtype == dtype:
        return x
    if dtype == dtypes.STRING:
        return format_numbers(x)
    if x.dtype == dtypes.STRING:
        x = parse_numbers(x, dtype)
    if dtype.name == dtypes.E8M0:
        return _power_of_two(x, saturate, round_mode)
    if saturate and dtypes.is_float(dtype) and dtypes.bits(dtype) == 8:
        largest = float(dtypes.info(dtype).max)
        x = x.real().clamp(-largest, largest)
    elif dtypes.is_float(x.dtype) and dtypes.kind(dtype) in "iu" and dtypes.bits(dtype) < 8:
        low, high = dtypes.limits(dtype)  # ONNX leaves the rest undefined. It is 0 in ml_dtypes, and so on the host.
        x = where((x > low - 1) & (x < high + 1), x, 0)
    return x.cast(dtype)


@op("Cast", since=6)
def cast(x: Value, *, to: int, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, dtype_of(to), saturate, round_mode)


@op("CastLike")
def cast_like(x: Value, like: Value, *, saturate: int = 1, round_mode: str = "up") -> Value:
    return cast_to(x, like.dtype, saturate, round_mode)


@op("BitCast")
def bit_cast(x: Value, *, to: int) -> Value:
    return x.bitcast(dtype_of(to))
