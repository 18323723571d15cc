"""A product with few results and a very long `k` cannot fill a GPU. It runs as a batch of short ones, then a sum."""

from __future__ import annotations

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.symbolic import Dim

PARTS = 64
FEW_RESULTS = 1 << 14
LONG = 1 << 13


def condition(product: Node) -> Dim:
    small = isinstance(product.size, int) and product.size <= FEW_RESULTS
    return product.args[0].shape[-1] - LONG if small and dtypes.is_float(product.dtype) else -1


def steps(kernel: Kernel) -> tuple[Kernel, Kernel]:
    """The kernel that multiplies, and the one that sums and takes over the epilogue."""
    (product,) = kernel.anchors
    a, b = product.args
    piece = sym.ceildiv(a.shape[-1], 32 * PARTS) * 32

    def cut(operand: Node, axis: int) -> Node:
        shape = (PARTS, *operand.shape[:axis], piece, *operand.shape[axis + 1 :])
        part, *index = graph.axes(shape)
        index[axis] += part * piece
        bounds = ((index[axis], operand.shape[axis]),)
        return graph.View(shape, operand.dtype, (operand, fold.constant(0, dtypes.F32)), tuple(index), bounds, None)

    partial = graph.MatMul((PARTS, *product.shape), dtypes.F32, (cut(a, len(a.shape) - 1), cut(b, len(b.shape) - 2)))
    total = views.reshape(build.reduce("add", partial, [0]), product.shape)
    return group(partial, kernel.inputs), kernel.replacing(product, total, partial)
