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
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.scan import lines
from wgrt.kernels.sort.keys import define_key, key_bits, key_type
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Target

DIGITS = THREADS  # so that each thread keeps the books of one digit
MAX_PARTS = 2560
MIN_LENGTH = 1024  # of a row that is sorted this way
RUNS = {4: 11, 8: 7}  # items in a thread, by their bytes. Longer runs leave room for fewer workgroups.
BOOKS_BYTES = 41 * THREADS  # of workgroup memory beside the tile

PART = """
#macro find_part()
let row = group / {{ size(parts) }};
let part = group % {{ size(parts) }};
let begin = part * {{ size(piece) }};
let end = min(begin + {{ size(piece) }}, {{ size(length) }});
#endmacro
"""

COUNT = """
var<workgroup> counts: array<atomic<u32>, {{ threads }}>;
---
{{ find_part() }}
atomicStore(&counts[t], 0u);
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

# A tile is put in order in workgroup memory, so that items with one digit leave it side by side. That takes two stable
# splits, each by half of the digit. A thread holds a run of neighbouring items, and counts them in a column of its own.
MOVE = """
var<workgroup> tile: array<{{ item }}, {{ run * threads }}>;
// Row h has the threads' counts of the half h in its low 16 bits, and of h + 8 in its high ones.
var<workgroup> counts: array<u32, {{ 8 * threads + threads // 4 }}>;
var<workgroup> sums: array<u32, {{ 2 * threads }}>;

fn padded(i: u32) -> u32 { return i + i / 32u; }  // against bank conflicts

// Replaces each count by the sum of those before it, the low ones coming before the high ones.
fn scan_counts(t: u32) {
  workgroupBarrier();
#for k in range(8)
  let count{{ k }} = counts[padded(8u * t) + {{ k }}u];
#endfor
  let own = count0 + count1 + count2 + count3 + count4 + count5 + count6 + count7;
  var sum = own;
  sums[t] = sum;
#for span in (1, 4, 16, 64)
  workgroupBarrier();
#for k in (span, 2 * span, 3 * span)
  if (t >= {{ k }}u) { sum += sums[{{ threads * (span in (4, 64)) }}u + t - {{ k }}u]; }
#endfor
  sums[{{ threads * (span in (1, 16)) }}u + t] = sum;
#endfor
  workgroupBarrier();
  sum += (sums[{{ threads - 1 }}] << 16u) - own;
#for k in range(8)
  counts[padded(8u * t) + {{ k }}u] = sum;
  sum += count{{ k }};
#endfor
  workgroupBarrier();
}

// What lies past the first `held` items of the tile stays there.
fn split(t: u32, shift: u32, held: u32) {
#for h in range(8)
  counts[padded({{ h * threads }}u + t)] = 0u;
#endfor
  let own = i32(held) - i32(t * {{ run }}u);
#for k in range(run)
  let item{{ k }} = tile[t * {{ run }}u + {{ k }}u];
#endfor
#for k in range(run)
  let half{{ k }} = select(15u, digit_of(item{{ k }}) >> shift, {{ k }} < own);
  let at{{ k }} = (half{{ k }} & 7u) * {{ threads + threads // 32 }}u + padded(t);
  let rank{{ k }} = counts[at{{ k }}];
  counts[at{{ k }}] = rank{{ k }} + select(1u, 0x10000u, (half{{ k }} & 8u) != 0u);
#endfor
  scan_counts(t);
#for k in range(run)
  let both{{ k }} = counts[at{{ k }}] + rank{{ k }};
  tile[select(both{{ k }} & 0xffffu, both{{ k }} >> 16u, (half{{ k }} & 8u) != 0u)] = item{{ k }};
#endfor
  workgroupBarrier();
}

// How many items of the sorted tile have a smaller digit.
fn count_below(digit: u32, held: u32) -> u32 {
  var below = 0u;
  for (var step = 1u << firstLeadingBit({{ run * threads }}u); step > 0u; step /= 2u) {
    let probe = min(below + step, held);
    below = select(below, probe, digit_of(tile[probe - 1u]) < digit);
  }
  return below;
}
---
{{ find_part() }}
let own = t * {{ size(parts) }} + part;
var goes = select(running(row, max(own, 1u) - 1u, 0u), 0u, own == 0u);  // where the next item with the digit `t` does
for (var start = begin; start < end; start += {{ run * threads }}u) {
  let held = min({{ run * threads }}u, end - start);
#for k in range(0, run * threads, threads)
  tile[t + {{ k }}u] = item_at(row, min(start + t + {{ k }}u, end - 1u));
#endfor
  workgroupBarrier();
  for (var shift = 0u; shift < 8u; shift += 4u) { split(t, shift, held); }
  let first = count_below(t, held);
  sums[t] = goes - first;
  sums[{{ threads }}u + t] = first;
  workgroupBarrier();
  goes += select(sums[{{ threads }}u + (t + 1u) % {{ threads }}u], held, t == {{ threads - 1 }}u) - first;
#for k in range(0, run * threads, threads)
  {
    let item = tile[t + {{ k }}u];
    let to = sums[digit_of(item)] + t + {{ k }}u;
    if (t + {{ k }}u < held && to < {{ size(kept) }}) { store(row, to, {{ stored }}); }
  }
#endfor
}
"""


def launches(kernel: Kernel, node: ArgSort, target: Target) -> list[Launch]:
    rows, length = node.args[0].shape
    keys_wanted = isinstance(node, Sort)
    item = node.dtype if keys_wanted else dtypes.U64
    room = (target.caps.workgroup_bytes - BOOKS_BYTES) // (THREADS * item.itemsize)
    run = min(RUNS[item.itemsize], (room - 1) | 1)  # odd, to avoid bank conflicts
    piece = sym.maximum(sym.ceildiv(length, MAX_PARTS * run * THREADS), 1) * run * THREADS
    parts = sym.maximum(sym.ceildiv(length, piece), 1)
    items, spare = (scratch("items", (rows, length), item) for _ in range(2))
    # The same as `rows` whenever these launches run. Many short rows must not ask for counts that no buffer holds.
    long_rows = rows if isinstance(length, int) else sym.clamp(rows * length // MIN_LENGTH, 1, rows)
    counts = scratch("counts", (long_rows, DIGITS * parts, 1), dtypes.U32)
    running = Scan(counts.shape, dtypes.U32, (counts,), "add")
    scanning, stored = lines.launches(group(running, {counts}), target), {*kernel.inputs, items, spare, counts, running}
    holes: dict[str, Any] = {"length": length, "piece": piece, "parts": parts, "run": run}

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
        moving: dict[str, Any] = holes | {"item": types.name(item), "stored": what, "kept": moved.shape[1]}
        result += [
            shader(counts, shift).launch("radix count", PART + COUNT, rows * parts, **holes),
            *scanning,
            mover.launch("radix move", PART + MOVE, rows * parts, **moving),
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
        word = "" if key_type(node) != dtypes.U64 else ".y" if shift else ".x"
        body = f"let place = {'moved(row, i).y' if shift else 'i'};\nreturn vec2u(key_at(row, place){word}, place);"
    shader.define(f"item_at(row: u32, i: u32) -> {kind}", body)
    key = "key_of(item)" if keys_wanted else "item.x"
    shader.define(f"digit_of(item: {kind}) -> u32", f"return ({key} >> {shift % 32}u) & 255u;")
