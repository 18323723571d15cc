"""A matrix product with very few rows. It is bound by reading the matrix, so it runs as a sum down its columns."""

from __future__ import annotations

from wgrt.ir import dtypes, graph, views
from wgrt.ir.kernel import Kernel
from wgrt.kernels import columns, rows
from wgrt.wgsl.shader import Launch, Target


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    (product,) = kernel.anchors
    a, b = product.args
    terms = (*a.shape, b.shape[-1])
    own, k = graph.axes(terms), len(a.shape) - 1
    # Nodes are made directly: the constructors could fold a small operand into a constant that is not stored.
    left = graph.View(terms, a.dtype, (a,), own[:-1], (), None)
    right = graph.View(terms, b.dtype, (b,), (*own[: len(b.shape) - 2], *own[-2:]), (), None)
    shape = (*a.shape[:-1], 1, b.shape[-1])
    wide = dtypes.working(product.dtype)
    total = graph.Reduce(shape, wide, (graph.Map(terms, wide, (left, right), "mul"),), "add", (k,))
    template = rows if b.shape[-1] == 1 else columns
    return template.launches(kernel.replacing(product, views.reshape(total, product.shape)), target)
