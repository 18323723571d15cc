"""Bytes that are worked on four at a time."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wgrt.ir import dtypes, fold, views
from wgrt.ir.graph import Node, PackedMatMul, Standalone


@dataclass(eq=False, repr=False)
class Words(Standalone):
    """The rows of a weight of bytes, as uint32. It is computed at load, so it has no template."""

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(args[0]).view(np.uint32)


def matmul(a: Node, b: Node) -> Node:
    """The int32 product of int8 operands, as `build.matmul` takes them, whose `k` is a multiple of 4.

    It is laid out so that one instruction multiplies and sums four pairs.
    """
    *batch, depth, columns = b.shape
    rank = len(batch)
    quads = views.transpose(views.reshape(b, (*batch, depth // 4, 4, columns)), [*range(rank + 1), rank + 2, rank + 1])
    packed = views.reshape(quads, (*batch, depth // 4, 4 * columns))
    return fold.finish(PackedMatMul((*a.shape[:-1], columns), dtypes.I32, (a, packed)))
