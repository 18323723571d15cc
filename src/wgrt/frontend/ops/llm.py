"""The com.microsoft operators of language-model exports: block-quantised weights and grouped-query attention."""

from __future__ import annotations

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.ops.activation import softmax
from wgrt.frontend.ops.attention import join_heads, only, rotate, scores_of, split_heads, weighted
from wgrt.frontend.ops.indexing import gather
from wgrt.frontend.registry import MICROSOFT, one_of, op, require
from wgrt.frontend.value import Value, concat, constant, iota, matmul, positions, where, with_dim
from wgrt.ir import dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, pin, show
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
        return (
            table.expand(*with_dim(values.shape, axis, blocks))
            .repeat(axis, block_size)
            .narrow(axis, 0, values.shape[axis])
        )

    if zeros is None:
        middle = constant(2 ** (bits - 1) * packed, dtypes.F32)
    else:
        zeros = _fields(zeros, axis, bits, scales.shape[axis]) if packed else zeros
        middle = by_block(zeros).cast(dtypes.F32)
    return gather((values.cast(dtypes.F32) - middle) * by_block(scales), indices, axis=gather_axis).convert(
        scales.dtype
    )


def _starts(last_places: Value, room: Dim, count: Dim, length: Dim) -> Value | None:
    """Where each row's new tokens begin. None if the shapes already show that they follow the whole past."""
    known = fold.elements(last_places.node)
    if known is not None and length == room + count and all(place == length - 1 for place in known.flat):
        return None
    # Unlike an index, a last place may not count from the end.
    return (where(last_places < 0, length, last_places).checked_index(length) + 1 - count).maximum(0)


def _appended(past: Value | None, new: Value, start: Value | None, length: Dim) -> Value:
    """A cache of `length` places with `new` written from each row's `start` on."""
    batch, heads, count, head = new.shape
    both = new if past is None or past.size == 0 else concat([past.expand(batch, heads, past.shape[2], head), new], 2)
    if start is None:
        return both
    shape, room = with_dim(new.shape, 2, length), both.shape[2] - count
    own = [iota(shape, k) for k in range(4)]
    place = iota((length, 1), 0)
    source = where((place >= start) & (place < start + count), place - start + room, place).minimum(both.shape[2] - 1)
    return both.gather([own[0], own[1], source, own[3]])


@op("GroupQueryAttention", domain=MICROSOFT)
def group_query_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    last_places: Value | None = None,
    total: Value | None = None,
    cos: Value | None = None,
    sin: Value | None = None,
    places: Value | None = None,
    bias: Value | None = None,
    head_sink: Value | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
) -> list[Value]:
    if head_sink is not None or smooth_softmax > 0 or qk_output:
        raise errors.NotImplemented("head_sink, smooth_softmax and qk_output are not supported")
    require(last_places is not None and total is not None, "it needs seqlens_k and total_sequence_length")
    require(query.rank == 3 and 0 < kv_num_heads <= num_heads and num_heads % kv_num_heads == 0, "the heads do not fit")
    assert last_places is not None and total is not None
    if key is None or value is None:
        heads = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = heads.split(1, [num_heads, kv_num_heads, kv_num_heads])
    else:
        query, key, value = (
            split_heads(query, num_heads),
            split_heads(key, kv_num_heads),
            split_heads(value, kv_num_heads),
        )
    batch, _, count, head = query.shape
    if (
        past_key is not None
        and past_key.size != 0
        and past_key.rank == 4
        and not guards.same(past_key.shape[3], pin(head))
    ):
        raise ShapeError(f"a cache of shape {show(*past_key.shape)} does not fit heads of {show(head)}")
    (seen,) = fetch.dims(total)
    if not guards.decide(seen - count):
        raise ShapeError(f"total_sequence_length is {show(seen)}, but there are {show(count)} new tokens")
    # The cache is either just the past, or a buffer with room to spare, which keeps its length.
    room = 0 if past_key is None else past_key.shape[2]
    length = guards.extent(sym.maximum(room, seen))
    start = _starts(last_places.reshape(batch, 1, 1, 1), room, count, length)
    own_place = iota((batch, 1, count, 1), 2) + room if start is None else iota((count, 1), 0) + start
    if do_rotary:
        require(cos is not None and sin is not None, "do_rotary needs cos_cache and sin_cache")
        assert cos is not None and sin is not None
        at = own_place.reshape(batch, count) if places is None else places
        cos, sin = (table.take(0, at.checked_index(table.shape[0])) for table in (cos, sin))
        query, key = rotate(query, cos, sin, rotary_interleaved), rotate(key, cos, sin, rotary_interleaved)
    key, value = _appended(past_key, key, start, length), _appended(past_value, value, start, length)
    keys = guards.extent(seen)
    scores = scores_of(query, key.narrow(2, 0, keys), scale or None)
    scores = (scores / softcap).tanh() * softcap if softcap else scores
    scores = scores if bias is None else scores + bias.fit(-1, keys).expand(*scores.shape)
    behind = own_place - iota((keys,), 0)
    scores = only(scores, (behind >= 0) & (behind < local_window_size) if local_window_size > 0 else behind >= 0)
    return [join_heads(weighted(softmax(scores), value.narrow(2, 0, keys))), key, value]
