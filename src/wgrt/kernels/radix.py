"""A stable radix sort of long rows, eight bits a pass from the lowest.

An item is a key, or one word of a key and the key's place. A row is cut into parts, one for each workgroup. A pass
counts each part's digits, scans the counts, and moves the items. A 64-bit key is sorted by its low word and then by
its high one.
"""

from __future__ import annotations

from typing import Any

from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.scan import Scan
from wgrt.ir.sort import ArgSort, Sort
from wgrt.kernels import scan
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.sort_keys import U64, define_key, key_bits, key_type
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Target

DIGITS = THREADS  # so that each thread keeps the books of one digit
MAX_PARTS = 1024
MIN_LENGTH = 1024  # of a row that is sorted this way
TILE_BYTES = 16384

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
for (var i = begin + t; i < end; i += {{ 8 * threads }}u) {
#for k in range(0, 8 * threads, threads)
  let item{{ k }} = item_at(row, min(i + {{ k }}u, end - 1u));
#endfor
#for k in range(0, 8 * threads, threads)
  if (i + {{ k }}u < end) { atomicAdd(&counts[digit_of(item{{ k }})], 1u); }
#endfor
}
workgroupBarrier();
store(row, t * {{ size(parts) }} + part, 0u, atomicLoad(&counts[t]));
"""
)

# A tile is put in order in workgroup memory, so that items with one digit leave it side by side.
MOVE = (
    """
var<workgroup> holders: array<array<atomic<u32>, {{ threads }}>, {{ threads // 32 }}>;
var<workgroup> before: array<u32, {{ threads }}>;  // for each digit
var<workgroup> tile: array<{{ item }}, {{ rounds * threads }}>;

// Each thread sets its bit in a mask of those that hold its digit. The bits below its own are its rank among them.
// `seen` counts the tile's items so far whose digit is `t`.
fn rank(t: u32, digit: u32, present: bool, seen: ptr<function, u32>) -> u32 {
  let bit = 1u << (t % 32u);
  before[t] = *seen;
  if (present) { atomicOr(&holders[t / 32u][digit], bit); }
  workgroupBarrier();
  var earlier = before[digit] + countOneBits(atomicLoad(&holders[t / 32u][digit]) & (bit - 1u));
#for word in range(threads // 32)
  if ({{ word }}u < t / 32u) { earlier += countOneBits(atomicLoad(&holders[{{ word }}][digit])); }
  *seen += countOneBits(atomicLoad(&holders[{{ word }}][t]));
#endfor
  workgroupBarrier();
  atomicAnd(&holders[t / 32u][digit], ~bit);
  return earlier;
}

fn sum_before(t: u32, own: u32) -> u32 {
  var sum = own;
  for (var span = 1u; span < {{ threads }}u; span *= 4u) {
    before[t] = sum;
    workgroupBarrier();
#for k in (1, 2, 3)
    if (t >= {{ k }}u * span) { sum += before[t - {{ k }}u * span]; }
#endfor
    workgroupBarrier();
  }
  return sum - own;
}
---"""
    + _PART
    + """let own = t * {{ size(parts) }} + part;
var goes = select(running(row, max(own, 1u) - 1u, 0u), 0u, own == 0u);  // where the next item with the digit `t` does
for (var word = 0u; word < {{ threads // 32 }}u; word++) { atomicStore(&holders[word][t], 0u); }
for (var start = begin; start < end; start += {{ rounds * threads }}u) {
#for k in range(0, rounds * threads, threads)
  let item{{ k }} = item_at(row, min(start + t + {{ k }}u, end - 1u));
#endfor
  var seen = 0u;
  workgroupBarrier();
#for k in range(0, rounds * threads, threads)
  let rank{{ k }} = rank(t, digit_of(item{{ k }}), start + t + {{ k }}u < end, &seen);
#endfor
  let first = sum_before(t, seen);
  before[t] = first;
  workgroupBarrier();
#for k in range(0, rounds * threads, threads)
  if (start + t + {{ k }}u < end) { tile[before[digit_of(item{{ k }})] + rank{{ k }}] = item{{ k }}; }
#endfor
  workgroupBarrier();
  before[t] = goes - first;
  goes += seen;
  workgroupBarrier();
  for (var i = t; i < min({{ rounds * threads }}u, end - start); i += {{ threads }}u) {
    let item = tile[i];
    let to = before[digit_of(item)] + i;
    if (to < {{ size(kept) }}) { store(row, to, {{ stored }}); }
  }
}
"""
)


def launches(kernel: Kernel, node: ArgSort, target: Target) -> list[Launch]:
    rows, length = node.args[0].shape
    keys_wanted = isinstance(node, Sort)
    item = node.dtype if keys_wanted else U64
    room = (target.caps.workgroup_bytes - 4 * DIGITS * (THREADS // 32 + 1)) // (THREADS * item.itemsize)
    rounds = min(room, TILE_BYTES // (THREADS * item.itemsize))
    piece = sym.maximum(sym.ceildiv(length, MAX_PARTS * rounds * THREADS), 1) * rounds * THREADS
    parts = sym.maximum(sym.ceildiv(length, piece), 1)
    items, spare = (scratch("items", (rows, length), item) for _ in range(2))
    # The same as `rows` whenever these launches run. Many short rows must not ask for counts that no buffer holds.
    long_rows = rows if isinstance(length, int) else sym.clamp(rows * length // MIN_LENGTH, 1, rows)
    counts = scratch("counts", (long_rows, DIGITS * parts, 1), dtypes.U32)
    running = Scan(counts.shape, dtypes.U32, (counts,), "add")
    scanning, stored = scan.launches(group(running, {counts}), target), {*kernel.inputs, items, spare, counts, running}
    holes: dict[str, Any] = {"length": length, "piece": piece, "parts": parts, "rounds": rounds}

    def shader(result: Node, shift: int) -> ElementShader:
        made = ElementShader(target, stored)
        made.store("store", result)
        _define_items(made, node, items, shift)
        return made

    result: list[Launch] = []
    shifts = range(0, key_bits(node), 8)
    for shift in shifts:
        last = shift == shifts[-1]
        moved = kernel.output if last else spare
        mover = shader(moved, shift)
        mover.load("running", running)
        what = "i32(item.y)" if last and not keys_wanted else "item"
        result += [
            shader(counts, shift).launch("radix count", COUNT, rows * parts, **holes),
            *scanning,
            mover.launch(
                "radix move", MOVE, rows * parts, item=types.name(item), stored=what, kept=moved.shape[1], **holes
            ),
        ]
        items, spare = spare, items
    return result


def _define_items(shader: ElementShader, node: ArgSort, items: Node, shift: int) -> None:
    """Define `item_at(row, i)` and `digit_of(item)`. The first pass over each word of the keys makes the items."""
    kind, keys_wanted = types.name(items.dtype), isinstance(node, Sort)
    if shift:
        shader.load("moved", items)
    if keys_wanted or shift % 32 == 0:
        define_key(shader, node, with_load=shift % 32 == 0)
    if shift % 32:
        body = "return moved(row, i);"
    elif keys_wanted:
        body = "return load(row, i);"
    else:
        word = "" if key_type(node) != U64 else ".y" if shift else ".x"
        body = f"let place = {'moved(row, i).y' if shift else 'i'};\nreturn vec2u(key_at(row, place){word}, place);"
    shader.define(f"item_at(row: u32, i: u32) -> {kind}", body)
    key = "key_of(item)" if keys_wanted else "item.x"
    shader.define(f"digit_of(item: {kind}) -> u32", f"return ({key} >> {shift % 32}u) & 255u;")
