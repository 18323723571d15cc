"""The float32 matrix product on float16 subgroup matrices, at the accuracy of float32.

A value is split into a high half, which is its float16, and a low half, which is the float16 of 2048 times the rest.
Together they hold 22 bits. Three products of halves then stand for one of floats; low times low is too small to count.

That needs the largest value of each row of `a` and each column of `b` to be well within the range of float16. A
workgroup notes these as it goes. If one is not, it scales them all by powers of two and computes its tile again.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks
from wgrt.kernels.matmul import chunks, on_units
from wgrt.kernels.matmul.on_units import Layout
from wgrt.kernels.matmul.walk import operands
from wgrt.wgsl.shader import Launch, Shader, Target

CHUNK = 1024  # terms. Matrix units round their sums toward zero, so a longer sum is put together outside them.

TEMPLATE = """
#for i in rows
{% for j in cols %}var c{{ i }}_{{ j }}: Sums; var d{{ i }}_{{ j }}: Sums; {% endfor +%}
#endfor
if (t == 0u) { atomicStore(&alarm, 0u); }
var again = false;
#set items = walk.a.names|length
var scale_a = array({{ "1.0, " * items }});
var scale_b = mat2x4f(vec4f(1), vec4f(1));
loop {
  #for i in rows
  {% for j in cols %}c{{ i }}_{{ j }} = Sums(); d{{ i }}_{{ j }} = Sums(); {% endfor +%}
  #endfor
  var top_a = array<f32, {{ items }}>();
  var top_b = mat2x4f();
  #set prepare
  {{ walk.a.each("top_a[{number}] = largest(top_a[{number}], {name});") }}
  {{ walk.a.each("{name} = split({name}[0] * scale_a[{number}], {name}[1] * scale_a[{number}]);") }}
  {{ walk.b.each("top_b = larger(top_b, {name});") }}
  {{ walk.b.each("{name} = split({name}[0] * scale_b[0], {name}[1] * scale_b[1]);") }}
  #endset
  #call walk.steps(start="start", end="end", prepare=prepare, compact=True)
  #for step in range(steps)
  {
    #for j in cols
    let b{{ j }} = {{ right(step, j) }};
    let b_low{{ j }} = {{ right(step, j, 1) }};
    #endfor
    #for i in rows
    let a{{ i }} = {{ left(step, i) }};
    let a_low{{ i }} = {{ left(step, i, 1) }};
    #for j in cols
    d{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b_low{{ j }}, d{{ i }}_{{ j }});
    c{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a{{ i }}, b{{ j }}, c{{ i }}_{{ j }});
    d{{ i }}_{{ j }} = subgroupMatrixMultiplyAccumulate(a_low{{ i }}, b{{ j }}, d{{ i }}_{{ j }});
    #endfor
    #endfor
  }
  #endfor
  #endcall
  if (again) { break; }

  // A thread has seen a part of its rows and columns. Only if one of these is out of range can a whole one be.
  var doubt = any(is_outside(top_b[0]) | is_outside(top_b[1]));
  {{ walk.a.each("doubt |= is_outside(vec4f(top_a[{number}])).x;") }}
  if (doubt) { atomicStore(&alarm, 1u); }
  if (workgroupUniformLoad(&alarm) == 0u) { break; }
  for (var e = t; e < {{ lines }}u; e += {{ threads }}u) { atomicStore(&tops[e], 0u); }
  workgroupBarrier();
  {{ walk.a.each("atomicMax(&tops[{row}], bitcast<u32>(top_a[{number}]));") }}
  let first = t % {{ tile.n // 8 }}u * 2u;
  #for lane in range(8)
  atomicMax(&tops[{{ tile.m + lane }}u + 4u * first], bitcast<u32>(top_b[{{ lane // 4 }}][{{ lane % 4 }}]));
  #endfor
  workgroupBarrier();
  for (var e = t; e < {{ lines }}u; e += {{ threads }}u) {
    if (is_outside(vec4f(bitcast<f32>(atomicLoad(&tops[e])))).x) { atomicStore(&alarm, 2u); }
  }
  again = workgroupUniformLoad(&alarm) == 2u;
  if (!again) { break; }
  {{ walk.a.each("scale_a[{number}] = powers(vec4i(shift({row}))).x;") }}
  scale_b = mat2x4f(powers(shifts(first)), powers(shifts(first + 1u)));
}
"""

DECLARATIONS = """
var<workgroup> tops: array<atomic<u32>, {{ lines }}>;  // of the rows, then of the columns
var<workgroup> alarm: atomic<u32>;

fn is_outside(top: vec4f) -> vec4<bool> { return (top > vec4f(0)) & ((top < vec4f(0x1p-12f)) | (top > vec4f(65504))); }

fn larger(top: mat2x4f, v: mat2x4f) -> mat2x4f { return mat2x4f(max(top[0], abs(v[0])), max(top[1], abs(v[1]))); }

fn largest(top: f32, v: mat2x4f) -> f32 {
  let m = max(abs(v[0]), abs(v[1]));
  return max(max(max(m.x, m.y), max(m.z, m.w)), top);
}

// The power of two that brings a row's or a column's largest value to between 2^14 and 2^15.
fn shift(line: u32) -> i32 { return min(141 - i32(atomicLoad(&tops[line]) >> 23u), 126); }

fn shifts(col: u32) -> vec4i {
  let line = {{ tile.m }}u + 4u * col;
  return vec4i(shift(line), shift(line + 1u), shift(line + 2u), shift(line + 3u));
}

fn powers(of_two: vec4i) -> vec4f { return bitcast<vec4f>((of_two + 127) << vec4u(23)); }

// The zero keeps the compiler from cancelling the rounding.
fn halves(v: vec2f) -> vec2u {
  let high = pack2x16float(v);
  return vec2u(high, pack2x16float((v - unpack2x16float(high ^ sizes.zero)) * 2048.0));
}

// The words of the high halves, and those of the low ones.
fn split(first: vec4f, second: vec4f) -> mat2x4f {
  let p = halves(first.xy);
  let q = halves(first.zw);
  let r = halves(second.xy);
  let s = halves(second.zw);
  return mat2x4f(bitcast<vec4f>(vec4u(p.x, q.x, r.x, s.x)), bitcast<vec4f>(vec4u(p.y, q.y, r.y, s.y)));
}

fn stash(at: u32, v: mat2x4f) {
  tile[at] = bitcast<vec4u>(v[0]);
  tile[at + {{ tile.plane_size }}u] = bitcast<vec4u>(v[1]);
}

// The low half of an infinity is NaN, so a sum of high halves that is not finite stands alone.
fn joined(high: vec4f, low: vec4f, again: bool, row: u32, col: u32) -> vec4f {
  let finite = (bitcast<vec4u>(high) & vec4u(0x7f800000u)) != vec4u(0x7f800000u);
  let sum = select(high, fma(low, vec4f(0x1p-11f), high), finite);
  if (!again) { return sum; }
  let back = -shift(row) - shifts(col);
  let part = bitcast<vec4f>(bitcast<vec4u>(sum * powers(back / 2)) ^ vec4u(sizes.zero));
  return part * powers(back - back / 2);
}
"""


@dataclass(frozen=True)
class Tile(on_units.Tile):
    """A stage holds the high halves of both operands, then the low ones. `c` sums high times high, and `d` the rest."""

    planes = "cd"

    def extra_bytes(self) -> int:
        return 4 * (self.m + self.n) + 16


def write(kernel: Kernel, target: Target, tile: Tile) -> list[Launch]:
    shader = Shader(target)
    (a, b), hooks = operands(kernel), Hooks(shader, kernel)
    hooks.load_eight("load_a", a, Edges(tile.m, tile.k, summed="col"))
    hooks.load_eight("load_b", b, Edges(tile.k, tile.n, summed="row"))
    hooks.store(a.batch_rank, Edges(tile.m, tile.n))
    layout = Layout.of(shader, kernel, tile, "mat2x4f", "stash({at}, {name});")
    reading = "joined({}, {}, again, {row}, c)"
    return chunks.finish(layout, "halves", TEMPLATE, DECLARATIONS, CHUNK, reading, lines=tile.m + tile.n)
