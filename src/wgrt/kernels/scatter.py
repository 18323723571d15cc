"""The two halves of a scatter: find each slot's first update, and combine its updates in their order.

The only atomic operation is a minimum of integers, whose result does not depend on the order of the threads.
"""

from __future__ import annotations

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.scatter import Accumulate, FirstPlace
from wgrt.kernels import registry, variants
from wgrt.kernels.elements import THREADS, ElementShader
from wgrt.kernels.fill import fill
from wgrt.kernels.hooks import writes_vectors
from wgrt.wgsl.shader import Launch, Target

TILE = 4096  # slots in workgroup memory

# With few targets, each workgroup reads them all and keeps those in its own tile of slots.
BY_TILES = """
var<workgroup> first: array<atomic<i32>, {{ tile }}>;
---
let start = group * {{ tile }}u;
let own = min({{ size(slots) }} - start, {{ tile }}u);
for (var slot = t; slot < own; slot += {{ threads }}u) { atomicStore(&first[slot], i32({{ size(count) }})); }
workgroupBarrier();
for (var k = t; k < {{ size(count) }}; k += {{ threads }}u) {
  let slot = u32(target_of(k)) - start;
  if (slot < own) { atomicMin(&first[slot], i32(k)); }
}
workgroupBarrier();
for (var slot = t; slot < own; slot += {{ threads }}u) { store(start + slot, atomicLoad(&first[slot])); }
"""

BY_TARGETS = """
let k = group * {{ threads }}u + t;
if (k < {{ size(count) }}) { first_min(u32(target_of(k)), i32(k)); }
"""

ACCUMULATE = """
let item = group * {{ threads }}u + t;
if (item >= {{ size(rows * cols) }}) { return; }
let row = item / {{ size(cols) }};
let col = item % {{ size(cols) }};
var total = data(row, col);
var k = u32(first(row));
// Many updates to one row are loaded eight at a time, so that their latencies overlap.
for (; k + 7u < {{ size(count) }} && u32(target_of(k + 7u)) == row; k += 8u) {
#for j in range(8)
  total = combine(total, update(u32(order(k + {{ j }}u)), col));
#endfor
}
for (; k < {{ size(count) }} && u32(target_of(k)) == row; k++) {
  total = combine(total, update(u32(order(k)), col));
}
store(row, col, total);
"""


@registry.template(FirstPlace)
def first_place(kernel: Kernel, target: Target) -> list[Launch]:
    targets, slots = kernel.root.args[0], kernel.root.size
    count = targets.size

    def by_tiles() -> list[Launch]:
        shader = ElementShader(target, kernel.inputs)
        shader.load("target_of", targets)
        shader.store("store", kernel.output)
        return [shader.launch("first place", BY_TILES, sym.ceildiv(slots, TILE), tile=TILE, slots=slots, count=count)]

    def by_targets() -> list[Launch]:
        mark = ElementShader(target, kernel.inputs)
        mark.load("target_of", targets)
        mark.atomic("first", kernel.output, ["Min"])
        return [
            fill(kernel.output, count, target),
            mark.launch("mark places", BY_TARGETS, sym.ceildiv(count, THREADS), count=count),
        ]

    return variants.first_that_holds([(TILE - count, by_tiles), (variants.OTHERWISE, by_targets)])


@registry.template(Accumulate)
def accumulate(kernel: Kernel, target: Target) -> list[Launch]:
    node, shader = kernel.root, ElementShader(target, kernel.inputs)
    assert isinstance(node, Accumulate)
    data, updates, order, targets, first = node.args
    lanes = 4 if node.shape[1] % 4 == 0 and writes_vectors(kernel) else 1
    rows, cols = node.shape[0], node.shape[1] // lanes
    shader.load("data", data, lanes)
    shader.load("update", updates, lanes)
    shader.load("order", order)
    shader.load("target_of", targets)
    shader.load("first", first)
    shader.store("store", kernel.output, lanes)
    shader.combine(node.op, node.dtype, lanes)
    groups = sym.ceildiv(rows * cols, THREADS)
    return [shader.launch("accumulate", ACCUMULATE, groups, rows=rows, cols=cols, count=order.size)]
