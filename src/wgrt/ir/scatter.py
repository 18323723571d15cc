"""A scatter is turned around, so that each element of the result looks up its updates and no two writes collide."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from wgrt.ir import dtypes, fold, graph
from wgrt.ir.evaluate import OPERATIONS
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim


@dataclass(eq=False, repr=False)
class FirstPlace(graph.Standalone):
    """Where each number below `args[1]` first occurs in the vector `args[0]`; the vector's length if it does not."""

    reads_once: ClassVar[bool] = True

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        targets, slots = args
        first = np.full(int(slots), targets.size, self.dtype)
        np.minimum.at(first, targets, np.arange(targets.size, dtype=self.dtype))
        return first


@dataclass(eq=False, repr=False)
class Accumulate(graph.Standalone):
    """The rows of `data`, each combined by `op` with its rows of `updates`, one after another.

    The arguments are `(data, updates, order, targets, first)`: update `order[k]` goes to row `targets[k]`, the targets
    ascend, and `first` is their FirstPlace.
    """

    op: str

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        data, updates, order, targets, _ = args
        result = data.astype(dtypes.working(self.dtype))
        operation: Any = OPERATIONS[self.op]
        operation.at(result, targets, updates[order].astype(result.dtype))
        return result


@dataclass(eq=False, repr=False)
class Histogram(graph.Standalone):
    """How often each number below `args[1]` occurs in each row of the uint32 matrix `args[0]`."""

    reads_once: ClassVar[bool] = True

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        rows, bins = args[0], int(args[1])
        return np.array([np.bincount(row[row < bins], minlength=bins) for row in rows], self.dtype)


def first_place(targets: Node, slots: Dim) -> Node:
    """`targets` are int32 from 0 to `slots - 1`, and there is at least one."""
    return fold.finish(FirstPlace((slots,), dtypes.I32, (targets, fold.sizes(slots))))
