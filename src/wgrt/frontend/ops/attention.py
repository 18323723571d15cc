"""Attention, as a product, elementwise steps, a softmax and a product, which `passes.attention` makes one kernel.

Tensors are `[batch, heads, sequence, head]` unless they are said not to be.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from wgrt.frontend.ops.activation import softmax
from wgrt.frontend.ops.linear import transposed
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Operand, Value, concat, iota, matmul, where, with_dim
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, pin, show
from wgrt.ir.symbolic import Dim

Modifier = Callable[[Value], list[Value]]


def split_heads(x: Value, heads: Dim | None) -> Value:
    """`[batch, sequence, heads * head]` with its heads apart, if they are not. The kernel needs their size static."""
    if x.rank == 4:
        return x.expand(x.shape[0], pin(x.shape[1]), x.shape[2], pin(x.shape[3]))
    count = 0 if heads is None else pin(heads)
    require(x.rank == 3 and count > 0, "an input needs rank 4, or rank 3 and a number of heads")
    return x.reshape(*x.shape[:2], count, pin(x.shape[2]) // count).move(2, 1)


def join_heads(x: Value) -> Value:
    batch, heads, length, head = x.shape
    return x.move(1, 2).reshape(batch, length, heads * head)


def _shared(x: Value, heads: Dim) -> Value:
    """Keys or values, each repeated for the group of heads that shares it."""
    if x.shape[1] != heads and pin(heads) % max(pin(x.shape[1]), 1):
        raise ShapeError(f"{show(heads)} query heads cannot share the keys or values of shape {show(*x.shape)}")
    return x if x.shape[1] == heads else x.repeat(1, pin(heads) // pin(x.shape[1]))


def scores_of(query: Value, key: Value, scale: float | None) -> Value:
    factor = 1 / math.sqrt(pin(query.shape[-1]) or 1) if scale is None else scale
    return matmul(query, transposed(_shared(key, query.shape[1]))) * factor


def capped(scores: Value, softcap: float) -> Value:
    return (scores / softcap).tanh() * softcap if softcap else scores


def weighted(weights: Value, value: Value) -> Value:
    return matmul(weights.convert(value.dtype), _shared(value, weights.shape[1]))


def key_places(scores: Value) -> Value:
    return iota(scores.shape[-1:], 0)


def distances(scores: Value, offset: Operand) -> Value:
    """How far each key lies before its query, when the first query is at `offset`."""
    return iota(scores.shape[-2:], 0) + offset - iota(scores.shape[-2:], 1)


def only(scores: Value, *allowed: Value) -> Value:
    return where(reduce(Value.__and__, allowed).expand(*scores.shape), scores, -math.inf) if allowed else scores


def after(past: Value | None, new: Value) -> Value:
    require(past is None or past.rank == 4, "the past keys and values need rank 4")
    return new if past is None else concat([past.expand(*with_dim(new.shape, 2, past.shape[2])), new], 2)


@op("Attention", since=23)
def attention(
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    past_key: Value | None = None,
    past_value: Value | None = None,
    lengths: Value | None = None,
    *,
    is_causal: int = 0,
    kv_num_heads: int | None = None,
    left_window_size: int = -1,
    q_num_heads: int | None = None,
    qk_matmul_output_mode: int = 0,
    right_window_size: int = -1,
    scale: float | None = None,
    softcap: float = 0.0,
    softmax_precision: int = 1,
    opset: int,
) -> list[Value]:
    one_of("qk_matmul_output_mode", qk_matmul_output_mode, range(4))
    require(min(left_window_size, right_window_size) >= -1, "a window size is below -1")
    require((past_key is None) == (past_value is None), "past_key and past_value must be given together")
    key, value = after(past_key, split_heads(key, kv_num_heads)), after(past_value, split_heads(value, kv_num_heads))
    raw = scores_of(split_heads(query, q_num_heads), key, scale)
    scores = bounded = capped(raw, softcap)
    allowed: list[Value] = []
    offset: Operand = 0 if past_key is None else past_key.shape[2]
    if lengths is not None:
        lengths = lengths.cast(dtypes.I32).along(0, 4)
        allowed.append(key_places(scores) < lengths)
        offset = lengths - scores.shape[2] if past_key is None else offset
    if mask is not None:
        mask, hidden = (mask, False) if mask.dtype == dtypes.BOOL else (mask.convert(scores.dtype), -math.inf)
        if opset >= 24 and mask.rank:  # a short mask hides the last keys; before that, it could only broadcast
            mask = mask.fit(-1, key.shape[2], hidden)
        if mask.dtype == dtypes.BOOL:
            allowed.append(mask)
        else:
            scores = scores + mask.expand(*scores.shape)
    if is_causal or right_window_size >= 0:
        allowed.append(distances(scores, offset) >= (0 if is_causal else -min(right_window_size, sym.MAX_SIZE)))
    if left_window_size >= 0:
        allowed.append(distances(scores, offset) <= min(left_window_size, sym.MAX_SIZE))
    scores = only(scores, *allowed)
    weights = softmax(scores)
    if mask is not None or lengths is not None or left_window_size >= 0:  # a query may be left with no key
        weights = where(weights.isnan(), 0, weights)
    y = weighted(weights, value).convert(query.dtype)
    return [join_heads(y) if query.rank == 3 else y, key, value, (raw, bounded, scores, weights)[qk_matmul_output_mode]]


@op("FlexAttention", domain="ai.onnx.preview")
def flex_attention(
    query: Value,
    key: Value,
    value: Value,
    *,
    prob_mod: Modifier | None = None,
    scale: float | None = None,
    score_mod: Modifier | None = None,
    softmax_precision: int = 0,
) -> Value:
    query, key, value = (split_heads(x, None) for x in (query, key, value))
    scores = scores_of(query, key, scale)
    scores = scores.convert(dtype_of(softmax_precision)) if softmax_precision else scores.wide()
    weights = softmax(scores if score_mod is None else score_mod(scores)[0])
    return weighted(weights if prob_mod is None else prob_mod(weights)[0], value)
