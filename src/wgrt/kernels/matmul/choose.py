"""Which template a matrix product uses, by its sizes and the device."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from wgrt.ir import build, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels import reduce, variants
from wgrt.kernels.matmul import core, direct, halves, integers, matvec, on_units, split, tiles, unpacking, walk
from wgrt.wgsl.shader import Launch, Target

Writer = Callable[[Kernel, Target], list[Launch]]


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    cuts: list[tuple[split.Cut, Writer]] = [(split.for_few_results(kernel.anchors[0]), _product)]
    _, largest = tiles.for_matmul(kernel, target.caps)[0]
    if isinstance(largest, halves.Tile):
        cuts += [(split.for_idle_cores(kernel, largest), partial(halves.write, tile=largest))]
    ladder = [(cut.when, partial(_split, kernel, target, cut, write)) for cut, write in cuts]
    return variants.first_that_holds([*ladder, (variants.OTHERWISE, partial(_product, kernel, target))])


def _split(kernel: Kernel, target: Target, cut: split.Cut, write: Writer) -> list[Launch]:
    multiply, add = split.steps(kernel, cut.parts, cut.piece)
    own = target.with_small(multiply.root)
    return write(multiply, own) + reduce.launches(add, own)


def _product(kernel: Kernel, target: Target) -> list[Launch]:
    rows, packed = walk.operands(kernel)[0].rows, isinstance(kernel.anchors[0], graph.PackedMatMul)
    pixels = len(sym.variables(rows)) > 2  # of images, which are not worth a shader for the case of being so few
    few_rows = -1 if packed or pixels else build.FEW_ROWS - rows
    ladder = [(when, partial(_tiled, kernel, target, tile)) for when, tile in tiles.for_matmul(kernel, target.caps)]
    if target.caps.on_cpu:
        ladder = [(variants.OTHERWISE, partial(direct.write, kernel, target))]
    return variants.first_that_holds([(few_rows, partial(matvec.launches, kernel, target)), *ladder])


def _tiled(kernel: Kernel, target: Target, tile: tiles.MatmulTile) -> list[Launch]:
    if isinstance(tile, halves.Tile):
        return halves.write(kernel, target, tile)
    if isinstance(tile, integers.Tile):
        return integers.write(kernel, target, tile)
    if isinstance(tile, on_units.Tile):
        return unpacking.write(kernel, target, tile) or on_units.write(kernel, target, tile)
    return core.write(kernel, target, tile)
