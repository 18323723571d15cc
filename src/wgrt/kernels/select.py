"""The template for each kind of fusion group."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from importlib import import_module
from pkgutil import iter_modules

from wgrt import kernels
from wgrt.ir import build, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels import (
    attention,
    attention_units,
    decode,
    map,
    matmul,
    matmul_direct,
    matmul_halves,
    matmul_units,
    matvec,
    product,
    reduce,
    registry,
    split,
    tiles,
    variants,
)
from wgrt.kernels.chain import template as chain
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
        case (graph.MatMul() as node,):
            ladder = (split.condition(node), _split), (variants.OTHERWISE, _product)
            return variants.first_that_holds((when, partial(write, kernel, target)) for when, write in ladder)
        case (graph.Attention(),) if attention.operands(kernel)[0].rows == 1:
            return decode.launches(kernel, target)
        case (graph.Attention(),):
            layouts = tiles.for_attention(kernel, target.caps)
            return variants.first_that_holds((when, partial(_attention, kernel, target, x)) for when, x in layouts)
    raise AssertionError(f"no template computes {kernel.anchors}")


def _attention(kernel: Kernel, target: Target, layout: tiles.AttentionLayout) -> list[Launch]:
    if isinstance(layout, attention_units.Layout):
        return attention_units.write(kernel, target, layout)
    return attention.write(kernel, target, layout)


def _split(kernel: Kernel, target: Target) -> list[Launch]:
    multiply, add = split.steps(kernel)
    return _product(multiply, target) + reduce.launches(add, target)


def _product(kernel: Kernel, target: Target) -> list[Launch]:
    rows, packed = product.operands(kernel)[0].rows, isinstance(kernel.anchors[0], graph.PackedMatMul)
    pixels = len(sym.variables(rows)) > 2  # of images, which are not worth a shader for the case of being so few
    few_rows = -1 if packed or pixels else build.FEW_ROWS - rows
    ladder = [(when, partial(_tiled, kernel, target, tile)) for when, tile in tiles.for_matmul(kernel, target.caps)]
    if target.caps.on_cpu:
        ladder = [(variants.OTHERWISE, partial(matmul_direct.write, kernel, target))]
    return variants.first_that_holds([(few_rows, partial(matvec.launches, kernel, target)), *ladder])


def _tiled(kernel: Kernel, target: Target, tile: tiles.MatmulTile) -> list[Launch]:
    if isinstance(tile, matmul_halves.Tile):
        return matmul_halves.write(kernel, target, tile)
    if isinstance(tile, matmul_units.Tile):
        return matmul_units.write(kernel, target, tile)
    return matmul.write(kernel, target, tile)
