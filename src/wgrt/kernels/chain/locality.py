"""Tensors as rows of a fixed width, and whether a row of one kernel needs only that row of the kernels before it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim


def leading(node: Node, rows: Dim) -> int | None:
    """How many of a node's first axes make up the rows, if some do."""
    return next((rank for rank in range(len(node.shape) + 1) if sym.product(node.shape[:rank]) == rows), None)


def width(node: Node, rows: Dim) -> int:
    """The elements in each row, or 0 if the node has no such rows or their width is not fixed."""
    rank = leading(node, rows)
    elements = 0 if rank is None else sym.product(node.shape[rank:])
    return elements if isinstance(elements, int) else 0


def local_runs(steps: Sequence[Kernel], rows: Dim) -> Iterator[Sequence[Kernel]]:
    """The runs of two or more steps from the first on, in which no row needs another. The longest comes first."""
    results: set[Node] = set()
    for step in steps:
        if not width(step.output, rows) or (results and rows != 1 and not _reads_own_row(step, results, rows)):
            break
        results.add(step.output)
    return (steps[:count] for count in range(len(results), 1, -1))


def _reads_own_row(step: Kernel, results: set[Node], rows: Dim) -> bool:
    derived = set(results)
    for node in step.nodes():
        for arg in derived.intersection(node.args):
            if not _keeps_rows(node, arg, rows):
                return False
            derived.add(node)
    return True


def _keeps_rows(node: Node, arg: Node, rows: Dim) -> bool:
    own, theirs = leading(node, rows), leading(arg, rows)
    if own is None or theirs is None:
        return False
    match node:
        case graph.View():
            row = graph.flatten(graph.axes(node.shape)[:own], node.shape[:own])
            return graph.flatten(node.index[:theirs], arg.shape[:theirs]) == row
        case graph.Concat():
            return node.axis >= max(own, theirs)
        case graph.Reduce():
            return node.axes[0] >= theirs
        case graph.MatMul() | graph.Gather():  # which read any row of one argument
            return arg is not node.args[isinstance(node, graph.MatMul)]
    return isinstance(node, graph.Map)
