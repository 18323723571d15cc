"""A product with few results and a long `k` cannot fill a GPU. It runs as a batch of short ones, then a sum."""

from __future__ import annotations

from typing import NamedTuple

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.symbolic import Dim
from wgrt.kernels.matmul import halves
from wgrt.kernels.matmul.tiles import WAVE
from wgrt.kernels.matmul.walk import workgroups

PARTS = 64
FEW_RESULTS = 1 << 14
LONG = 1 << 13

# With fewer results, small tiles are faster than parts of large ones.
SOME_RESULTS = 80_000
SHORTEST_PART = 192


class Cut(NamedTuple):
    when: Dim
    parts: Dim
    piece: Dim  # the terms of each part


def _piece(depth: Dim, parts: Dim) -> Dim:
    return sym.ceildiv(sym.ceildiv(depth, 32), parts) * 32


def for_few_results(product: Node) -> Cut:
    depth = product.args[0].shape[-1]
    small = isinstance(product.size, int) and product.size <= FEW_RESULTS and dtypes.is_float(product.dtype)
    return Cut(depth - LONG if small else -1, PARTS, _piece(depth, PARTS))


def for_idle_cores(kernel: Kernel, tile: halves.Tile) -> Cut:
    """Where the chunks of a product, each in workgroups of its own, still make no more than one wave."""
    (product,), groups = kernel.anchors, workgroups(kernel, tile.m, tile.n)
    depth = product.args[0].shape[-1]
    if not isinstance(depth, int) or depth <= halves.CHUNK:
        return Cut(-1, 1, depth)
    chunks = sym.ceildiv(depth, halves.CHUNK)
    parts = sym.maximum(chunks, sym.minimum(WAVE // groups, depth // SHORTEST_PART))
    when = sym.all_of(WAVE // chunks - groups, product.size - SOME_RESULTS)
    return Cut(when, parts, _piece(depth, parts))


def steps(kernel: Kernel, parts: Dim, piece: Dim) -> tuple[Kernel, Kernel]:
    """The kernel that multiplies, and the one that sums and takes over the epilogue."""
    (product,) = kernel.anchors
    a, b = product.args

    def cut(operand: Node, axis: int) -> Node:
        shape = (parts, *operand.shape[:axis], piece, *operand.shape[axis + 1 :])
        part, *index = graph.axes(shape)
        index[axis] += part * piece
        bounds = ((index[axis], operand.shape[axis]),)
        return graph.View(shape, operand.dtype, (operand, fold.constant(0, dtypes.F32)), tuple(index), bounds, None)

    partial = graph.MatMul((parts, *product.shape), dtypes.F32, (cut(a, len(a.shape) - 1), cut(b, len(b.shape) - 2)))
    total = views.reshape(build.reduce("add", partial, [0]), product.shape)
    return group(partial, kernel.inputs), kernel.replacing(product, total, partial)
