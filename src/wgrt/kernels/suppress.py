"""Greedy suppression of boxes. A workgroup takes one class, and its candidates one for each thread at a time.

Every thread tests its candidate against the boxes kept so far and against the candidates before it. What is left to do
in order is a walk over bit masks.
"""

from __future__ import annotations

from wgrt.ir.kernel import Kernel
from wgrt.ir.suppress import Suppress
from wgrt.kernels import registry
from wgrt.kernels.elements import ElementShader
from wgrt.wgsl.shader import Launch, Target

SUPPRESS = """
#set words = threads // 32
var<workgroup> boxes: array<vec4f, {{ threads }}>;
var<workgroup> rivals: array<array<u32, {{ threads }}>, {{ words }}>;  // the earlier candidates that each one overlaps
var<workgroup> places: array<u32, {{ threads }}>;  // where each candidate is kept, or DROPPED
var<workgroup> agreed: u32;
const DROPPED = 0xffffffffu;

fn overlap(a: vec4f, b: vec4f, most: f32) -> bool {
  let sides = min(a.zw, b.zw) - max(a.xy, b.xy);
  if (!all(sides > vec2f())) { return false; }
  let both = sides.x * sides.y;
  let either = (a.z - a.x) * (a.w - a.y) + (b.z - b.x) * (b.w - b.y) - both;
  // Division may be inexact. The remainder shows a quotient that should have rounded to the threshold.
  return both / either > most && fma(-most, either, both) > most * either * 0x1p-24f;
}
---
let batch = group / {{ size(classes) }};
let kind = group % {{ size(classes) }};
let limit = {{ size(limit) }};
let most = threshold();
if (t == 0u) { agreed = min(u32(count_of(batch, kind)), {{ size(length) }}); }
let count = workgroupUniformLoad(&agreed);
var held = 0u;
for (var start = 0u; start < count && held < limit; start += {{ threads }}u) {
  let number = order(batch, kind, min(start + t, count - 1u));
  let own = box(batch, u32(number), 0u);
  var alive = true;
  for (var first = 0u; first < held; first += {{ threads }}u) {
    boxes[t] = box(batch, u32(kept(group * limit + min(first + t, held - 1u))), 0u);
    workgroupBarrier();
    for (var k = 0u; k < min(held - first, {{ threads }}u) && alive; k++) { alive = !overlap(own, boxes[k], most); }
    workgroupBarrier();
  }
  boxes[t] = own;
  workgroupBarrier();
  for (var word = 0u; word < {{ words }}u; word++) {
    var mask = 0u;
    for (var k = word * 32u; k < min(t, word * 32u + 32u) && alive; k++) {
      mask |= u32(overlap(own, boxes[k], most)) << (k % 32u);
    }
    rivals[word][t] = mask;
  }
  places[t] = select(DROPPED, 0u, alive && start + t < count);
  workgroupBarrier();
  if (t == 0u) {
    var total = held;
#for word in range(words)
    var chosen{{ word }} = 0u;
    for (var k = {{ 32 * word }}u; k < min(count - start, {{ 32 * word + 32 }}u); k++) {
      let beaten = 0u{% for j in range(word + 1) %} | (rivals[{{ j }}][k] & chosen{{ j }}){% endfor %};
      let keep = places[k] != DROPPED && beaten == 0u && total < limit;
      places[k] = select(DROPPED, total, keep);
      chosen{{ word }} |= u32(keep) << (k % 32u);
      total += u32(keep);
    }
#endfor
    agreed = total;
  }
  held = workgroupUniformLoad(&agreed);
  if (places[t] != DROPPED) { kept_store(group * limit + places[t], number); }
  storageBarrier();
}
for (var k = held + t; k < limit; k += {{ threads }}u) { kept_store(group * limit + k, -1); }
"""


@registry.template(Suppress)
def launches(kernel: Kernel, target: Target) -> list[Launch]:
    boxes, order, counts, threshold, _ = kernel.root.args
    batches, classes, limit = kernel.root.shape
    shader = ElementShader(target, kernel.inputs)
    shader.load("box", boxes, lanes=4)
    shader.load("order", order)
    shader.load("count_of", counts)
    shader.load("threshold", threshold)
    shader.atomic("kept", kernel.output)
    return [shader.launch("suppress", SUPPRESS, batches * classes, classes=classes, limit=limit, length=order.shape[2])]
