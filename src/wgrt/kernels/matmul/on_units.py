"""The tiled matrix product on subgroup matrices: float16 operands, float32 sums."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, ClassVar

from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Staged, render, store_all
from wgrt.kernels.matmul.walk import Walk, operands, workgroups
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits
from wgrt.wgsl.shader import Launch, Shader, Target

PLACES = """
{{ walk.origin() }}
let sx = subgroup_id % {{ tile.across }}u;
let sy = subgroup_id / {{ tile.across }}u % {{ tile.down }}u;
let slice = subgroup_id / {{ tile.across * tile.down }}u;
let at_a = sy * {{ edge * tile.a_pitch }}u + slice * {{ steps * edge // 8 }}u;
#set width = cols|length * edge
let at_b = {{ walk.b_start }}u + slice * {{ tile.b_at(steps * edge, 0) }}u + sx * {{ tile.b_at(0, width) }}u;
"""

# A fragment's elements cannot be read, so the sums go back through workgroup memory, one band of fragments at a time.
# The zero keeps this a loop, since copies of an epilogue are slow to compile.
RESULTS = """
let r = t / {{ tile.n // 4 }}u;
let c = t % {{ tile.n // 4 }}u;
let at_c = (slice * {{ band }}u + sy * {{ edge }}u) * {{ c_pitch }}u + sx * {{ width // 4 }}u;
for (var band = 0u; band < {{ rows|length }}u + sizes.zero; band++) {
  workgroupBarrier();
  #for i in rows
  if (band == {{ i }}u) {
    #for sums in planes
    #set plane = loop.index0 * tile.slices * band * c_pitch
    #for j in cols
    #set at = "at_c + %du" % (plane + j * edge // 4)
    subgroupMatrixStore<row_major>(&tile, {{ at }}, {{ sums }}{{ i }}_{{ j }}, {{ c_pitch }}u);
    #endfor
    #endfor
  }
  #endfor
  workgroupBarrier();
  if (r < {{ band }}u) {
    {{ finish_band }}
  }
}
"""

TEMPLATE = """
#for i in rows
{% for j in cols %}var c{{ i }}_{{ j }} = Sums(); {% endfor +%}
#endfor
#call walk.steps(compact=compact, **span)
#for step in range(steps)
{
  #for j in cols
  let b{{ j }} = {{ right(step, j) }};
  #endfor
  #for i in rows
  let a{{ i }} = {{ left(step, i) }};
  #for j in cols
  c{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ j }}, c{{ i }}_{{ j }});
  #endfor
  #endfor
}
#endfor
#endcall
"""


def aliases(units: MatrixUnits) -> str:
    kinds = ("Left", "left", "f16"), ("Right", "right", "f16"), ("Sums", "result", "f32")
    return "".join(f"alias {a} = subgroup_matrix_{k}<{t}, {units.edge}, {units.edge}>;\n" for a, k, t in kinds)


def fragment(kind: str, array: str, base: str, offset: int, pitch: int, order: str = "row_major") -> str:
    return f"subgroupMatrixLoad<{kind}, {order}>(&{array}, {base} + {offset}u, {pitch}u)"


@dataclass(frozen=True)
class Tile:
    """A workgroup computes `m` by `n` results in steps of `k`, with `down` by `across` by `slices` subgroups."""

    m: int
    n: int
    k: int
    down: int
    across: int
    slices: int = 1
    stages: int = 2
    planes: ClassVar[str] = "c"  # the name of each set of sums; an operand has as many planes of float16
    b_order: ClassVar[str] = "row_major"

    def threads(self, units: MatrixUnits) -> int:
        return self.down * self.across * self.slices * units.lanes

    # Workgroup memory holds 128-bit words, each row padded by one so that fragment loads do not conflict.
    @property
    def a_pitch(self) -> int:
        return self.k // 8 + 1

    @property
    def b_pitch(self) -> int:
        return self.n // 8 + 1

    @property
    def c_pitch(self) -> int:
        return self.n // 4 + 1

    @property
    def b_size(self) -> int:
        return self.b_at(self.k, 0)

    def b_at(self, term: int, column: int) -> int:
        return term * self.b_pitch + column // 8

    @property
    def plane_size(self) -> int:
        return self.m * self.a_pitch + self.b_size

    def vectors(self, units: MatrixUnits, stages: int) -> int:
        """The length of the array that holds the operands, and then the sums."""
        return len(self.planes) * max(stages * self.plane_size, self.slices * self.down * units.edge * self.c_pitch)

    def extra_bytes(self) -> int:
        return 0

    def fits(self, caps: Capabilities, stages: int = 1) -> bool:
        assert caps.matrix is not None
        memory = 16 * self.vectors(caps.matrix, stages) + self.extra_bytes()
        return self.n // 4 <= self.threads(caps.matrix) <= caps.workgroup_threads and memory <= caps.workgroup_bytes


@dataclass(frozen=True)
class Layout:
    """Where a tile's fragments lie in workgroup memory. A band is one fragment's rows for each subgroup down."""

    tile: Tile
    units: MatrixUnits
    walk: Walk

    @staticmethod
    def of(shader: Shader, kernel: Kernel, tile: Tile, word: str = "vec4u", put: str = Staged.put) -> Layout:
        units = shader.caps.matrix
        assert units is not None
        threads, stages = tile.threads(units), tile.stages if tile.fits(shader.caps, tile.stages) else 1
        a = Staged(shader, "load_a", tile.m, tile.k // 8, threads, lambda r, c: r * tile.a_pitch + c, word, put)
        b = Staged(shader, "load_b", tile.k, tile.n // 8, threads, lambda r, c: r * tile.b_pitch + c, word, put)
        stage_size = len(tile.planes) * tile.plane_size
        return Layout(
            tile, units, Walk(shader, kernel, tile.n, tile.k, a, b, tile.m * tile.a_pitch, stage_size, stages)
        )

    def with_right(self, b: Staged, step: int = 0) -> Layout:
        """For a right operand that comes in other pieces, and perhaps counts `k` in other units."""
        return replace(self, walk=replace(self.walk, b=b, step=step or self.walk.step))

    @property
    def band(self) -> int:
        return self.tile.down * self.units.edge

    def left(self, step: int, i: int, plane: int = 0) -> str:
        offset = plane * self.tile.plane_size + i * self.band * self.tile.a_pitch + step * self.units.edge // 8
        return fragment("Left", "tile", "stage + at_a", offset, self.tile.a_pitch)

    def right(self, step: int, j: int, plane: int = 0) -> str:
        edge, tile = self.units.edge, self.tile
        offset = plane * tile.plane_size + tile.b_at(step * edge, j * edge)
        return fragment("Right", "tile", "stage + at_b", offset, tile.b_pitch, tile.b_order)

    def results(self) -> list[tuple[str, list[str]]]:
        """A thread's share of a band: each row within the tile, and its sums in each plane."""
        tile, band = self.tile, self.band

        def sums(plane: int, row: int) -> str:
            rows = (part * band + row for part in range(plane * tile.slices, (plane + 1) * tile.slices))
            return " + ".join(f"bitcast<vec4f>(tile[(r + {row}u) * {tile.c_pitch}u + c])" for row in rows)

        rows = range(0, band, tile.threads(self.units) // (tile.n // 4))
        return [(f"band * {band}u + r + {row}u", [sums(p, row) for p in range(len(tile.planes))]) for row in rows]

    def finish(self, kind: str, template: str, declarations: str = "", **more: Any) -> list[Launch]:
        tile, walk, edge, threads = self.tile, self.walk, self.units.edge, self.tile.threads(self.units)
        holes = more | {"tile": tile, "walk": walk, "left": self.left, "right": self.right, "planes": tile.planes}
        holes |= {"edge": edge, "band": self.band, "threads": threads, "c_pitch": tile.c_pitch}
        holes |= {"rows": range(tile.m // self.band), "cols": range(tile.n // tile.across // edge)}
        body = render(PLACES + template, **holes, steps=tile.k // tile.slices // edge)
        memory = f"var<workgroup> tile: array<vec4u, {tile.vectors(self.units, walk.stages)}>;\n"
        declarations = aliases(self.units) + memory + render(declarations, **holes)
        name, groups = f"matmul {kind} {tile.m}x{tile.n}x{tile.k}", workgroups(walk.kernel, tile.m, tile.n)
        return [walk.shader.finish(name, body, threads=threads, groups=groups, declarations=declarations)]


def write(kernel: Kernel, target: Target, tile: Tile) -> list[Launch]:
    shader = Shader(target)
    (a, b), hooks, layout = operands(kernel), Hooks(shader, kernel), Layout.of(shader, kernel, tile)
    stored = hooks.load_packed("load_a", a, Edges(tile.m, tile.k, summed="col"))
    stored &= hooks.load_packed("load_b", b, Edges(tile.k, tile.n, summed="row"))
    return finish("units", hooks, layout, compact=not stored)


def finish(kind: str, hooks: Hooks, layout: Layout, compact: bool) -> list[Launch]:
    """Once the hooks that load are defined."""
    hooks.store(operands(hooks.kernel)[0].batch_rank, Edges(layout.tile.m, layout.tile.n))
    stores = store_all((f"row0 + {row}", "col0 + c", sums) for row, (sums,) in layout.results())
    return layout.finish(kind, TEMPLATE + RESULTS, finish_band=stores, compact=compact, span={})
