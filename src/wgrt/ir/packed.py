"""The product of two int8 matrices, laid out so that one instruction multiplies and sums four pairs."""

from __future__ import annotations

from wgrt.ir import dtypes, fold, views
from wgrt.ir.graph import Node, PackedMatMul


def matmul(a: Node, b: Node) -> Node:
    """The int32 product of int8 operands, as `build.matmul` takes them, whose `k` is a multiple of 4."""
    *batch, depth, columns = b.shape
    rank = len(batch)
    quads = views.transpose(views.reshape(b, (*batch, depth // 4, 4, columns)), [*range(rank + 1), rank + 2, rank + 1])
    packed = views.reshape(quads, (*batch, depth // 4, 4 * columns))
    return fold.finish(PackedMatMul((*a.shape[:-1], columns), dtypes.I32, (a, packed)))
