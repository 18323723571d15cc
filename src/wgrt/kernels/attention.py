"""Fused attention: a workgroup takes a tile of queries through all the keys, with a running softmax.

The scores never reach memory. Whatever the model does to them (scale, mask, bias, cap) is the hook `score`. The two
products run on subgroup matrices where there are any and the operands are float16, and in registers otherwise.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Matrices, Staged, render
from wgrt.kernels.matmul_units import aliases, fragment
from wgrt.wgsl import types
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits
from wgrt.wgsl.shader import Launch, Shader, Target

# Thread (tx, ty) owns the query rows ty, ty + down, ..., and of those the vectors tx, tx + across, ... of both the
# scores and the result. Keys and values take turns in `kv`.
TEMPLATE = """
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} * {{ tile.queries }}u;
let tx = t % {{ across }}u;
let ty = t / {{ across }}u;
{{ q.declare(word) }}
{{ k.declare(word) }}
{{ v.declare(word) }}
{{ q.fetch("row0", "0u") }}
{{ k.fetch("0u", "0u") }}
{{ q.stash("queries") }}
#for i in rows
let r{{ i }} = ty + {{ i * down }}u;
var top{{ i }} = -0x1.fffffep+127f;
var total{{ i }} = 0.0;
{% for j in outs %}var o{{ i }}_{{ j }} = vec4f(); {% endfor +%}
#endfor
for (var key0 = 0u; key0 < {{ length }}; key0 += {{ tile.keys }}u) {
  {{ k.stash("kv") }}
  workgroupBarrier();
  {{ v.fetch("key0", "0u") }}

  // Scores
  #if units
  let mine = subgroup_id * {{ edge }}u;
  let my_sums = mine * {{ sums_pitch }}u;
  #for d in range(depth // edge)
  let q{{ d }} = {{ fragment("Left", "queries", "mine * %du" % q_pitch, d * edge // 8, q_pitch) }};
  #endfor
  #for f in range(tile.keys // edge)
  {
    var sum = Sums();
    #for d in range(depth // edge)
    let k{{ d }} = {{ fragment("Right", "kv", "%du" % (f * edge * q_pitch), d * edge // 8, q_pitch, "col_major") }};
    sum = subgroupMatrixMultiplyAccumulate(q{{ d }}, k{{ d }}, sum);
    #endfor
    subgroupMatrixStore<row_major>(&sums, my_sums + {{ f * edge // 4 }}u, sum, {{ sums_pitch }}u);
  }
  #endfor
  workgroupBarrier();
  #for i in rows
  #for j in keys
  var s{{ i }}_{{ j }} = sums[r{{ i }} * {{ sums_pitch }}u + tx + {{ j * across }}u];
  #endfor
  #endfor
  #else
  #for i in rows
  {% for j in keys %}var s{{ i }}_{{ j }} = vec4f(); {% endfor +%}
  #endfor
  for (var d = 0u; d < {{ depth // 4 }}u; d++) {
    #for i in rows
    let q{{ i }} = queries[r{{ i }} * {{ q_pitch }}u + d];
    #endfor
    #for j in keys
    #for c in range(4)
    let k{{ j }}_{{ c }} = kv[(tx + {{ j * across }}u) * {{ depth + 1 }}u + {{ c * depth // 4 }}u + d];
    #endfor
    #for c in "xyzw"
    let k{{ j }}{{ c }} = vec4f(k{{ j }}_0.{{ c }}, k{{ j }}_1.{{ c }}, k{{ j }}_2.{{ c }}, k{{ j }}_3.{{ c }});
    #for i in rows
    s{{ i }}_{{ j }} = fma(vec4f(q{{ i }}.{{ c }}), k{{ j }}{{ c }}, s{{ i }}_{{ j }});
    #endfor
    #endfor
    #endfor
  }
  #endif

  // Running softmax
  #for i in rows
  var own{{ i }} = vec4f(top{{ i }});
  #for j in keys
  s{{ i }}_{{ j }} = scores(batch, row0 + r{{ i }}, key0 + 4u * tx + {{ 4 * j * across }}u, s{{ i }}_{{ j }});
  own{{ i }} = max(own{{ i }}, s{{ i }}_{{ j }});
  #endfor
  partials[r{{ i }} * {{ across }}u + tx] = largest(own{{ i }});
  #endfor
  workgroupBarrier();
  {{ v.stash("kv") }}
  if (key0 + {{ tile.keys }}u < {{ length }}) {{ k.fetch("key0 + %du" % tile.keys, "0u") }}
  #for i in rows
  {
    var top = top{{ i }};
    #for part in range(across)
    top = max(top, partials[r{{ i }} * {{ across }}u + {{ part }}u]);
    #endfor
    let shrink = exp(top{{ i }} - top);
    top{{ i }} = top;
    total{{ i }} *= shrink; {% for j in outs %}o{{ i }}_{{ j }} *= shrink; {% endfor +%}
    #for j in keys
    let p{{ j }} = exp(s{{ i }}_{{ j }} - top);
    total{{ i }} += p{{ j }}.x + p{{ j }}.y + p{{ j }}.z + p{{ j }}.w;
    weights[r{{ i }} * {{ weights_pitch }}u + tx + {{ j * across }}u] = {{ "to_halves" if units else "" }}(p{{ j }});
    #endfor
  }
  #endfor
  workgroupBarrier();

  // Weighted values
  #if units
  #for f in range(tile.keys // edge)
  let w{{ f }} = {{ fragment("Left", "weights", "mine * %du" % weights_pitch, f * edge // 4, weights_pitch) }};
  #endfor
  #for d in range(width // edge)
  {
    var sum = Sums();
    #for f in range(tile.keys // edge)
    let v{{ f }} = {{ fragment("Right", "kv", "%du" % (f * edge * v_pitch), d * edge // 8, v_pitch) }};
    sum = subgroupMatrixMultiplyAccumulate(w{{ f }}, v{{ f }}, sum);
    #endfor
    subgroupMatrixStore<row_major>(&sums, my_sums + {{ d * edge // 4 }}u, sum, {{ sums_pitch }}u);
  }
  #endfor
  workgroupBarrier();
  #for i in rows
  #for j in outs
  o{{ i }}_{{ j }} += sums[r{{ i }} * {{ sums_pitch }}u + tx + {{ j * across }}u];
  #endfor
  #endfor
  #else
  for (var quad = 0u; quad < {{ tile.keys // 4 }}u; quad++) {
    #for i in rows
    let w{{ i }} = weights[r{{ i }} * {{ weights_pitch }}u + quad];
    #endfor
    #for c in range(4)
    #for j in outs
    let v{{ c }}_{{ j }} = kv[(4u * quad + {{ c }}u) * {{ v_pitch }}u + tx + {{ j * across }}u];
    #for i in rows
    o{{ i }}_{{ j }} = fma(vec4f(w{{ i }}[{{ c }}]), v{{ c }}_{{ j }}, o{{ i }}_{{ j }});
    #endfor
    #endfor
    #endfor
  }
  workgroupBarrier();
  #endif
}
#for i in rows
partials[r{{ i }} * {{ across }}u + tx] = total{{ i }};
#endfor
workgroupBarrier();
#for i in rows
{
  var total = 0.0;
  #for part in range(across)
  total += partials[r{{ i }} * {{ across }}u + {{ part }}u];
  #endfor
  let row = row0 + r{{ i }};
  let undefined = is_nan(total) || total == 0.0;
  #for j in outs
  let col{{ j }} = tx + {{ j * across }}u;
  let mean{{ j }} = select(o{{ i }}_{{ j }} / total, vec4f({{ undefined }}), undefined);
  store(batch, row, col{{ j }}, finish(batch, row, col{{ j }}, mean{{ j }}));
  #endfor
}
#endfor
"""

DECLARATIONS = """
#for name, (element, count) in memory.items()
var<workgroup> {{ name }}: array<{{ element }}, {{ count }}>;
#endfor

fn largest(v: vec4f) -> f32 { return max(max(v.x, v.y), max(v.z, v.w)); }

fn to_halves(v: vec4f) -> vec2u { return vec2u(pack2x16float(v.xy), pack2x16float(v.zw)); }

fn scores(batch: u32, row: u32, key: u32, products: vec4f) -> vec4f {
  var s: vec4f;
  #for c in range(4)
  s[{{ c }}] = score(batch, row, key + {{ c }}u, products[{{ c }}]);
  #endfor
  #if ragged
  s = select(s, vec4f({{ minus_infinity }}), key + vec4u(0, 1, 2, 3) >= vec4u({{ length }}));
  #endif
  return s;
}
"""


@dataclass(frozen=True)
class Tile:
    queries: int
    keys: int
    across: int  # threads that share a row of queries
    rows: int = 0  # queries of one thread; with subgroup matrices, a subgroup has one fragment's rows instead


@dataclass(frozen=True)
class Layout:
    """A tile's place in workgroup memory, for heads of `depth` in the keys and `width` in the values."""

    tile: Tile
    units: MatrixUnits | None
    depth: int
    width: int

    @staticmethod
    def of(kernel: Kernel, tile: Tile, units: MatrixUnits | None) -> Layout:
        (attention,) = kernel.anchors
        depth = sym.round_up(attention.args[1].args[0].shape[-1], units.edge if units else 4)
        width = sym.round_up(attention.shape[-1], max(4 * tile.across, units.edge if units else 1))
        assert isinstance(depth, int) and isinstance(width, int)
        return Layout(tile, units, depth, width)

    @property
    def threads(self) -> int:
        tile, units = self.tile, self.units
        return tile.queries // units.edge * units.lanes if units else tile.queries // tile.rows * tile.across

    @property
    def pitches(self) -> dict[str, int]:
        lanes = 8 if self.units else 4
        return {
            "q_pitch": self.depth // lanes + 1,
            "v_pitch": self.width // lanes + 1,
            "weights_pitch": self.tile.keys // 4 + (2 if self.units else 1),
            "sums_pitch": max(self.tile.keys, self.width) // 4 + 1,
        }

    @property
    def memory(self) -> dict[str, tuple[str, int]]:
        tile, pitch, word = self.tile, self.pitches, "vec4u" if self.units else "vec4f"
        arrays = {
            "queries": (word, tile.queries * pitch["q_pitch"]),
            "kv": (word, tile.keys * max(pitch["q_pitch"], pitch["v_pitch"])),
            "weights": ("vec2u" if self.units else "vec4f", tile.queries * pitch["weights_pitch"]),
            "partials": ("f32", tile.queries * tile.across),
        }
        return arrays | ({"sums": ("vec4f", tile.queries * pitch["sums_pitch"])} if self.units else {})

    def fits(self, caps: Capabilities) -> bool:
        size = sum({"f32": 4, "vec2u": 8}.get(element, 16) * count for element, count in self.memory.values())
        return size <= caps.workgroup_bytes and self.threads <= caps.workgroup_threads


def operands(attention: graph.Attention) -> tuple[Matrices, Matrices, Matrices, Matrices]:
    """The queries, the keys, the values and the scores, with one row for each query or key."""
    scores, product, values = attention.args
    queries, keys = product.args
    rank, shape = len(keys.shape) - 2, (*keys.shape[:-2], keys.shape[-1], keys.shape[-2])
    own = graph.axes(shape)
    by_key = graph.View(shape, keys.dtype, (keys,), (*own[:-2], own[-1], own[-2]), (), None)
    return (
        Matrices(queries, rank),
        Matrices(by_key, rank),
        Matrices(values, len(values.shape) - 2),
        Matrices(scores, rank),
    )


def undefined(attention: graph.Attention) -> str:
    """The result for a query that has no key to attend to."""
    return types.literal(0 if attention.nan_to_zero else float("nan"), attention.dtype)


def write(kernel: Kernel, target: Target, layout: Layout) -> list[Launch]:
    (attention,) = kernel.anchors
    assert isinstance(attention, graph.Attention)
    tile, units, depth, width, threads = layout.tile, layout.units, layout.depth, layout.width, layout.threads
    shader = Shader(target)
    hooks, lanes, pitch = Hooks(shader, kernel), 8 if units else 4, layout.pitches
    q, k, v, scores = operands(attention)
    load = hooks.load_packed if units else hooks.load
    load("load_q", q, Edges(tile.queries, depth, summed="col"))
    load("load_k", k, Edges(tile.keys, depth, summed="col"))
    load("load_v", v, Edges(tile.keys, width))
    hooks.elementwise("score", scores, Edges(tile.queries, tile.keys), given=attention.args[1])
    hooks.store(v.batch_rank, Edges(tile.queries, width))

    def staged(hook: str, rows: int, cols: int, row_pitch: int, skew: bool = False) -> Staged:
        # A thread reads four neighbouring keys from registers, so it is every fourth row that must shift its bank.
        address = (lambda r, c: r * (cols // lanes) + r // 4 + c) if skew else (lambda r, c: r * row_pitch + c)
        return Staged(shader, hook, rows, cols // lanes, threads, address)

    tiles, length, down = sym.ceildiv(q.rows, tile.queries), shader.size(v.rows), threads // tile.across
    body = render(
        TEMPLATE,
        **pitch,
        tile=tile,
        across=tile.across,
        fragment=fragment,
        units=units,
        edge=units and units.edge,
        word="vec4u" if units else "vec4f",
        tiles=shader.size(tiles),
        length=length,
        depth=depth,
        width=width,
        down=down,
        rows=range(tile.queries // down),
        keys=range(tile.keys // 4 // tile.across),
        outs=range(width // 4 // tile.across),
        q=staged("load_q", tile.queries, depth, pitch["q_pitch"]),
        k=staged("load_k", tile.keys, depth, pitch["q_pitch"], skew=not units),
        v=staged("load_v", tile.keys, width, pitch["v_pitch"]),
        undefined=undefined(attention),
    )
    declarations = (aliases(units) if units else "") + render(
        DECLARATIONS,
        memory=layout.memory,
        length=length,
        ragged=v.rows % tile.keys != 0,
        minus_infinity=types.literal(float("-inf"), attention.dtype),
    )
    name = f"attention {'units ' * bool(units)}{tile.queries}x{tile.keys}"
    return [shader.finish(name, body, threads=threads, groups=q.batches * tiles, declarations=declarations)]
