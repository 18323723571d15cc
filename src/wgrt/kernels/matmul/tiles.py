"""Which tile a matrix product uses for which sizes. A rule depends only on shapes and capabilities.

Each ladder goes from the largest tile down, and takes the first that makes enough workgroups to fill a large GPU.
benchmarks/tiles.py measures the candidates, and `wgrt tune` makes ladders for the GPU at hand.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import astuple, dataclass
from functools import lru_cache

from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.matmul import core, halves, integers, on_units, walk
from wgrt.kernels.variants import OTHERWISE
from wgrt.wgsl.capabilities import Capabilities

MatmulTile = core.Tile | on_units.Tile


WAVE = 132  # workgroups that a large GPU runs at once, each on a core of its own


@dataclass(frozen=True)
class Rung:
    tile: MatmulTile
    groups: int  # the fewest workgroups with which it wins
    depth: range = range(sym.MAX_SIZE)  # the lengths of k that it suits
    columns: range = range(sym.MAX_SIZE)
    instead_of: int = 0  # the rows of a taller tile, which it beats only if it takes no more waves of workgroups

    def condition(self, kernel: Kernel) -> Dim:
        groups = walk.workgroups(kernel, self.tile.m, self.tile.n)
        if not self.instead_of:
            return groups - self.groups if self.groups else OTHERWISE
        fewer = walk.workgroups(kernel, self.instead_of, self.tile.n)
        return sym.all_of(groups - self.groups, sym.ceildiv(fewer, WAVE) * WAVE - groups)

    @property
    def results(self) -> int:
        """The fewest for which it is chosen."""
        return self.tile.m * self.tile.n * self.groups


def _from(least: int) -> range:
    return range(least, sym.MAX_SIZE)


# Small products wait on memory at every step along k, so their tiles take long steps, cut into slices.
FLOAT = [
    Rung(core.Tile(128, 128, 16, 8, 8), 512, _from(128), _from(128)),
    Rung(core.Tile(128, 16, 16, 4, 4), 190, columns=range(17)),
    Rung(core.Tile(128, 32, 16, 8, 4), 190, columns=range(17, 33)),
    Rung(core.Tile(128, 64, 8, 8, 8), 380, columns=_from(33)),
    Rung(core.Tile(64, 64, 32, 8, 8, slices=2), 300, _from(256), _from(33)),
    Rung(core.Tile(64, 64, 16, 8, 4), 200, range(256), _from(33)),
    Rung(core.Tile(32, 32, 64, 4, 4, slices=4), 64, _from(256)),
    Rung(core.Tile(16, 32, 128, 4, 4, slices=16), 88, _from(512)),
    Rung(core.Tile(16, 16, 256, 4, 4, slices=32), 0, _from(768)),
    Rung(core.Tile(16, 16, 128, 4, 4, slices=16), 0, _from(256)),
    Rung(core.Tile(32, 32, 32, 4, 4, slices=4), 0),
]
# Splitting floats costs more than it saves in a small tile.
FLOAT_ON_UNITS = [
    Rung(halves.Tile(128, 128, 32, 2, 4), WAVE // 2 + 1, _from(64), _from(96)),
    Rung(halves.Tile(192, 64, 32, 4, 2), 2 * WAVE, _from(128), range(48, 96)),
    Rung(halves.Tile(128, 64, 32, 4, 2), WAVE // 2 + 1, _from(128), _from(48)),
    Rung(halves.Tile(64, 64, 64, 2, 2, slices=2), 60, _from(256), _from(48)),
]
# Their depths count words of four terms.
PACKED_ON_UNITS = [
    Rung(integers.Tile(128, 128, 64, 2, 4), WAVE // 2 + 1, _from(16), _from(96)),
    Rung(integers.Tile(64, 64, 128, 2, 2, slices=2), 64, _from(64), _from(48)),
]
# Large products on matrix units are bound by the cache's bandwidth, so the largest tile that fills the GPU wins.
HALF = [
    Rung(on_units.Tile(96, 256, 32, 2, 4), 96, _from(256), _from(256), instead_of=128),
    Rung(on_units.Tile(128, 256, 32, 2, 4), 72, columns=_from(256)),
    Rung(on_units.Tile(128, 128, 64, 2, 4), 80, columns=_from(96)),
    Rung(on_units.Tile(64, 64, 128, 2, 2, slices=2), 64, _from(256), _from(33)),
    Rung(on_units.Tile(64, 32, 128, 2, 1, slices=4), 128, _from(256), range(33)),
    Rung(on_units.Tile(64, 64, 32, 2, 2), 48, range(256)),
    Rung(on_units.Tile(32, 32, 256, 1, 1, slices=8), 48, _from(1024)),
    Rung(on_units.Tile(16, 16, 512, 1, 1, slices=16), 0, _from(1024)),
    Rung(on_units.Tile(32, 32, 256, 1, 1, slices=8), 0, _from(512)),
    Rung(on_units.Tile(32, 32, 128, 1, 1, slices=4), 0),
    Rung(on_units.Tile(32, 32, 32, 2, 2), 0),
]


# These have not won on a large GPU, but may on another.
OTHERS: list[MatmulTile] = [
    *(core.Tile(64, 64, 16, 4, 4), core.Tile(64, 128, 16, 8, 8), core.Tile(64, 32, 32, 8, 4, slices=2)),
    *(
        on_units.Tile(128, 128, 32, 2, 2),
        on_units.Tile(128, 64, 64, 4, 2),
        halves.Tile(64, 64, 64, 2, 4),
    ),
]


def candidates(caps: Capabilities) -> dict[str, dict[str, MatmulTile]]:
    """The tiles that a device can run, by the type of the operands and by name."""
    found: dict[str, dict[str, MatmulTile]] = {}
    for tile in [*(rung.tile for rung in FLOAT + FLOAT_ON_UNITS + HALF), *OTHERS]:
        kind = {core.Tile: "matmul", halves.Tile: "halves", on_units.Tile: "units"}[type(tile)]
        if (kind == "matmul" or caps.matrix is not None) and tile.fits(caps):
            name = f"{kind} {','.join(map(str, astuple(tile)))}"
            found.setdefault("float16" if kind == "units" else "float32", {})[name] = tile
    return found


@lru_cache(maxsize=8)
def _tuned(caps: Capabilities, family: str) -> list[Rung]:
    """A rung is written as its tile's name, its groups, and the ends of its two ranges. Damage leaves no rung."""
    try:
        known, rungs = candidates(caps)[family], json.loads(caps.tuning)[family]
        return [Rung(known[name], range(groups).stop, range(*k), range(*n)) for name, groups, k, n in rungs]
    except (ValueError, TypeError, LookupError):
        return []


def for_matmul(kernel: Kernel, caps: Capabilities) -> list[tuple[Dim, MatmulTile]]:
    (a, b), (result,) = walk.operands(kernel), kernel.anchors
    depth, columns = (min(sym.estimate(x, typical=512), sym.MAX_SIZE - 1) for x in (b.rows, result.shape[-1]))
    floats, units = dtypes.is_float(result.dtype), caps.matrix is not None
    narrow = units and a.node.dtype == b.node.dtype == dtypes.F16

    def suited(rungs: Sequence[Rung]) -> list[Rung]:
        return [rung for rung in rungs if rung.tile.fits(caps) and depth in rung.depth and columns in rung.columns]

    rungs = suited(_tuned(caps, "float16" if narrow else "float32")) * floats
    if not rungs or rungs[-1].groups:
        packed = isinstance(result, graph.PackedMatMul)
        first = suited(FLOAT_ON_UNITS * (floats and not narrow) + PACKED_ON_UNITS * packed) if units else []
        rungs = first + [
            rung
            for rung in suited(HALF if narrow else FLOAT)
            if (rung.tile.n <= 128 or -columns % rung.tile.n <= columns // 8)  # or much of it would be idle
            and (not first or rung.results < first[-1].results)
        ]
    return [(rung.condition(kernel), rung.tile) for rung in rungs]
