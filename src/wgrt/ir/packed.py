"""The product of two int8 matrices, laid out so that one instruction multiplies and sums four pairs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.ir import dtypes, evaluate, fold, views
from wgrt.ir.graph import MatMul, Node


@dataclass(eq=False, repr=False)
class PackedMatMul(MatMul):
    """`[*batch, *rows, k]` times `[*batch, k / 4, 4 * n]`, in which each column's four values are side by side."""


def matmul(a: Node, b: Node) -> Node:
    """The int32 product of int8 operands, as `build.matmul` takes them, whose `k` is a multiple of 4."""
    *batch, depth, columns = b.shape
    rank = len(batch)
    quads = views.transpose(views.reshape(b, (*batch, depth // 4, 4, columns)), [*range(rank + 1), rank + 2, rank + 1])
    packed = views.reshape(quads, (*batch, depth // 4, 4 * columns))
    return fold.finish(PackedMatMul((*a.shape[:-1], columns), dtypes.I32, (a, packed)))


@evaluate._meaning.register
def _(node: PackedMatMul, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    a, b = args
    b = b.reshape(*b.shape[:-1], -1, 4).swapaxes(-1, -2).reshape(*b.shape[:-2], a.shape[-1], -1)
    return evaluate._matmul(a.astype(np.int32), b.astype(np.int32))
