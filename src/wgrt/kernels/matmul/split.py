"""A product with few results and a long `k` cannot fill a GPU. It runs as a batch of short ones, then a sum."""

from __future__ import annotations

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.symbolic import Dim
from wgrt.kernels.matmul.tiles import WAVE, MatmulTile
from wgrt.kernels.matmul.walk import workgroups

PARTS = 64
FEW_RESULTS = 1 << 14
LONG = 1 << 13

# In large tiles. With fewer results or a shorter `k`, small tiles are faster.
SOME_RESULTS = 80_000
DEEP = 1025
SHORTEST_PART = 192


def for_few_results(product: Node) -> tuple[Dim, Dim]:
    """The condition, and the number of parts."""
    small = isinstance(product.size, int) and product.size <= FEW_RESULTS
    return product.args[0].shape[-1] - LONG if small and dtypes.is_float(product.dtype) else -1, PARTS


def for_idle_cores(kernel: Kernel, tile: MatmulTile) -> tuple[Dim, Dim]:
    """The same, for a product that makes at most half a wave of this tile."""
    (product,), groups = kernel.anchors, workgroups(kernel, tile.m, tile.n)
    depth = product.args[0].shape[-1]
    if not isinstance(depth, int) or depth < DEEP:
        return -1, 1
    parts = sym.maximum(1, sym.minimum(WAVE // groups, depth // SHORTEST_PART))
    return sym.all_of(WAVE // 2 - groups, product.size - SOME_RESULTS), parts


def steps(kernel: Kernel, parts: Dim) -> tuple[Kernel, Kernel]:
    """The kernel that multiplies, and the one that sums and takes over the epilogue."""
    (product,) = kernel.anchors
    a, b = product.args
    piece = sym.ceildiv(sym.ceildiv(a.shape[-1], 32), parts) * 32

    def cut(operand: Node, axis: int) -> Node:
        shape = (parts, *operand.shape[:axis], piece, *operand.shape[axis + 1 :])
        part, *index = graph.axes(shape)
        index[axis] += part * piece
        bounds = ((index[axis], operand.shape[axis]),)
        return graph.View(shape, operand.dtype, (operand, fold.constant(0, dtypes.F32)), tuple(index), bounds, None)

    partial = graph.MatMul((parts, *product.shape), dtypes.F32, (cut(a, len(a.shape) - 1), cut(b, len(b.shape) - 2)))
    total = views.reshape(build.reduce("add", partial, [0]), product.shape)
    return group(partial, kernel.inputs), kernel.replacing(product, total, partial)
