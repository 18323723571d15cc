"""How each element type looks in WGSL: its type in registers, its literals, and its bits in memory."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgrt.ir import dtypes

# A zero that the shader's compiler cannot see through. It keeps infinities, NaNs and roundings from being folded away.
OPAQUE_ZERO = "sizes.zero"


def is_wide(dtype: np.dtype) -> bool:
    """Whether a value takes two words, low one first. Such values are never put in vectors."""
    return dtypes.bits(dtype) == 64


def name(dtype: np.dtype, lanes: int = 1) -> str:
    if is_wide(dtype):
        return "vec2u"
    kind = dtypes.kind(dtype)
    if kind == "b":
        return "bool" if lanes == 1 else f"vec{lanes}<bool>"
    return f"{kind}32" if lanes == 1 else f"vec{lanes}{kind}"


def literal(value: Any, dtype: np.dtype, opaque: bool = False) -> str:
    kind = dtypes.kind(dtype)
    if kind == "b":
        return "true" if value else "false"
    if kind == "f":
        number = np.float32(value)
        if opaque or not np.isfinite(number):
            return f"bitcast<f32>({OPAQUE_ZERO} | {int(number.view(np.uint32)):#x}u)"
        # NumPy's shortest form of the largest float32 rounds up past it, which Tint refuses.
        text = f"{number!s}f" if abs(number) < 1e38 else f"{float(number).hex()}f"
    elif is_wide(dtype):
        return f"vec2u({int(value) % 2**32}u, {(int(value) >> 32) % 2**32}u)"
    else:
        text = f"i32({int(value)})" if int(value) == -(2**31) else f"{int(value)}{kind}"
    return f"({text})" if text.startswith("-") else text


def _minifloat(dtype: np.dtype) -> str:
    """The `Minifloat` of library.wgsl that describes a float of 8 bits or fewer."""
    info = dtypes.info(dtype)
    with np.errstate(all="ignore"):
        largest, overflow, nan, minus_zero = np.array([info.max, np.inf, np.nan, -0.0], "f").astype(dtype).view("B")
    fields = (info.nmant, 1 - info.minexp, 1 << (info.bits - 1), largest, overflow, nan, minus_zero)
    return f"Minifloat({', '.join(f'{field}u' for field in fields)})"


def decode(word: str, shift: int, dtype: np.dtype) -> str:
    """The element that starts at bit `shift` of a word."""
    kind, bits = dtypes.kind(dtype), dtypes.bits(dtype)
    if dtype == dtypes.F16:
        return f"unpack2x16float({word}).{'xy'[shift // 16]}"
    if kind == "i":
        return f"extractBits(bitcast<i32>({word}), {shift}u, {bits}u)"
    field = f"extractBits({word}, {shift}u, {bits}u)"
    if dtype.name == dtypes.E8M0:
        return f"from_exponent({field})"
    if kind == "f":
        return f"bitcast<f32>({field} << 16u)" if bits == 16 else f"from_minifloat({field}, {_minifloat(dtype)})"
    return f"({field} != 0u)" if kind == "b" else field


def encode(value: str, dtype: np.dtype) -> str:
    """An element of fewer than 32 bits, in the low bits of a word."""
    kind, bits = dtypes.kind(dtype), dtypes.bits(dtype)
    if dtype == dtypes.F16:
        return f"pack_halves(vec2f({value}, 0.0))"
    if dtype.name == dtypes.E8M0:
        return f"extractBits(bitcast<u32>({value}), 23u, 8u)"
    if kind == "f":
        return f"to_bfloat({value})" if bits == 16 else f"to_minifloat({value}, {_minifloat(dtype)})"
    return f"u32({value})" if kind == "b" else f"(bitcast<u32>({value}) & {2**bits - 1:#x}u)"
