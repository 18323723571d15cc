"""Rotary embeddings, which turn pairs of a head's elements by angles that depend on the token's place."""

from __future__ import annotations

from wgrt.frontend.ops.attention import join_heads, split_heads
from wgrt.frontend.registry import MICROSOFT, op, require
from wgrt.frontend.value import Value, concat, iota, where
from wgrt.ir import guards
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.symbolic import Dim


def angles_at(places: Value, *tables: Value) -> list[Value]:
    return [table.take(0, places.checked_index(table.shape[0])) for table in tables]


def rotate(x: Value, cos: Value, sin: Value, interleaved: int) -> Value:
    """Turn the first pairs of each head, as many as there are angles. `cos` and `sin` are `[batch, sequence, pair]`."""
    *lead, head = x.shape
    half, side = cos.shape[-1], -1 if interleaved else -2
    if cos.rank != 3 or not guards.decide(head - 2 * half):
        raise ShapeError(f"angles of shape {show(*cos.shape)} do not fit heads of shape {show(*x.shape)}")
    pairs = x.narrow(-1, 0, 2 * half).reshape(*lead, *((half, 2) if interleaved else (2, half)))
    cos, sin = (table.unsqueeze(1, side).expand(*pairs.shape) for table in (cos, sin))
    partners = pairs.narrow(side, 1, 2, -1) * sin
    turned = pairs * cos + where(iota(pairs.shape, side).equal(0), -partners, partners)
    return concat([turned.reshape(*lead, 2 * half), x.narrow(-1, 2 * half, guards.extent(head - 2 * half))], -1)


@op("RotaryEmbedding", since=23)
def rotary_embedding(
    x: Value,
    cos: Value,
    sin: Value,
    places: Value | None = None,
    *,
    interleaved: int = 0,
    num_heads: Dim | None = None,
    rotary_embedding_dim: int = 0,
) -> Value:
    require(rotary_embedding_dim >= 0 and rotary_embedding_dim % 2 == 0, "rotary_embedding_dim must be even")
    heads = split_heads(x, num_heads)
    if places is not None:
        cos, sin = angles_at(places, cos, sin)
    half = guards.extent((rotary_embedding_dim or heads.shape[-1]) // 2)
    y = rotate(heads, cos.expand(*cos.shape[:-1], half), sin, interleaved)
    return join_heads(y) if x.rank == 3 else y


@op("RotaryEmbedding", domain=MICROSOFT)
def rotary_embedding_at(
    x: Value,
    places: Value,
    cos: Value,
    sin: Value,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Value:
    require(x.rank in (3, 4) and cos.rank == 2, "the input needs rank 3 or 4, and the tables rank 2")
    if places.rank < 2:  # that of the first token
        places = places.reshape() + iota((1, x.shape[-2]), 1, places.dtype)
    heads = num_heads or guards.extent(x.shape[-1] // (2 * cos.shape[1]))
    return rotary_embedding(
        x, cos, sin, places, interleaved=interleaved, num_heads=heads, rotary_embedding_dim=rotary_embedding_dim
    )
