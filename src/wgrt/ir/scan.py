"""Running totals, and the partition that is made from them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wgrt.ir import dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import OPERATIONS
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim


@dataclass(frozen=True)
class Code:
    """A function of two elements that is given as WGSL. An element takes the whole last axis of its tensor."""

    type: str
    nbytes: int  # of an element in workgroup memory
    built: str  # an element, from its words `w0`, `w1` and so on
    words: tuple[str, ...]  # of the element `value`
    text: str  # the declarations


@dataclass(eq=False, repr=False)
class Scan(graph.Standalone):
    """The inclusive `add`, `mul`, `max` or `min` along the middle of three axes. Floats come out as float32."""

    op: str
    reads_once: ClassVar[bool] = True

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        operation: Any = OPERATIONS[self.op]
        return operation.accumulate(args[0].astype(self.dtype), axis=1, dtype=self.dtype)


@dataclass(eq=False, repr=False)
class Partition(graph.Standalone):
    """For `[1, n, 1]` flags: the places of the ones in order, those of the zeros in reverse, and the number of ones."""

    reads_once: ClassVar[bool] = True

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        ones, zeros = np.flatnonzero(args[0]), np.flatnonzero(args[0] == 0)
        return np.concatenate([ones, zeros[::-1], [ones.size]]).astype(self.dtype)


@dataclass(eq=False, repr=False)
class CodedScan(graph.Standalone):
    """An inclusive scan of `[rows, length, words]` by code that defines `combine(a, b)` and `neutral()`."""

    code: Code
    piece: Dim | None  # if given, the result holds only the total of each piece of this length
    reads_once: ClassVar[bool] = True

    def _fixed(self) -> bool:
        return False  # NumPy cannot run the code


def scan(op: str, source: Node, axis: int) -> Node:
    shape = source.shape
    lines = views.reshape(source, (sym.product(shape[:axis]), shape[axis], sym.product(shape[axis + 1 :])))
    return views.reshape(fold.finish(Scan(lines.shape, dtypes.working(source.dtype), (lines,), op)), shape)


def partition(flags: Node) -> Node:
    """`flags` are uint32, and there is at least one."""
    return fold.finish(Partition((flags.size + 1,), dtypes.U32, (views.reshape(flags, (1, flags.size, 1)),)))
