"""DequantizePacked: the block formats of GGUF. A format is a function of the fields of its blocks, one block a row."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from wgrt import errors
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.registry import op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, concat, constant, iota, where
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym

_NON_LINEAR = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_E2M1_DOUBLED = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _codes(field: Value, bits: int, run: int) -> Value:
    """Each `run` bytes give their lowest `bits` bits, then the next ones, and so on."""
    blocks, length = field.shape
    shifts = (iota((8 // bits,), 0) * bits).unsqueeze(1)
    codes = (field.reshape(blocks, length // run, 1, run) >> shifts) & (2**bits - 1)
    return codes.reshape(blocks, length * 8 // bits)


def _signed(field: Value) -> Value:
    return (field ^ 128) - 128


def _float(field: Value) -> Value:
    word = (field << (iota(field.shape[1:], 0) * 8)).sum(1)
    return word.bitcast(dtypes.F32) if field.shape[1] == 4 else word.cast(np.dtype("u2")).bitcast(dtypes.F16).wide()


def _looked_up(table: tuple[int, ...], field: Value) -> Value:
    return constant(table, dtypes.I32).take(0, _codes(field, 4, 16))


def _scaled(d: Value, q: Value, scales: Value | None = None) -> Value:
    """`scales` are further factors for equal parts of a block."""
    factor = _float(d) if scales is None else (_float(d) * scales.real()).repeat(1, q.shape[1] // scales.shape[1])
    return factor * q.real()


def _less_minimums(d: Value, scales: Value, m: Value, minimums: Value, q: Value) -> Value:
    return _scaled(d, q, scales) - _scaled(m, minimums).repeat(1, q.shape[1] // minimums.shape[1])


def _six_bit_scales(d: Value, m: Value, packed: Value, q: Value) -> Value:
    a, b, c = packed.chunks(1, 3)
    scales, minimums = (concat([low & 63, rest | (low >> 6 << 4)], 1) for low, rest in ((a, c & 15), (b, c >> 4)))
    return _less_minimums(d, scales, m, minimums, q)


def _five_bits(high: Value, low: Value) -> Value:
    return _codes(low, 4, 16) | (_codes(high, 1, 1) << 4)


def _q3_k(high: Value, low: Value, scale_low: Value, scale_high: Value, d: Value) -> Value:
    scales = _codes(scale_low, 4, 8) | (_codes(scale_high, 2, 4) << 4)
    return _scaled(d, (_codes(low, 2, 32) | (_codes(high, 1, 32) << 2)) - 4, scales - 32)


def _q5_k(d: Value, m: Value, scales: Value, high: Value, low: Value) -> Value:
    return _six_bit_scales(d, m, scales, _codes(low, 4, 32) | (_codes(high, 1, 32) << 4))


def _q6_k(low: Value, high: Value, scales: Value, d: Value) -> Value:
    return _scaled(d, (_codes(low, 4, 64) | (_codes(high, 2, 32) << 4)) - 32, _signed(scales))


def _iq4_xs(d: Value, scale_high: Value, scale_low: Value, q: Value) -> Value:
    scales = _codes(scale_low, 4, 1) | (_codes(scale_high, 2, 1) << 4)
    return _scaled(d, _looked_up(_NON_LINEAR, q), scales - 32)


def _mxfp4(exponent: Value, q: Value) -> Value:
    half_scale = where(exponent < 2, 0x200000 + exponent * 0x200000, (exponent - 1) << 23).bitcast(dtypes.F32)
    return half_scale * _looked_up(_E2M1_DOUBLED, q).real()


# The elements of a block, the bytes of each of its fields, and the decoder.
FORMATS: dict[str, tuple[int, tuple[int, ...], Callable[..., Value]]] = {
    "q4_0": (32, (2, 16), lambda d, q: _scaled(d, _codes(q, 4, 16) - 8)),
    "q4_1": (32, (2, 2, 16), lambda d, m, q: _scaled(d, _codes(q, 4, 16)) + _float(m)),
    "q5_0": (32, (2, 4, 16), lambda d, high, q: _scaled(d, _five_bits(high, q) - 16)),
    "q5_1": (32, (2, 2, 4, 16), lambda d, m, high, q: _scaled(d, _five_bits(high, q)) + _float(m)),
    "q8_0": (32, (2, 32), lambda d, q: _scaled(d, _signed(q))),
    "q8_1": (32, (2, 2, 32), lambda d, _, q: _scaled(d, _signed(q))),
    "q2_k": (256, (16, 64, 2, 2), lambda s, q, d, m: _less_minimums(d, s & 15, m, s >> 4, _codes(q, 2, 32))),
    "q3_k": (256, (32, 64, 8, 4, 2), _q3_k),
    "q4_k": (256, (2, 2, 12, 128), lambda d, m, s, q: _six_bit_scales(d, m, s, _codes(q, 4, 32))),
    "q5_k": (256, (2, 2, 12, 32, 128), _q5_k),
    "q6_k": (256, (128, 64, 16, 2), _q6_k),
    "q8_k": (256, (4, 256, 32), lambda d, q, _: _scaled(d, _signed(q))),
    "iq4_nl": (32, (2, 16), lambda d, q: _scaled(d, _looked_up(_NON_LINEAR, q))),
    "iq4_xs": (256, (2, 2, 4, 128), _iq4_xs),
    "tq2_0": (256, (64, 2), lambda q, d: _scaled(d, _codes(q, 2, 32) - 1)),
    "mxfp4": (32, (1, 16), _mxfp4),
}


@op("DequantizePacked")
def dequantise_packed(x: Value, *, format: str, shape: list[int], output_dtype: int = 1) -> Value:
    family, _, name = format.partition(":")
    if family != "gguf" or name not in FORMATS:
        raise errors.NotImplemented(f"the format is {format!r}, and wgrt knows gguf:{', gguf:'.join(FORMATS)}")
    elements, fields, decode = FORMATS[name]
    require(x.dtype == dtypes.U8, f"the input is {x.dtype}, but must be uint8")
    require(bool(shape) and shape[-1] % elements == 0, f"the rows of {shape} are not whole blocks of {elements}")
    blocks = x.reshape(guards.extent(sym.product(as_shape(shape)) // elements), sum(fields))
    values = decode(*(field.cast(dtypes.I32) for field in blocks.split(1, fields)))
    return values.reshape(*shape).cast(dtype_of(output_dtype))
