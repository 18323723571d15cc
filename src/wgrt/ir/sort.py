"""Stable sorting."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.scan import Code
from wgrt.ir.symbolic import Dim


@dataclass(eq=False, repr=False)
class ArgSort(graph.Standalone):
    """The places of the first `args[1]` keys of each row of the matrix `args[0]`, once the row is sorted.

    Equal keys keep their order in either direction. -0 equals 0, and NaN is greater than every number.
    """

    descending: bool
    bits: int | None  # if given, the keys are integers, of which only so many low bits count

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        keys, count = args[0].astype(self.args[0].dtype).astype(dtypes.working(args[0].dtype)), int(args[1])
        if self.bits is not None:
            keys = keys.astype(np.uint64) & (2**self.bits - 1)
        if not self.descending:
            return np.argsort(keys, kind="stable")[:, :count].astype(dtypes.I32)
        backwards = np.argsort(keys[:, ::-1], kind="stable")[:, ::-1]
        return (keys.shape[1] - 1 - backwards[:, :count]).astype(dtypes.I32)


@dataclass(eq=False, repr=False)
class Sort(ArgSort):
    """The keys themselves instead of their places. They have 32 bits, and all of them are wanted."""

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        return np.take_along_axis(args[0], super().meaning(*args), 1)


@dataclass(eq=False, repr=False)
class MergeOrder(graph.Standalone):
    """Like ArgSort of `[rows, length, words]`, by comparisons. Whatever they answer, the places are in range."""

    code: Code | None  # defines `precedes(a, b)`; without it the keys ascend
    split: Dim | None  # if given, the keys before this place are in order already, and so are the rest

    def _fixed(self) -> bool:
        return False  # NumPy cannot run the code


def argsort(keys: Node, count: Dim | None = None, *, descending: bool = False, below: Dim | None = None) -> Node:
    """Along the last axis, as int32. Keys that are known to lie from 0 to `below - 1` sort in fewer passes."""
    *batch, length = keys.shape
    rows, count = sym.product(batch), length if count is None else count
    if length == 1:
        return build.full((*batch, count), 0, dtypes.I32)
    bits = None if below is None else min(sym.value_range(below - 1)[1], sym.MAX_SIZE).bit_length()
    args = views.reshape(keys, (rows, length)), fold.sizes(count)
    return views.reshape(fold.finish(ArgSort((rows, count), dtypes.I32, args, descending, bits)), (*batch, count))
