"""Which template and which tile attention uses. A rule depends only on shapes and capabilities."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.attention import core, decode, on_units, softmax
from wgrt.kernels.variants import OTHERWISE, first_that_holds
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Target

Tile = core.Tile | on_units.Tile
Layout = core.Layout | on_units.Layout

# Of each list, the first tile that fits is used. benchmarks/tiles.py measures the candidates.
FEW_ON_UNITS = [on_units.Tile(64, 64)]
ON_UNITS = [on_units.Tile(64, 32), on_units.Tile(32, 32), *FEW_ON_UNITS]
LONG = [core.Tile(48, 64, 16, 6)]
WIDE = [core.Tile(32, 32, 8, 2)]
MANY = [core.Tile(32, 32, 8, 4)]
FEW = [core.Tile(16, 32, 8, 2), core.Tile(8, 16, 4, 1)]


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    if softmax.operands(kernel)[0].rows == 1:
        return decode.launches(kernel, target)
    return first_that_holds((when, partial(_write, kernel, target, x)) for when, x in ladder_of(kernel, target.caps))


def _write(kernel: Kernel, target: Target, layout: Layout) -> list[Launch]:
    if isinstance(layout, on_units.Layout):
        return on_units.write(kernel, target, layout)
    return core.write(kernel, target, layout)


def layout_of(kernel: Kernel, tile: Tile, caps: Capabilities) -> Layout | None:
    """None if the device cannot run the tile with these heads."""
    layout: Layout | None = None
    if isinstance(tile, core.Tile):
        layout = core.Layout.of(kernel, tile)
    elif caps.matrix is not None:
        layout = on_units.Layout.of(kernel, tile, caps.matrix)
    return layout if layout and layout.fits(caps) else None


def ladder_of(kernel: Kernel, caps: Capabilities) -> list[tuple[Dim, Layout]]:
    product, values = kernel.anchors[0].args[1:3]
    narrow = softmax.is_float16(kernel)
    queries, keys, head = sym.product(product.shape[:-1]), product.shape[-1], sym.estimate(values.shape[-1])
    ladder: list[tuple[Dim, Sequence[Tile]]] = [
        (4095 - queries, FEW_ON_UNITS * narrow),
        (OTHERWISE if narrow else queries - 4096, ON_UNITS * (narrow or head <= 128)),
        (sym.all_of(keys - 512, queries - 8192), LONG * (head > 32)),
        (queries - 8192, MANY if head <= 64 else WIDE),
        (OTHERWISE, FEW),
    ]
    chosen = []
    for condition, tiles in ladder:
        layouts = (layout_of(kernel, tile, caps) for tile in tiles)
        chosen += [(condition, layout) for layout in layouts if layout][:1]
    return chosen
