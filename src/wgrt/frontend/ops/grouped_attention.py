"""GroupQueryAttention: the attention of language-model exports, with its cache and its rotary embedding."""

from __future__ import annotations

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.ops.activation import softmax
from wgrt.frontend.ops.attention import capped, join_heads, only, scores_of, split_heads, weighted
from wgrt.frontend.ops.indexing import checked_position
from wgrt.frontend.ops.rotary import angles_at, rotate
from wgrt.frontend.registry import MICROSOFT, op, present, require
from wgrt.frontend.value import Value, concat, iota, where, with_dim
from wgrt.ir import fold, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, pin, show
from wgrt.ir.symbolic import Dim


def _check_width(past: Value | None, head: Dim) -> None:
    if past is not None and past.size != 0 and not (past.rank == 4 and guards.same(past.shape[3], pin(head))):
        raise ShapeError(f"a cache of shape {show(*past.shape)} does not fit heads of {show(head)}")


def _of_width(past: Value, head: Dim) -> Value:
    """A cache whose width is not declared, with offsets in the width that it was found to have, so it loads vectors."""
    shape = (*past.shape[:-1], head)
    flat = views.reshape(past.node, (past.size,))
    return past if shape == past.shape else Value(views.view(flat, shape, [graph.flatten(graph.axes(shape), shape)]))


def _starts(last_places: Value, room: Dim, count: Dim, length: Dim) -> Value | None:
    """Where each row's new tokens begin. None if the shapes already show that they follow the whole past."""
    known = fold.elements(last_places.node)
    if known is not None and length == room + count and all(place == length - 1 for place in known.flat):
        return None
    return (checked_position(last_places, length) + 1 - count).maximum(0)


def _appended(past: Value | None, new: Value, start: Value | None, length: Dim) -> Value:
    """A cache of `length` places with `new` written from each row's `start` on."""
    batch, heads, count, head = new.shape
    both = new
    if past is not None and past.size != 0:
        both = concat([_of_width(past, head).expand(batch, heads, past.shape[2], head), new], 2)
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
    last_places, total = present(last_places, "seqlens_k"), present(total, "total_sequence_length")
    require(query.rank == 3 and 0 < kv_num_heads <= num_heads and num_heads % kv_num_heads == 0, "the heads do not fit")
    if key is None or value is None:
        heads = split_heads(query, num_heads + 2 * kv_num_heads)
        query, key, value = heads.split(1, [num_heads, kv_num_heads, kv_num_heads])
    else:
        query = split_heads(query, num_heads)
        key, value = split_heads(key, kv_num_heads), split_heads(value, kv_num_heads)
    batch, _, count, head = query.shape
    _check_width(past_key, head)
    _check_width(past_value, value.shape[3])
    (seen,) = fetch.dims(total)
    if not guards.decide(seen - count):
        raise ShapeError(f"total_sequence_length is {show(seen)}, but there are {show(count)} new tokens")
    # The cache is either just the past, or a buffer with room to spare, which keeps its length.
    room = 0 if past_key is None else past_key.shape[2]
    length = guards.extent(sym.maximum(room, seen))
    start = _starts(last_places.reshape(batch, 1, 1, 1), room, count, length)
    own_place = iota((batch, 1, count, 1), 2) + room if start is None else iota((count, 1), 0) + start
    if do_rotary:
        at = own_place.reshape(batch, count) if places is None else places
        cos, sin = angles_at(at, present(cos, "cos_cache"), present(sin, "sin_cache"))
        query, key = rotate(query, cos, sin, rotary_interleaved), rotate(key, cos, sin, rotary_interleaved)
    key, value = _appended(past_key, key, start, length), _appended(past_value, value, start, length)
    keys = guards.extent(seen)
    scores = capped(scores_of(query, key.narrow(2, 0, keys), scale or None), softcap)
    scores = scores if bias is None else scores + bias.narrow(-1, 0, keys).expand(*scores.shape)
    behind = own_place - iota((keys,), 0)
    scores = only(scores, (behind >= 0) & (behind < local_window_size) if local_window_size > 0 else behind >= 0)
    return [join_heads(weighted(softmax(scores), value.narrow(2, 0, keys))), key, value]
