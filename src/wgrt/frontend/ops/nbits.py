"""The com.microsoft operators whose weights are numbers of a few bits, with a scale for each block."""

from __future__ import annotations

from wgrt.frontend.ops.indexing import gather
from wgrt.frontend.registry import MICROSOFT, one_of, op, require
from wgrt.frontend.value import Value, constant, matmul, positions, with_dim
from wgrt.ir import dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.packed import Words
from wgrt.ir.symbolic import Dim


def _fields(words: Value, axis: int, bits: int, count: Dim) -> Value:
    """The first `count` numbers of `bits` that are packed along an axis, low bits first, as uint32."""
    each = dtypes.bits(words.dtype) // bits
    spread = words.cast(dtypes.U32).repeat(axis, each).narrow(axis, 0, count)
    shifts = positions(spread.shape, graph.axes(spread.shape)[axis] % each * bits, dtypes.U32)
    return (spread >> shifts) & (2**bits - 1)


def _less_zeros(words: Value, zeros: Value, bits: int, count: Dim) -> Value:
    """`_fields(words, 0, bits, count) - zeros` as float32, in few enough instructions to keep up with memory.

    A GPU converts integers slowly. So each byte is shifted to the top of a mantissa, a field is masked where it then
    lies, and it gets the exponent that makes its lowest bit count 1. The zero point's float is made the same way.
    """
    each, shape = dtypes.bits(words.dtype) // bits, (count, 1)
    (k, _), spread = graph.axes(shape), words.cast(dtypes.U32).repeat(0, each).narrow(0, 0, count)
    byte, lowest = k % each * bits // 8, 15 + k * bits % 8
    left, right, place, exponent = (
        positions(shape, x, dtypes.U32)
        for x in (sym.maximum(15 - 8 * byte, 0), sym.maximum(8 * byte - 15, 0), lowest, (150 - lowest) * 2**23)
    )
    lifted = (((spread << left) >> right) & (constant(2**bits - 1, dtypes.U32) << place) | exponent).bitcast(dtypes.F32)
    if dtypes.is_float(zeros.dtype):
        return lifted - exponent.bitcast(dtypes.F32) - zeros.wide()
    return lifted - ((zeros << place) | exponent).bitcast(dtypes.F32)


def _as_words(packed: Value) -> Value:
    """Rows of bytes as rows of uint32, without a copy, where they are weights."""
    if not fold.is_weight(packed.node) or packed.shape[-1] % 4:
        return packed
    shape = (*packed.shape[:-1], packed.shape[-1] // 4)
    return Value(fold.finish(Words(shape, dtypes.U32, (packed.node,))))


@op("MatMulNBits", domain=MICROSOFT)
def matmul_nbits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None = None,
    groups: Value | None = None,
    bias: Value | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    """The weights stay packed, with `N` innermost, and are dequantised inside the product's loads."""
    one_of("bits", bits, (2, 4, 8))
    require(min(K, N) > 0 and block_size > 0 and block_size * bits % 8 == 0, "K, N or block_size is not usable")
    require(b.dtype == dtypes.U8, f"the weights must be uint8, not {b.dtype}")
    blocks = -(-K // block_size)

    def by_block(table: Value) -> Value:
        if groups is None:
            return table.repeat(0, block_size).narrow(0, 0, K)
        return table.take(0, groups.narrow(0, 0, K).checked_index(blocks))

    words = _as_words(b.reshape(N, blocks * block_size * bits // 8)).move(0, 1)
    if zeros is None:
        zeros = constant(2 ** (bits - 1), dtypes.U32)
    elif dtypes.is_float(zeros.dtype):
        zeros = by_block(zeros.reshape(N, blocks).move(0, 1))
    else:
        zeros = by_block(_fields(zeros.reshape(N, -(-blocks * bits // 8)).move(0, 1), 0, bits, blocks))
    weights = _less_zeros(words, zeros, bits, K) * by_block(scales.reshape(N, blocks).move(0, 1))
    product = matmul(a, weights.convert(a.dtype))
    return product if bias is None else product + bias


@op("GatherBlockQuantized", domain=MICROSOFT)
def gather_block_quantised(
    data: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    one_of("bits", bits, (2, 4, 8))
    require(block_size > 0, f"block_size is {block_size}")
    axis, packed = data.axis(quantize_axis), data.dtype == dtypes.U8
    values = _fields(data, axis, bits, data.shape[axis] * (8 // bits)) if packed else data

    def by_block(table: Value) -> Value:
        blocks = guards.extent(sym.ceildiv(values.shape[axis], block_size))
        spread = table.expand(*with_dim(values.shape, axis, blocks)).repeat(axis, block_size)
        return spread.narrow(axis, 0, values.shape[axis])

    if zeros is None:
        middle = constant(2 ** (bits - 1) * packed, dtypes.F32)
    else:
        zeros = _fields(zeros, axis, bits, scales.shape[axis]) if packed else zeros
        middle = by_block(zeros).cast(dtypes.F32)
    whole = (values.cast(dtypes.F32) - middle) * by_block(scales)
    return gather(whole, indices, axis=gather_axis).convert(scales.dtype)
