"""The tiled matrix product on subgroup matrices: float16 operands, float32 sums."""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Staged, render, store_all
from wgrt.kernels.matmul import operands
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits
from wgrt.wgsl.shader import Launch, Shader, Target

# Workgroup memory holds 128-bit words, each row padded by one so that fragment loads do not conflict. A fragment's
# elements cannot be read, so the sums go back through the same memory, one row of fragments at a time.
TEMPLATE = """
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} / {{ tiles_across }} * {{ tile.m }}u;
let col0 = group % {{ tiles_across }} * {{ tile.n // 8 }}u;
let sx = subgroup_id % {{ tile.across }}u;
let sy = subgroup_id / {{ tile.across }}u % {{ tile.down }}u;
let slice = subgroup_id / {{ tile.across * tile.down }}u;
#for i in rows
{% for j in cols %}var c{{ i }}_{{ j }} = Sums(); {% endfor +%}
#endfor
{{ a.declare("vec4u") }}
{{ b.declare("vec4u") }}
{{ a.fetch("row0", "0u") }}
{{ b.fetch("0u", "col0") }}
var stage = 0u;
for (var k = {{ tile.k }}u; k < {{ depth }} + {{ tile.k }}u; k += {{ tile.k }}u) {
  {{ a.stash("tile", "stage") }}
  {{ b.stash("tile", "stage + %du" % b_start) }}
  workgroupBarrier();
  if (k < {{ depth }}) {
    {{ a.fetch("row0", "k / 8u") }}
    {{ b.fetch("k", "col0") }}
  }
  let at_a = stage + sy * {{ edge * a_pitch }}u + slice * {{ steps * edge // 8 }}u;
  let at_b = stage + {{ b_start }}u + slice * {{ steps * edge * b_pitch }}u + sx * {{ cols|length * edge // 8 }}u;
  #for step in range(steps)
  {
    #for j in cols
    let b{{ j }} = {{ fragment("Right", "tile", "at_b", step * edge * b_pitch + j * edge // 8, b_pitch) }};
    #endfor
    #for i in rows
    let a{{ i }} = {{ fragment("Left", "tile", "at_a", i * band * a_pitch + step * edge // 8, a_pitch) }};
    #for j in cols
    c{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ j }}, c{{ i }}_{{ j }});
    #endfor
    #endfor
  }
  #endfor
  #if stages == 2
  stage = {{ stage_size }}u - stage;
  #else
  workgroupBarrier();
  #endif
}
let r = t / {{ tile.n // 4 }}u;
let c = t % {{ tile.n // 4 }}u;
let at_c = (slice * {{ band }}u + sy * {{ edge }}u) * {{ c_pitch }}u + sx * {{ cols|length * edge // 4 }}u;
#for i in rows
workgroupBarrier();
#for j in cols
subgroupMatrixStore<row_major>(&tile, at_c + {{ j * edge // 4 }}u, c{{ i }}_{{ j }}, {{ c_pitch }}u);
#endfor
workgroupBarrier();
if (r < {{ band }}u) {
  {{ store_band(i) }}
}
#endfor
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

    def threads(self, units: MatrixUnits) -> int:
        return self.down * self.across * self.slices * units.lanes

    @property
    def stage_size(self) -> int:
        return self.m * (self.k // 8 + 1) + self.k * (self.n // 8 + 1)

    def vectors(self, units: MatrixUnits, stages: int) -> int:
        """The workgroup memory that it takes."""
        return max(stages * self.stage_size, self.slices * self.down * units.edge * (self.n // 4 + 1))

    def fits(self, caps: Capabilities) -> bool:
        assert caps.matrix is not None
        memory = 16 * self.vectors(caps.matrix, 1)
        return self.n // 4 <= self.threads(caps.matrix) <= caps.workgroup_threads and memory <= caps.workgroup_bytes


def write(kernel: Kernel, target: Target, tile: Tile) -> list[Launch]:
    shader, units = Shader(target), target.caps.matrix
    assert units is not None
    (a, b), hooks, threads = operands(kernel), Hooks(shader, kernel), tile.threads(units)
    hooks.load_packed("load_a", a, Edges(tile.m, tile.k, summed="col"))
    hooks.load_packed("load_b", b, Edges(tile.k, tile.n, summed="row"))
    hooks.store(a.batch_rank, Edges(tile.m, tile.n))
    across, down = sym.ceildiv(b.cols, tile.n), sym.ceildiv(a.rows, tile.m)
    a_pitch, b_pitch = tile.k // 8 + 1, tile.n // 8 + 1
    stages = tile.stages if 16 * tile.vectors(units, tile.stages) <= target.caps.workgroup_bytes else 1
    band, c_pitch = tile.down * units.edge, tile.n // 4 + 1

    def store_band(number: int) -> str:
        def total(row: int) -> str:
            places = (f"(r + {part * band + row}u) * {c_pitch}u + c" for part in range(tile.slices))
            return " + ".join(f"bitcast<vec4f>(tile[{place}])" for place in places)

        rows = range(0, band, threads // (tile.n // 4))
        return store_all((f"row0 + r + {number * band + row}u", "col0 * 2u + c", total(row)) for row in rows)

    body = render(
        TEMPLATE,
        tile=tile,
        tiles=shader.size(across * down),
        tiles_across=shader.size(across),
        depth=shader.size(a.cols),
        store_band=store_band,
        fragment=fragment,
        edge=units.edge,
        band=band,
        rows=range(tile.m // tile.down // units.edge),
        cols=range(tile.n // tile.across // units.edge),
        steps=tile.k // tile.slices // units.edge,
        stages=stages,
        stage_size=tile.stage_size,
        a_pitch=a_pitch,
        b_pitch=b_pitch,
        c_pitch=c_pitch,
        b_start=tile.m * a_pitch,
        a=Staged(shader, "load_a", tile.m, tile.k // 8, threads, lambda r, c: r * a_pitch + c),
        b=Staged(shader, "load_b", tile.k, tile.n // 8, threads, lambda r, c: r * b_pitch + c),
    )
    memory = f"{aliases(units)}var<workgroup> tile: array<vec4u, {tile.vectors(units, stages)}>;"
    name = f"matmul units {tile.m}x{tile.n}x{tile.k}"
    return [shader.finish(name, body, threads=threads, groups=a.batches * across * down, declarations=memory)]
