"""Which tile to use for which sizes. A rule depends only on shapes and capabilities.

Each ladder goes from the largest tile down, and takes the first that makes enough workgroups to fill a large GPU.
benchmarks/tiles.py measures the candidates.
"""

from __future__ import annotations

from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels import attention, matmul, matmul_units
from wgrt.kernels.variants import OTHERWISE
from wgrt.wgsl.capabilities import Capabilities

MatmulTile = matmul.Tile | matmul_units.Tile

_FLOAT = [
    (matmul.Tile(128, 128, 16, 8, 8), 512),
    (matmul.Tile(64, 64, 16, 8, 4), 128),
    (matmul.Tile(128, 32, 16, 4, 4), 128),
    (matmul.Tile(32, 32, 32, 4, 4, slices=4), 0),
]
_HALF = [
    (matmul_units.Tile(128, 128, 32, 2, 2), 128),
    (matmul_units.Tile(64, 64, 32, 2, 2), 128),
    (matmul_units.Tile(32, 32, 128, 1, 1, slices=4), 0),
]


def for_matmul(kernel: Kernel, caps: Capabilities) -> list[tuple[Dim, MatmulTile]]:
    a, b = matmul.operands(kernel)
    halves = caps.matrix is not None and a.node.dtype == b.node.dtype == dtypes.F16
    ladder: list[tuple[Dim, MatmulTile]] = []
    for tile, enough in _HALF if halves else _FLOAT:
        narrow = isinstance(b.cols, int) and b.cols <= 32
        if not tile.fits(caps) or (
            enough and isinstance(b.cols, int) and (tile.n >= 2 * b.cols or (tile.n == 32) != narrow)
        ):
            continue
        groups = a.batches * sym.ceildiv(a.rows, tile.m) * sym.ceildiv(b.cols, tile.n)
        ladder.append((groups - enough, tile))
    return [*ladder[:-1], (OTHERWISE, ladder[-1][1])]


_ATTENTION = [
    attention.Tile(64, 32, 8, 4),
    attention.Tile(32, 32, 8, 2),
    attention.Tile(16, 32, 8, 2),
    attention.Tile(8, 16, 4, 1),
]
_HALF_ATTENTION = [attention.Tile(64, 32, 8), attention.Tile(32, 32, 8)]


def for_attention(kernel: Kernel, caps: Capabilities) -> list[tuple[Dim, attention.Layout]]:
    _, product, values = kernel.anchors[0].args
    halves = caps.matrix is not None and all(node.dtype == dtypes.F16 for node in (*product.args, values))
    layouts = [attention.Layout.of(kernel, tile, caps.matrix) for tile in _HALF_ATTENTION if halves]
    layouts += [attention.Layout.of(kernel, tile, None) for tile in _ATTENTION]
    large, *rest = [layout for layout in layouts if layout.fits(caps)]
    small = next((layout for layout in rest if layout.units == large.units), large)
    groups = sym.product(product.shape[:-2]) * sym.ceildiv(product.shape[-2], large.tile.queries)
    return [(groups - 256, large)] * (small is not large) + [(OTHERWISE, small)]
