"""The template for each kind of fusion group."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

from wgrt import kernels
from wgrt.ir import graph
from wgrt.ir.kernel import Kernel
from wgrt.kernels import map, reduce, registry
from wgrt.kernels.attention import choose as attention
from wgrt.kernels.chain import template as chain
from wgrt.kernels.matmul import choose as matmul
from wgrt.wgsl.shader import Launch, Target

for _module in iter_modules(kernels.__path__):  # fills the registry
    import_module(f"{kernels.__name__}.{_module.name}")


def launches(kernels: Sequence[Kernel], target: Target) -> list[Launch]:
    """The shaders of one kernel, or of several without anchors, in order. Those whose `when` fails are skipped."""
    kernel = kernels[0]
    if isinstance(kernel, chain.Chain):
        return [chain.write(kernel, target)]
    match kernel.anchors:
        case ():
            return map.together(kernels, target)
        case (graph.Standalone() as node,):
            return registry.TEMPLATES[type(node)](kernel, target)
        case (graph.Reduce(), *_):
            return reduce.launches(kernel, target)
        case (graph.MatMul(),):
            return matmul.launches(kernel, target)
        case (graph.Attention(),):
            return attention.launches(kernel, target)
    raise AssertionError(f"no template computes {kernel.anchors}")
