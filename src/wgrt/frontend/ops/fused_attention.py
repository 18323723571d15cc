"""The attention operators of ONNX Runtime's optimiser and quantiser."""

from __future__ import annotations

from typing import Any

from wgrt import errors
from wgrt.frontend.ops.activation import softmax
from wgrt.frontend.ops.attention import after, distances, join_heads, key_places, only, scores_of, split_heads, weighted
from wgrt.frontend.ops.fused import plus
from wgrt.frontend.ops.qlinear import matmul_integer_to_float
from wgrt.frontend.ops.window import per_axis
from wgrt.frontend.registry import MICROSOFT, attributes_of, op, require
from wgrt.frontend.value import Value, matmul, stack, where
from wgrt.ir import dtypes, guards


def _unpadded(mask: Value, scores: Value) -> Value:
    """Which keys count. A vector holds the end of each sequence, and then its start if it is twice as long."""
    batch, _, length, total = scores.shape
    require(1 <= mask.rank <= 4, f"the mask has rank {mask.rank}")
    if mask.rank == 4:  # made for the longest sequence
        return mask.fit(3, total).fit(2, total).pad(2, length - total, 0) > 0
    if mask.rank > 1:
        return mask.unsqueeze(*range(1, 5 - mask.rank)) > 0
    limits, places = mask.cast(dtypes.I32), key_places(scores)
    if guards.same(mask.size, batch) or guards.same(mask.size, 3 * batch + 2, likely=False):
        return places < limits.narrow(0, 0, batch).along(0, 4)
    ends, starts = limits.split(0, [batch, batch])
    return (places < ends.along(0, 4)) & (places >= starts.along(0, 4))


def _attend(
    inputs: list[Value],
    mask: Value | None,
    bias: Value | None,
    pasts: list[Value | None],
    *,
    num_heads: int,
    mask_filter_value: float = -10000.0,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> list[Value]:
    query, key, value = (split_heads(x, num_heads) for x in inputs)
    start = 0 if pasts[0] is None else pasts[0].shape[2]
    key, value = after(pasts[0], key), after(pasts[1], value)
    scores = plus(scores_of(query, key, scale or None), bias)
    if mask is not None:
        scores += where(_unpadded(mask, scores), 0, mask_filter_value).expand(*scores.shape)
    if unidirectional:
        scores = only(scores, distances(scores, start) >= 0)
    return [join_heads(weighted(softmax(scores), value)), key, value, scores]


def _self_attend(
    projected: Value,
    mask: Value | None,
    past: Value | None,
    bias: Value | None,
    *,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: list[int] | None = None,
    rotary_embedding_dim: int = 0,
    **attributes: Any,
) -> list[Value]:
    if do_rotary or past_present_share_buffer:
        raise errors.NotImplemented("do_rotary and past_present_share_buffer are not supported")
    sizes = per_axis("qkv_hidden_sizes", qkv_hidden_sizes, 3, 1)
    inputs = projected.split(-1, sizes) if qkv_hidden_sizes else projected.chunks(-1, 3)
    pasts: list[Value | None] = [None, None] if past is None else [x.squeeze(0) for x in past.chunks(0, 2)]
    y, key, value, _ = _attend(inputs, mask, bias, pasts, **attributes)
    return [y, stack([key, value], 0)] if key.shape == value.shape else [y]


@op("Attention", domain=MICROSOFT)
@attributes_of(_self_attend, _attend)
def projected_attention(
    x: Value,
    w: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    past: Value | None = None,
    attention_bias: Value | None = None,
    past_length: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    return _self_attend(plus(matmul(x, w), bias), mask, past, attention_bias, **attributes)


@op("QAttention", domain=MICROSOFT)
@attributes_of(_self_attend, _attend)
def quantised_attention(
    x: Value,
    w: Value,
    bias: Value,
    x_scale: Value,
    w_scale: Value,
    mask: Value | None = None,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    past: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    projected = matmul_integer_to_float(x, w, x_scale, w_scale, x_zero, w_zero, bias)
    return _self_attend(projected, mask, past, None, **attributes)


@op("MultiHeadAttention", domain=MICROSOFT)
@attributes_of(_attend)
def multi_head_attention(
    query: Value,
    key: Value | None = None,
    value: Value | None = None,
    bias: Value | None = None,
    mask: Value | None = None,
    attention_bias: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    past_length: Value | None = None,
    beams: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    if past_length is not None or beams is not None:
        raise errors.NotImplemented("past_sequence_length and cache_indirection are not supported")
    inputs = [x for x in (query, key, value) if x is not None]
    if inputs[-1].rank == 5:  # the rest are packed, as [batch, sequence, heads, which, head]
        inputs[-1:] = [join_heads(x.squeeze(3).move(2, 1)) for x in inputs[-1].chunks(3, 4 - len(inputs))]
    require(len(inputs) == 3, "it needs a key and a value, or a packed input")
    if bias is not None:  # keys and values whose heads are apart have had theirs added
        parts = bias.split(0, [x.shape[2] if x.rank == 3 else x.shape[1] * x.shape[3] for x in inputs])
        inputs = [x + part if x.rank == 3 else x for x, part in zip(inputs, parts)]
    return _attend(inputs, mask, attention_bias, [past_key, past_value], **attributes)
