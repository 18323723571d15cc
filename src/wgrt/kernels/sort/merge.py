"""Merging, and a stable merge sort for orders that are known only by their comparisons.

Each thread finds, by bisection, the place that belongs at one position of the result. So no two writes collide and no
place is out of range, even if the order contradicts itself.
"""

from __future__ import annotations

from dataclasses import replace

from wgrt.ir import dtypes, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.sort import ArgSort, MergeOrder
from wgrt.ir.symbolic import Dim
from wgrt.kernels import registry
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.sort.keys import define_key, key_type
from wgrt.wgsl import operations, types
from wgrt.wgsl.shader import Launch, Target

MERGE = """
let item = group * {{ threads }}u + t;
if (item >= {{ size(rows * length) }}) { return; }
let row = item / {{ size(length) }};
let i = item % {{ size(length) }};
#if whole
let begin = 0u;
let middle = min(begin + {{ size(run) }}, {{ size(length) }});
let end = {{ size(length) }};
#else
let begin = i & ~{{ size(2 * run - 1) }};
let middle = min(begin + {{ size(run) }}, {{ size(length) }});
let end = min(middle + {{ size(run) }}, {{ size(length) }});
#endif
// The first run gives the result's items before this one up to `left`, and the second gives the rest.
var left = max(begin + (end - middle), i) - (end - middle);
var high = min(i, middle);
while (left < high) {
  let probe = (left + high) / 2u;
  let other = place_at(row, middle + (i - probe) - 1u);
  if (precedes(key_at(row, other), key_at(row, place_at(row, probe)))) { high = probe; } else { left = probe + 1u; }
}
let right = middle + (i - left);
let first = place_at(row, min(left, middle - 1u));
let second = place_at(row, min(right, end - 1u));
let takes_second = left >= middle || (right < end && precedes(key_at(row, second), key_at(row, first)));
store(row, i, i32(select(first, second, takes_second)));
"""


@registry.template(MergeOrder)
def launches(kernel: Kernel, target: Target) -> list[Launch]:
    node = kernel.root
    assert isinstance(node, MergeOrder)
    rows, length = node.shape

    def write(run: Dim, places: Node | None, result: Node) -> Launch:
        shader = ElementShader(target, {*kernel.inputs, *([places] if places else [])})
        _define_order(shader, node)
        shader.store("store", result)
        if places:
            shader.load("merged", places)
        shader.define("place_at(row: u32, i: u32) -> u32", "return u32(merged(row, i));" if places else "return i;")
        groups, whole = sym.ceildiv(rows * length, THREADS), node.split is not None
        return shader.launch("merge", MERGE, groups, rows=rows, length=length, run=run, whole=whole)

    if node.split is not None:
        return [write(node.split, None, kernel.output)]
    # Passes run in pairs, so that the last one writes the result whatever the length is.
    spare, result = scratch("places", node.shape, dtypes.I32), []
    for run in (4**k for k in range(15)):
        when = length - run - 1 if run > 1 else 0
        if not sym.proves(sym.negate(when)):
            pair = write(run, kernel.output if run > 1 else None, spare), write(2 * run, spare, kernel.output)
            result += [replace(launch, when=when) for launch in pair]
    return result


def _define_order(shader: ElementShader, node: MergeOrder) -> None:
    """Define `key_at(row, place)` and `precedes(a, b)`."""
    if node.code:
        shader.functions.append(node.code.text)
        shader.load_coded("key_at", node.args[0], node.code)
        return
    key = key_type(node)
    define_key(shader, ArgSort(node.shape, node.dtype, (views.reshape(node.args[0], node.shape),), False, None))
    less = operations.apply("less", ["a", "b"], key, dtypes.BOOL)
    shader.define(f"precedes(a: {types.name(key)}, b: {types.name(key)}) -> bool", f"return {less};")
