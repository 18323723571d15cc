"""A stable radix sort of long rows, eight bits a pass from the lowest.

An item is one word of a key and the key's place. A row is cut into parts, one for each workgroup. A pass counts each
part's digits, scans the counts, and moves the items. A 64-bit key is sorted by its low word and then by its high one.
"""

from __future__ import annotations

from typing import Any

from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.scan import Scan
from wgrt.ir.sort import ArgSort
from wgrt.kernels import scan
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.sort_keys import U64, define_key, key_bits, key_type
from wgrt.wgsl.shader import Launch, Target

DIGITS = THREADS  # so that each thread keeps the books of one digit
MAX_PARTS = 1024
MIN_PIECE = 1024  # items in a part

MAKE_ITEMS = """
let item = group * {{ threads }}u + t;
if (item >= {{ size(rows * length) }}) { return; }
let row = item / {{ size(length) }};
let i = item % {{ size(length) }};
let place = {{ "item_at(row, i).y" if word == ".y" else "i" }};
store(row, i, vec2u(key_at(row, place){{ word }}, place));
"""

_PART = """
let row = group / {{ size(parts) }};
let part = group % {{ size(parts) }};
let begin = part * {{ size(piece) }};
let end = min(begin + {{ size(piece) }}, {{ size(length) }});
"""

COUNT = (
    """
var<workgroup> counts: array<atomic<u32>, {{ threads }}>;
---"""
    + _PART
    + """atomicStore(&counts[t], 0u);
workgroupBarrier();
for (var i = begin + t; i < end; i += {{ threads }}u) {
  atomicAdd(&counts[extractBits(item_at(row, i).x, {{ shift }}u, 8u)], 1u);
}
workgroupBarrier();
store(row, t * {{ size(parts) }} + part, 0u, atomicLoad(&counts[t]));
"""
)

# Each thread sets its bit in a mask of those that hold its digit. The bits below its own are its rank among them.
MOVE = (
    """
var<workgroup> holders: array<array<atomic<u32>, {{ threads }}>, {{ threads // 32 }}>;
var<workgroup> next: array<u32, {{ threads }}>;  // where the next item with each digit goes
---"""
    + _PART
    + """let own = t * {{ size(parts) }} + part;
var goes = select(running(row, max(own, 1u) - 1u, 0u), 0u, own == 0u);
var coming = item_at(row, min(begin + t, end - 1u));
for (var start = begin; start < end; start += {{ threads }}u) {
  let item = coming;
  coming = item_at(row, min(start + {{ threads }}u + t, end - 1u));
  let digit = extractBits(item.x, {{ shift }}u, 8u);
  let bit = 1u << (t % 32u);
  next[t] = goes;
  for (var word = 0u; word < {{ threads // 32 }}u; word++) { atomicStore(&holders[word][t], 0u); }
  workgroupBarrier();
  if (start + t < end) { atomicOr(&holders[t / 32u][digit], bit); }
  workgroupBarrier();
  var to = next[digit] + countOneBits(atomicLoad(&holders[t / 32u][digit]) & (bit - 1u));
  for (var word = 0u; word < {{ threads // 32 }}u; word++) {
    if (word < t / 32u) { to += countOneBits(atomicLoad(&holders[word][digit])); }
    goes += countOneBits(atomicLoad(&holders[word][t]));
  }
  if (start + t < end && to < {{ size(kept) }}) { store(row, to, {{ "i32(item.y)" if last else "item" }}); }
  workgroupBarrier();
}
"""
)


def launches(kernel: Kernel, node: ArgSort, target: Target) -> list[Launch]:
    rows, length = node.args[0].shape
    piece = sym.maximum(sym.ceildiv(length, MAX_PARTS * THREADS) * THREADS, MIN_PIECE)
    parts = sym.maximum(sym.ceildiv(length, piece), 1)
    items, spare = (scratch("items", (rows, length), U64) for _ in range(2))
    # The same as `rows` whenever these launches run. Many short rows must not ask for counts that no buffer holds.
    long_rows = rows if isinstance(length, int) else sym.clamp(rows * length // MIN_PIECE, 1, rows)
    counts = scratch("counts", (long_rows, DIGITS * parts, 1), dtypes.U32)
    running = Scan(counts.shape, dtypes.U32, (counts,), "add")
    scanning, stored = scan.launches(group(running, {counts}), target), {*kernel.inputs, items, spare, counts, running}
    holes: dict[str, Any] = {"rows": rows, "length": length, "piece": piece, "parts": parts}

    def shader(result: Node, **loads: Node) -> ElementShader:
        made = ElementShader(target, stored)
        made.store("store", result)
        for name, tensor in loads.items():
            made.load(name, tensor)
        return made

    result: list[Launch] = []
    shifts = range(0, key_bits(node), 8)
    for shift in shifts:
        if shift % 32 == 0:
            maker = shader(spare, item_at=items) if shift else shader(spare)
            define_key(maker, node)
            word = (".y" if shift else ".x") if key_type(node) == U64 else ""
            groups = sym.ceildiv(rows * length, THREADS)
            result.append(maker.launch("radix items", MAKE_ITEMS, groups, word=word, **holes))
            items, spare = spare, items
        last = shift == shifts[-1]
        moved = kernel.output if last else spare
        counter, mover = shader(counts, item_at=items), shader(moved, item_at=items, running=running)
        result += [
            counter.launch("radix count", COUNT, rows * parts, shift=shift % 32, **holes),
            *scanning,
            mover.launch("radix move", MOVE, rows * parts, shift=shift % 32, last=last, kept=moved.shape[1], **holes),
        ]
        items, spare = spare, items
    return result
