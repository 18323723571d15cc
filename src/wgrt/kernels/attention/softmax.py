"""What the templates of attention share: its operands, and the functions around its softmax."""

from __future__ import annotations

from wgrt.ir import dtypes, graph
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Matrices, render
from wgrt.wgsl import types

SOFTMAX = """
fn largest(v: vec4f) -> f32 { return max(max(v.x, v.y), max(v.z, v.w)); }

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

// How many keys a tile of queries must go through. A last key of -1 wraps around, and so asks for all.
fn reach(batch: u32, row0: u32) -> u32 {
  #if masked
  var last = 0u;
  for (var row = 0u; row < {{ queries }}u; row++) { last = max(last, u32(last_key(batch, row0 + row, 0u))); }
  return min(last, {{ length }} - 1u) + 1u;
  #else
  return {{ length }};
  #endif
}
"""

MEAN = """
// A query may have no key to attend to.
fn mean(sum: vec4f, total: f32) -> vec4f {
  return select(sum / total, vec4f({{ undefined }}), is_nan(total) || total == 0.0);
}
"""


def operands(kernel: Kernel) -> tuple[Matrices, Matrices, Matrices, Matrices]:
    """The queries, the keys, the values and the scores, with one row for each query or key."""
    scores, product, values = kernel.anchors[0].args[:3]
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


def is_float16(kernel: Kernel) -> bool:
    """Whether the queries, the keys and the values all are."""
    product, values = kernel.anchors[0].args[1:3]
    return all(node.dtype == dtypes.F16 for node in (*product.args, values))


def define_mean(hooks: Hooks) -> None:
    (attention,) = hooks.kernel.anchors
    assert isinstance(attention, graph.Attention)
    undefined = types.literal(0 if attention.nan_to_zero else float("nan"), attention.dtype)
    hooks.shader.functions.append(render(MEAN, undefined=undefined))


def define_softmax(hooks: Hooks, queries: int, keys: int) -> None:
    """Define the functions of `SOFTMAX` and `MEAN`, for tiles of this many queries and keys."""
    (attention,), scores = hooks.kernel.anchors, operands(hooks.kernel)[3]
    hooks.elementwise("score", scores, Edges(queries, keys), given=attention.args[1])
    for last_keys in attention.args[3:]:
        hooks.load("last_key", Matrices(last_keys, scores.batch_rank), Edges(queries, 1), lanes=1)
    text = render(
        SOFTMAX,
        queries=queries,
        masked=len(attention.args) > 3,
        length=hooks.shader.size(scores.cols),
        ragged=scores.cols % keys != 0,
        minus_infinity=types.literal(float("-inf"), attention.dtype),
    )
    hooks.shader.functions.append(text)
    define_mean(hooks)
