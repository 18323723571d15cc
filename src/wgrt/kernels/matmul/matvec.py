"""A matrix product with very few rows. It is bound by reading the matrix, so it runs as a sum down its columns."""

from __future__ import annotations

from wgrt.ir import build, graph, views
from wgrt.ir.kernel import Kernel
from wgrt.kernels import columns, rows
from wgrt.wgsl.shader import Launch, Target


def as_sum(kernel: Kernel) -> Kernel:
    (product,) = kernel.anchors
    with graph.originating(product.origin):
        return kernel.replacing(product, views.reshape(build.product_as_sum(*product.args), product.shape))


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    template = rows if kernel.anchors[0].shape[-1] == 1 else columns
    return template.launches(as_sum(kernel), target)
