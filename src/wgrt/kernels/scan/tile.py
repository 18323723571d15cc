"""What the templates of scans share: the operation, and the scan of one tile in workgroup memory."""

from __future__ import annotations

from wgrt.ir import build
from wgrt.ir.graph import Node
from wgrt.ir.scan import CodedScan, Scan
from wgrt.kernels.elements import ElementShader
from wgrt.wgsl import types

# The tile holds `width` lines side by side, and each thread takes `run` steps along one of them.
TILE = """
var<workgroup> tile: array<{{ type }}, {{ threads * run }}>;
var<workgroup> sums: array<{{ type }}, {{ 2 * threads }}>;

// The total of this thread's steps.
fn sum_steps(t: u32) -> {{ type }} {
  let first = t / {{ width }}u * {{ run * width }}u + t % {{ width }}u;
  workgroupBarrier();
  var own = tile[first];
  for (var k = 1u; k < {{ run }}u; k++) { own = combine(own, tile[first + k * {{ width }}u]); }
  return own;
}

// Scans one value from each thread. Gives the place in `sums` where the results start.
fn scan_threads(t: u32, value: {{ type }}) -> u32 {
  // Each round reads one half of `sums` and writes the other.
  var half = 0u;
  var own = value;
  sums[t] = own;
  for (var span = {{ width }}u; span < {{ threads }}u; span *= 4u) {
    workgroupBarrier();
#for k in (1, 2, 3)
    if (t >= {{ k }}u * span) { own = combine(sums[half + t - {{ k }}u * span], own); }
#endfor
    half ^= {{ threads }}u;
    sums[half + t] = own;
  }
  workgroupBarrier();
  return half;
}

// Scans this thread's steps in place, starting from the total of what is before them.
fn scan_steps(t: u32, before: {{ type }}) {
  let first = t / {{ width }}u * {{ run * width }}u + t % {{ width }}u;
  var running = before;
  for (var k = 0u; k < {{ run }}u; k++) {
    running = combine(running, tile[first + k * {{ width }}u]);
    tile[first + k * {{ width }}u] = running;
  }
}
"""


def operation(shader: ElementShader, node: Node) -> dict[str, str]:
    """Define `combine(a, b)`. Gives the holes `type` and `identity`."""
    if isinstance(node, CodedScan):
        shader.functions.append(node.code.text)
        return {"type": node.code.type, "identity": "neutral()"}
    op = node.op if isinstance(node, Scan) else "add"
    shader.combine(op, node.dtype)
    return {"type": types.name(node.dtype), "identity": types.literal(build.identity(op, node.dtype), node.dtype)}
