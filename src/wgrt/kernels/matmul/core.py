"""The tiled matrix product for core WebGPU: floats, int32 or packed int8. A convolution is one, by its load hook."""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir import dtypes
from wgrt.ir.graph import PackedMatMul
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Matrices, Staged, render, store_all
from wgrt.kernels.matmul.walk import Walk, operands, workgroups
from wgrt.wgsl import types
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Shader, Target

# A thread's rows and columns are interleaved with its neighbours', so that reads of workgroup memory do not conflict.
# With `slices`, that many teams of threads each take a part of every step along k, and their sums meet at the end.
TEMPLATE = """
{{ walk.origin() }}
let tx = t % {{ across }}u;
let ty = t / {{ across }}u % {{ down }}u;
let slice = t / {{ across * down }}u;
#for i in rows
{% for j in cols %}var c{{ i }}_{{ j }} = {{ sums }}(); {% endfor +%}
#endfor
#call walk.steps()
let at_a = stage + ty * {{ a_pitch }}u + slice * {{ quads }}u;
let at_b = stage + {{ walk.b_start }}u + slice * {{ quads * tile.n }}u + tx;
#for q in range(quads)
{
  #for i in rows
  let a{{ i }} = tile[at_a + {{ i * down * a_pitch + q }}u];
  #endfor
  #for step in range(4)
  #for j in cols
  let b{{ step }}_{{ j }} = tile[at_b + {{ (4 * q + step) * tile.n // 4 + j * across }}u];
  #for i in rows
  c{{ i }}_{{ j }} = accumulate(a{{ i }}[{{ step }}], b{{ step }}_{{ j }}, c{{ i }}_{{ j }});
  #endfor
  #endfor
  #endfor
}
#endfor
#endcall
#if tile.slices == 1
#for some in rows|batch(4)
{{ store_rows(some) }}
#endfor
#else
let at_c = (slice * {{ tile.m }}u + ty) * {{ tile.n // 4 }}u + tx;
workgroupBarrier();
#for i in rows
#for j in cols
tile[at_c + {{ i * down * tile.n // 4 + j * across }}u] = bitcast<{{ word }}>(c{{ i }}_{{ j }});
#endfor
#endfor
workgroupBarrier();
for (var e = t; e < {{ area }}u; e += {{ tile.threads }}u) {
  var total = {{ sums }}();
  #for s in range(tile.slices)
  total += bitcast<{{ sums }}>(tile[e + {{ s * area }}u]);
  #endfor
  let row = row0 + e / {{ tile.n // 4 }}u;
  let col = col0 + e % {{ tile.n // 4 }}u;
  store(batch, row, col, finish(batch, row, col, total));
}
#endif
"""

UNPACK = "{array}[{at}] = vec4f(unpack2x16float({name}.x), unpack2x16float({name}.y));"
ACCUMULATE = {
    "vec4f": "fn accumulate(a: f32, b: vec4f, c: vec4f) -> vec4f { return fma(vec4f(a), b, c); }",
    "vec4i": "fn accumulate(a: i32, b: vec4i, c: vec4i) -> vec4i { return a * b + c; }",
    "vec4u": """fn accumulate(a: u32, b: vec4u, c: vec4i) -> vec4i {
        return c + vec4i(dot4I8Packed(a, b.x), dot4I8Packed(a, b.y), dot4I8Packed(a, b.z), dot4I8Packed(a, b.w));
    }""",
}


@dataclass(frozen=True)
class Tile:
    """A workgroup computes `m` by `n` results in steps of `k`; a thread holds `rows` by `cols` of them."""

    m: int
    n: int
    k: int
    rows: int
    cols: int
    slices: int = 1
    stages: int = 2  # with two copies of the tile, a step needs one barrier; one is used if two do not fit

    @property
    def threads(self) -> int:
        return self.m // self.rows * (self.n // self.cols) * self.slices

    @property
    def stage_size(self) -> int:
        return self.m * (self.k // 4 + 1) + self.k * self.n // 4

    def vectors(self, stages: int) -> int:
        """The workgroup memory that it takes."""
        return max(stages * self.stage_size, self.slices * self.m * self.n // 4 * (self.slices > 1))

    def fits(self, caps: Capabilities) -> bool:
        return self.threads <= caps.workgroup_threads and 16 * self.vectors(1) <= caps.workgroup_bytes


def write(kernel: Kernel, target: Target, tile: Tile) -> list[Launch]:
    shader = Shader(target)
    (a, b), hooks = operands(kernel), Hooks(shader, kernel)
    (product,) = kernel.anchors
    # To the template, a word of four bytes is one element.
    per_word = 4 if isinstance(product, PackedMatMul) else 1
    load, sums = hooks.load_packed if per_word == 4 else hooks.load, types.name(product.dtype, 4)
    word = "vec4u" if per_word == 4 else sums
    a_pitch = tile.k // 4 + 1
    stages = tile.stages if 16 * tile.vectors(tile.stages) <= target.caps.workgroup_bytes else 1

    def staged(hook: str, matrices: Matrices, edges: Edges, pitch: int) -> Staged:
        """float16 is unpacked only as it is stashed, since that has to wait for its load."""
        shape = edges.rows, edges.cols // per_word // 4, tile.threads
        if matrices.node.dtype == dtypes.F16 and hooks.load_stored(hook, matrices, edges, words=2):
            return Staged(shader, hook, *shape, lambda r, c: r * pitch + c, "vec2u", UNPACK)
        load(hook, matrices, edges)
        return Staged(shader, hook, *shape, lambda r, c: r * pitch + c, word)

    left = staged("load_a", a, Edges(tile.m, tile.k * per_word, summed="col"), a_pitch)
    right = staged("load_b", b, Edges(tile.k, tile.n * per_word, summed="row"), tile.n // 4)
    hooks.store(a.batch_rank, Edges(tile.m, tile.n))

    def store_rows(rows: list[int]) -> str:
        down, across = tile.m // tile.rows, tile.n // tile.cols
        cells = ((i, j) for i in rows for j in range(tile.cols // 4))
        return store_all((f"row0 + ty + {i * down}u", f"col0 + tx + {j * across}u", f"c{i}_{j}") for i, j in cells)

    body = render(
        TEMPLATE,
        tile=tile,
        store_rows=store_rows,
        walk=Walk(shader, kernel, tile.n, tile.k, left, right, tile.m * a_pitch, tile.stage_size, stages),
        word=word,
        sums=sums,
        across=tile.n // tile.cols,
        down=tile.m // tile.rows,
        rows=range(tile.rows),
        cols=range(tile.cols // 4),
        quads=tile.k // 4 // tile.slices,
        area=tile.m * tile.n // 4,
        a_pitch=a_pitch,
    )
    memory = f"var<workgroup> tile: array<{word}, {tile.vectors(stages)}>;\n{ACCUMULATE[word]}"
    name = f"matmul {tile.m}x{tile.n}x{tile.k}"
    return [
        shader.finish(name, body, threads=tile.threads, groups=workgroups(kernel, tile.m, tile.n), declarations=memory)
    ]
