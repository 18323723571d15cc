"""Attention for a single query, as in text generation. It is bound by reading the keys and values.

A workgroup takes one head through its keys, a few threads to each key so that loads coalesce. A long context is split
among several workgroups, and a second dispatch merges their running softmaxes.
"""

from __future__ import annotations

from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels import map, variants
from wgrt.kernels.attention import softmax
from wgrt.kernels.attention.appending import AppendingShader
from wgrt.kernels.hooks import Edges, Hooks, render
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = map.THREADS  # whose workgroups may share the dispatch
KEYS = 128  # in one step
TEAM = 8  # threads that share a key
SPAN = 256  # keys of one workgroup, when they are split
LONG = 384  # keys, above which they are split
MANY_HEADS = 512  # which fill a GPU without a split

TEMPLATE = """
let batch = group / {{ parts }};
let first = group % {{ parts }} * {{ span }};
let last = min(first + {{ span }}, {{ length }});
let member = t % {{ team }}u;
let col = t % {{ cols }}u;
let slice = t / {{ cols }}u;
#for d in range(depth // 4 // team)
let q{{ d }} = load_q(batch, 0u, member + {{ d * team }}u);
#endfor
{{ prologue }}
var top = -0x1.fffffep+127f;
var total = 0.0;
var sum = vec4f();
for (var key0 = first; key0 < last; key0 += {{ keys }}u) {
  #for i in range(0, keys, slices)
  let v{{ i }} = load_v(batch, key0 + slice + {{ i }}u, col);
  #endfor
  #for i in range(0, keys, threads // team)
  {
    let key = t / {{ team }}u + {{ i }}u;
    var product = 0.0;
    #for d in range(depth // 4 // team)
    product += dot(q{{ d }}, load_k(batch, key0 + key, member + {{ d * team }}u));
    #endfor
    products[key * {{ team + 1 }}u + member] = product;
  }
  #endfor
  workgroupBarrier();
  if (t < {{ keys }}u) {
    var product = 0.0;
    #for m in range(team)
    product += products[t * {{ team + 1 }}u + {{ m }}u];
    #endfor
    scores[t] = select({{ minus_infinity }}, score(batch, 0u, key0 + t, product), key0 + t < last);
  }
  workgroupBarrier();
  let before = top;
  for (var key = 0u; key < {{ keys }}u; key += 4u) {
    top = max(top, max(max(scores[key], scores[key + 1u]), max(scores[key + 2u], scores[key + 3u])));
  }
  total *= exp(before - top);
  sum *= exp(before - top);
  #for i in range(0, keys, slices)
  let p{{ i }} = exp(scores[slice + {{ i }}u] - top);
  total += p{{ i }};
  sum += p{{ i }} * v{{ i }};
  #endfor
}
sums[t] = sum;
products[t] = total;
workgroupBarrier();
if (t < {{ cols }}u) {
  for (var other = t + {{ cols }}u; other < {{ threads }}u; other += {{ cols }}u) {
    sum += sums[other];
    total += products[other];
  }
  {{ ending }}
}
"""

MEMORY = f"""
var<workgroup> products: array<f32, {KEYS * (TEAM + 1)}>;
var<workgroup> scores: array<f32, {KEYS}>;
var<workgroup> sums: array<vec4f, {THREADS}>;
"""

MERGE = """
let batch = group;
var top = -0x1.fffffep+127f;
var total = 0.0;
var sum = vec4f();
for (var part = batch * {{ parts }}; part < (batch + 1u) * {{ parts }}; part++) {
  let state = {{ state }};
  let before = top;
  top = max(top, state.x);
  total = total * exp(before - top) + state.y * exp(state.x - top);
  sum = sum * exp(before - top) + {{ partial }} * exp(state.x - top);
}
{{ ending }}
"""


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    values = kernel.anchors[0].args[2]
    long = sym.all_of(values.shape[-2] - LONG - 1, MANY_HEADS - sym.product(values.shape[:-2]))
    return variants.first_that_holds(
        [
            (long, lambda: _write(kernel, target, split=True)),
            (variants.OTHERWISE, lambda: _write(kernel, target, False)),
        ]
    )


def _write(whole: Kernel, target: Target, split: bool) -> list[Launch]:
    shader = AppendingShader(whole, target)
    kernel, prologue = shader.attention, shader.prologue()
    (node,) = kernel.anchors
    q, k, v, scores = softmax.operands(kernel)
    depth, cols = sym.round_up(q.cols, 4 * TEAM), max(4, 1 << (sym.estimate(v.cols) - 1).bit_length() >> 2)
    assert isinstance(depth, int)
    parts = sym.ceildiv(v.rows, SPAN) if split else 1
    # For each part: its vectors of weighted values, then one with its greatest score and the sum of its weights.
    partials = graph.Input((v.batches * parts, cols + 1, 4), dtypes.F32, (), "partials")

    def ending(shader: Shader) -> str:
        hooks = Hooks(shader, kernel)
        hooks.store(v.batch_rank, Edges(1, 4 * cols))
        softmax.define_mean(hooks)
        return "store(batch, 0u, t, finish(batch, 0u, t, mean(sum, total)));"

    hooks = Hooks(shader, kernel)
    hooks.load("load_q", q, Edges(1, depth, summed="col"))
    hooks.load("load_k", k, Edges(KEYS, depth, summed="col"))
    hooks.load("load_v", v, Edges(KEYS, 4 * cols))
    hooks.elementwise("score", scores, Edges(1, KEYS), given=node.args[1])
    if split:
        put, at = shader.buffer(partials, writable=True).write, f"group * {cols + 1}u"
        last = (
            f"{put(f'{at} + t', 'sum', 4)}\nif (t == 0u) {{ {put(f'{at} + {cols}u', 'vec4f(top, total, 0, 0)', 4)} }}"
        )
    body = render(
        TEMPLATE,
        prologue=prologue,
        threads=THREADS,
        keys=KEYS,
        team=TEAM,
        depth=depth,
        cols=cols,
        slices=THREADS // cols,
        parts=shader.size(parts),
        span=shader.size(SPAN if split else v.rows),
        length=shader.size(v.rows),
        minus_infinity=types.literal(float("-inf"), dtypes.F32),
        ending=last if split else ending(shader),
    )
    result = [shader.with_writers("attention decode", body, v.batches * parts, MEMORY)]
    if split:
        merger = Shader(target)
        get, at = merger.buffer(partials).read, f"part * {cols + 1}u"
        holes = {"state": get(f"{at} + {cols}u", 4), "partial": get(f"{at} + t", 4), "ending": ending(merger)}
        body = render(MERGE, parts=merger.size(parts), **holes)
        result.append(merger.finish("attention merge", body, threads=cols, groups=v.batches))
    return result
