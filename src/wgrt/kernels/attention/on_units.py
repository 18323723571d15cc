"""Fused attention on subgroup matrices, for float16 and for float32.

A fragment's elements cannot be read, so the scores go through workgroup memory for their softmax. The weighted values
stay in their fragments: a row's weights are relative to a reference, which moves only when a score is far above it.
Only then are the fragments drained into ordinary sums, where they can be rescaled.

float32 is split into a high and a low float16, and three products stand for one. Each query, key and value is first
divided by its own power of two, so any magnitude will do. That of a value goes into its weights.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels.attention import softmax
from wgrt.kernels.hooks import Edges, Hooks, Staged, render
from wgrt.kernels.matmul.on_units import aliases, fragment
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits
from wgrt.wgsl.shader import Launch, Shader, Target

CHUNK = 256  # keys. Matrix units round their sums toward zero, so in float32 they are drained at least this often.

# `tile` first holds the queries. After that it holds the scores, which their weights overwrite, and then a place in
# which keys and values take turns. A thread has one query's scores with `keys / across` neighbouring keys.
TEMPLATE = """
#macro over_row(combine, name)
#for bit in bits(across)
{{ name }} = {{ combine.format(name, "subgroupShuffleXor(%s, %du)" % (name, bit * edge)) }};
#endfor
#endmacro
#macro drain()
for (var band = 0u; band < {{ bands }}u + sizes.zero; band++) {
  workgroupBarrier();
  #for some in outs|batch(tile.keys // edge)
  if (band == {{ loop.index0 }}u) {
    #for d in some
    {{ store_sums("o%d" % d, loop.index0) }}
    #endfor
  }
  #endfor
  workgroupBarrier();
  #for e in range(share)
  {
    let r = (t + {{ e * threads }}u) / {{ tile.keys // 4 }}u;
    let c = t % {{ tile.keys // 4 }}u;
    let sum = fma(bitcast<vec4f>(tile[r * {{ pitch }}u + c]), vec4f(factors[r].x), drained[band][{{ e }}]);
    {{ caller(e) }}
  }
  #endfor
}
#endmacro
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} * {{ tile.queries }}u;
let lane = subgroupExclusiveAdd(1u);
{
let t = subgroup_id * {{ units.lanes }}u + lane;  // so that neighbours can shuffle
let query = subgroup_id * {{ edge }}u + lane % {{ edge }}u;
let key = lane / {{ edge }}u * {{ 4 * quads|length }}u;
let at_own = query * {{ pitch }}u + key / 4u;
let at_sums = subgroup_id * {{ edge * pitch }}u;
let at_q = subgroup_id * {{ edge * q_pitch }}u;
{{ q.declare() }}
{{ k.declare() }}
{{ v.declare() }}
{{ q.fetch("row0", "0u") }}
{{ k.fetch("0u", "0u") }}
let end = reach(batch, row0);
{{ normalise(q, "&query_scales") }}
{{ q.stash("tile") }}
if (t == 0u) { atomicStore(&moved, 0u); }
workgroupBarrier();
#for d in ins
{% for p in planes %}let q{{ d }}_{{ p }} = {{ load_query(0, d, p) }}; {% endfor +%}
#endfor
{% for d in outs %}var o{{ d }} = Sums(); {% endfor +%}
var drained: array<array<vec4f, {{ share }}>, {{ bands }}>;
var reference = -0x1.fffffep+127f;
var total = 0.0;
var gain = 1.0;  // of the weights in the fragments

{# With its exit past a barrier, the driver does not unroll the loop, which would take it a second. #}
for (var key0 = 0u; ; key0 += {{ tile.keys }}u) {
  {{ normalise(k, "&key_scales") }}
  workgroupBarrier();
  if (key0 >= end) { break; }
  {{ k.stash("tile", "%du" % kv_start) }}
  {# A branch keeps the compiler from delaying the loads, which would cost up to a tenth. #}
  if (sizes.zero == 0u) {{ v.fetch("key0", "0u") }}
  workgroupBarrier();

  // Scores
  #for f in steps
  var c{{ f }} = Sums();
  #endfor
  #for d in ins
  #for f in steps
  {% for p in planes %}let k{{ f }}_{{ d }}_{{ p }} = {{ load_key(f, d, p) }}; {% endfor +%}
  #endfor
  #endfor
  #for left, right in products
  #for d in ins
  #for f in steps
  {{ accumulate("c%d" % f, "q%d_%d" % (d, left), "k%d_%d_%d" % (f, d, right)) }}
  #endfor
  #endfor
  #endfor
  #for f in steps
  {{ store_sums("c%d" % f, f) }}
  #endfor
  {{ normalise(v, "&value_scales") }}
  workgroupBarrier();
  {{ v.stash("tile", "%du" % kv_start) }}
  if (key0 + {{ tile.keys }}u < end) {{ k.fetch("key0 + %du" % tile.keys, "0u") }}

  // Softmax
  var tops = vec4f(reference);
  #for j in quads
  var s{{ j }} = bitcast<vec4f>(tile[at_own + {{ j }}u]);
  #if halves
  s{{ j }} *= four(&key_scales, key + {{ 4 * j }}u) * (query_scales[query] * 0x1p-28f);
  #endif
  s{{ j }} = scores(batch, row0 + query, key0 + key + {{ 4 * j }}u, s{{ j }});
  tops = max(tops, s{{ j }});
  #endfor
  var top = largest(tops);
  {{ over_row("max({}, {})", "top") }}
  var moves = top - reference > 8.0;
  let shrink = select(1.0, exp(reference - top), moves);
  reference = select(reference, top, moves);
  factors[query] = vec2f(1.0 / gain, shrink);
  var sums = vec4f();
  #for j in quads
  s{{ j }} = exp(s{{ j }} - reference);
  sums += s{{ j }};
  #endfor
  total = total * shrink + (sums.x + sums.y) + (sums.z + sums.w);
  #if halves
  tops = vec4f();
  #for j in quads
  s{{ j }} *= four(&value_scales, key + {{ 4 * j }}u);
  tops = max(tops, s{{ j }});
  #endfor
  top = largest(tops);
  {{ over_row("max({}, {})", "top") }}
  moves |= top * gain > 0x1p29f || key0 % {{ chunk }}u == 0u;
  gain = select(gain, 0x1p20f / power_of_two(top), moves);
  #endif
  #for j in quads[::2]
  #set at = "at_own + %du" % (j // (edge // 4) * (edge // 4) + j % (edge // 4) // 2)
  #if halves
  stash_halves({{ at }}, {{ edge // 8 }}u, mat2x4f(s{{ j }}, s{{ j + 1 }}) * (gain * 0x1p-14f));
  #else
  tile[{{ at }}] = vec4u(to_float16(s{{ j }}), to_float16(s{{ j + 1 }}));
  #endif
  #endfor
  if (moves) { atomicStore(&moved, key0); }
  let last_moved = workgroupUniformLoad(&moved);

  // Weighted values
  #for f in steps
  {% for p in planes %}let w{{ f }}_{{ p }} = {{ load_weight(f, p) }}; {% endfor +%}
  #endfor
  if (last_moved == key0 && key0 > 0u) {
    #call(e) drain()
    drained[band][{{ e }}] = sum * factors[r].y;
    #endcall
    {% for d in outs %}o{{ d }} = Sums(); {% endfor +%}
  }
  #for f in steps
  #for d in outs
  {
    {% for p in planes %}let v_{{ p }} = {{ load_value(f, d, p) }}; {% endfor +%}
    #for left, right in products
    {{ accumulate("o%d" % d, "w%d_%d" % (f, left), "v_%d" % right) }}
    #endfor
  }
  #endfor
  #endfor
}
{{ over_row("{} + {}", "total") }}
factors[query] = vec2f(1.0 / gain, total);
#call(e) drain()
let col = band * {{ tile.keys // 4 }}u + c;
store(batch, row0 + r, col, finish(batch, row0 + r, col, mean(sum, factors[r].y)));
#endcall
}
"""

DECLARATIONS = """
var<workgroup> tile: array<vec4u, {{ words }}>;
var<workgroup> factors: array<vec2f, {{ tile.queries }}>;  // of a row's fragments, and then of all its sums
var<workgroup> moved: atomic<u32>;  // the last step in which a row's reference did
#if halves

alias Scales = array<f32, {{ scales }}>;
var<workgroup> query_scales: Scales;
var<workgroup> key_scales: Scales;
var<workgroup> value_scales: Scales;

fn four(of_rows: ptr<workgroup, Scales>, at: u32) -> vec4f {
  return vec4f(of_rows[at], of_rows[at + 1u], of_rows[at + 2u], of_rows[at + 3u]);
}

fn power_of_two(x: f32) -> f32 { return bitcast<f32>(max(bitcast<u32>(x) & 0x7f800000u, 0x0b000000u)); }

// Brings the largest finite value of a row, which `team` neighbouring threads hold, to between 2^14 and 2^15.
fn normalised(v: mat2x4f, team: u32, of_rows: ptr<workgroup, Scales>, row: u32) -> mat2x4f {
  let one = vec4u(1u << 24u);  // added to the exponents, it wraps those of infinities and NaN around to zero
  let tops = max(bitcast<vec4u>(v[0]) * 2u + one, bitcast<vec4u>(v[1]) * 2u + one);
  var top = max(max(max(tops.x, tops.y), max(tops.z, tops.w)), one.x);
  for (var bit = 1u; bit < team; bit *= 2u) { top = max(top, subgroupShuffleXor(top, bit)); }
  let scale = power_of_two(bitcast<f32>((top - one.x) / 2u));
  of_rows[row] = scale;
  return v * bitcast<f32>(0x86000000u - bitcast<u32>(scale));
}

// It is cut off and not rounded, so the rest is exact. An infinity is left to the low half, which meets only high ones.
fn high_half(v: vec4f) -> vec4f {
  return bitcast<vec4f>(bitcast<vec4u>(clamp(v, vec4f(-0x1p15f), vec4f(0x1p15f))) & vec4u(0xffffe000u));
}

fn stash_halves(at: u32, gap: u32, v: mat2x4f) {
  let high = mat2x4f(high_half(v[0]), high_half(v[1]));
  tile[at] = vec4u(to_float16(high[0]), to_float16(high[1]));
  tile[at + gap] = vec4u(to_float16(v[0] - high[0]), to_float16(v[1] - high[1]));
}
#endif
"""


@dataclass(frozen=True)
class Tile:
    """Both are powers of two."""

    queries: int
    keys: int


@dataclass(frozen=True)
class Layout:
    """A tile's place in workgroup memory, for heads of `depth` in the keys and `width` in the values."""

    tile: Tile
    units: MatrixUnits
    halves: bool
    depth: int
    width: int

    @staticmethod
    def of(kernel: Kernel, tile: Tile, units: MatrixUnits) -> Layout:
        (q, _, v, _), halves = softmax.operands(kernel), not softmax.is_float16(kernel)
        return Layout(tile, units, halves, *(sym.estimate(sym.round_up(x.cols, units.edge)) for x in (q, v)))

    @property
    def threads(self) -> int:
        """A subgroup takes one fragment's rows of queries."""
        return self.tile.queries // self.units.edge * self.units.lanes

    def vectors(self, head: int) -> int:
        """Of eight elements, in a row. Threads that split a row shuffle, so they are a power of two and all at work."""
        return max(1 << (head // 8 - 1).bit_length(), self.threads // self.tile.keys) if self.halves else head // 8

    def pitch(self, head: int) -> int:
        """A row holds its high halves, its low ones, and one word so that fragment loads do not conflict."""
        return (1 + self.halves) * self.vectors(head) + 1

    @property
    def sums_pitch(self) -> int:
        return self.tile.keys // 4 + 1

    @property
    def words(self) -> int:
        tile = self.tile
        later = tile.queries * self.sums_pitch + tile.keys * self.pitch(max(self.depth, self.width))
        return max(tile.queries * self.pitch(self.depth), later)

    def fits(self, caps: Capabilities) -> bool:
        tile, units = self.tile, self.units
        shared = units.lanes % units.edge == 0 and tile.keys % units.lanes == 0  # each thread has whole fragments
        shuffled = not self.halves or self.vectors(max(self.depth, self.width)) <= units.lanes
        size = 16 * self.words + 20 * max(tile.queries, tile.keys) + 16
        return shared and shuffled and size <= caps.workgroup_bytes and self.threads <= caps.workgroup_threads


def write(kernel: Kernel, target: Target, layout: Layout) -> list[Launch]:
    tile, units, halves, threads = layout.tile, layout.units, layout.halves, layout.threads
    edge, depth, width, pitch = units.edge, layout.depth, layout.width, layout.sums_pitch
    shader, kv_start, bands = Shader(target), tile.queries * pitch, -(-width // tile.keys)
    hooks, (q, k, v, _) = Hooks(shader, kernel), softmax.operands(kernel)
    load = hooks.load_eight if halves else hooks.load_packed
    load("load_q", q, Edges(tile.queries, 8 * layout.vectors(depth), summed="col"))
    load("load_k", k, Edges(tile.keys, 8 * layout.vectors(depth), summed="col"))
    load("load_v", v, Edges(tile.keys, 8 * layout.vectors(width)))
    hooks.store(v.batch_rank, Edges(tile.queries, bands * tile.keys))
    softmax.define_softmax(hooks, tile.queries, tile.keys)

    def staged(hook: str, rows: int, head: int) -> Staged:
        cols, row_pitch = layout.vectors(head), layout.pitch(head)
        put = f"stash_halves({{at}}, {cols}u, {{name}});" if halves else Staged.put
        return Staged(
            shader, hook, rows, cols, threads, lambda r, c: r * row_pitch + c, "mat2x4f" if halves else "vec4u", put
        )

    def normalise(rows: Staged, scales: str) -> str:
        return rows.each(f"{{name}} = normalised({{name}}, {rows.cols}u, {scales}, {{row}});") if halves else ""

    def operand(kind: str, base: str, head: int, order: str, down: int, along: int, plane: int) -> str:
        offset = down * edge * layout.pitch(head) + along * edge // 8 + plane * layout.vectors(head)
        return fragment(kind, "tile", base, offset, layout.pitch(head), order)

    def load_weight(f: int, plane: int) -> str:
        return fragment("Left", "tile", "at_sums", (2 * f + plane) * edge // 8, pitch)

    def store_sums(sums: str, f: int) -> str:
        return f"subgroupMatrixStore<row_major>(&tile, at_sums + {f * edge // 4}u, {sums}, {pitch}u);"

    tiles, across = sym.ceildiv(q.rows, tile.queries), units.lanes // edge
    body = render(
        TEMPLATE,
        tile=tile,
        units=units,
        edge=edge,
        halves=halves,
        threads=threads,
        across=across,
        bits=lambda count: [1 << bit for bit in range(count.bit_length() - 1)],
        tiles=shader.size(tiles),
        chunk=CHUNK,
        pitch=pitch,
        q_pitch=layout.pitch(depth),
        kv_start=kv_start,
        bands=bands,
        share=tile.queries * tile.keys // 4 // threads,
        planes=range(1 + halves),
        products=[(1, 0), (0, 1)] * halves + [(0, 0)],  # of planes; the small ones first, to round less
        steps=range(tile.keys // edge),
        accumulate=lambda c, a, b: f"{c} = subgroupMatrixMultiplyAccumulate({a}, {b}, {c});",
        ins=range(depth // edge),
        outs=range(width // edge),
        quads=range(tile.keys // across // 4),
        q=staged("load_q", tile.queries, depth),
        k=staged("load_k", tile.keys, depth),
        v=staged("load_v", tile.keys, width),
        normalise=normalise,
        load_query=partial(operand, "Left", "at_q", depth, "row_major"),
        load_key=partial(operand, "Right", f"{kv_start}u", depth, "col_major"),
        load_value=partial(operand, "Right", f"{kv_start}u", width, "row_major"),
        load_weight=load_weight,
        store_sums=store_sums,
    )
    holes = {"tile": tile, "halves": halves, "words": layout.words, "scales": max(tile.queries, tile.keys)}
    name = f"attention {'halves' if halves else 'units'} {tile.queries}x{tile.keys}"
    declarations = aliases(units) + render(DECLARATIONS, **holes)
    return [shader.finish(name, body, threads=threads, groups=q.batches * tiles, declarations=declarations)]
