"""Sorting in workgroup memory, with a bitonic network. Places break ties between keys, which makes it stable.

It sorts short rows whole. From a long row it selects the first few: a workgroup gathers the keys that beat the last of
its best so far, and sorts only when its tile fills up, which soon becomes rare.
"""

from __future__ import annotations

from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.sort import ArgSort, Sort
from wgrt.ir.symbolic import Dim
from wgrt.kernels import variants
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.hooks import render
from wgrt.kernels.sort_keys import define_key, key_type
from wgrt.wgsl import operations, types
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Target

SELECTION_TILE = 1024
MAX_SELECTED = 384  # leaves room in half a tile for the keys that arrive between two sorts
BUSY = 1024  # workgroups that fill a large GPU

NETWORK = """
struct Item { key: {{ key }}, place: u32 }
const NOWHERE = 0xffffffffu;
const LAST = Item({{ key }}(0xffffffffu), NOWHERE);
var<workgroup> keys: array<{{ key }}, {{ tile }}>;
var<workgroup> places: array<u32, {{ tile }}>;

fn item_at(i: u32) -> Item { return Item(keys[i], places[i]); }
fn set_item(i: u32, item: Item) { keys[i] = item.key; places[i] = item.place; }
fn precedes(a: Item, b: Item) -> bool { return select({{ less }}, (a.place < b.place), all(a.key == b.key)); }

// Sorts each {{ span }} items of the tile.
fn sort_tile(t: u32) {
  for (var size = 2u; size <= {{ span }}u; size *= 2u) {
    for (var gap = size / 2u; gap > 0u; gap /= 2u) {
      // A merge starts by pairing each item with its mirror image, so that every run ascends.
      let partner = select(gap, size - 1u, 2u * gap == size);
      workgroupBarrier();
      for (var pair = t; pair < {{ tile // 2 }}u; pair += {{ threads }}u) {
        let low = 2u * pair - (pair & (gap - 1u));
        let a = item_at(low);
        let b = item_at(low ^ partner);
        if (precedes(b, a)) { set_item(low, b); set_item(low ^ partner, a); }
      }
    }
  }
  workgroupBarrier();
}
"""

WHOLE_ROWS = """
for (var i = t; i < {{ tile }}u; i += {{ threads }}u) {
  let row = group * {{ tile // span }}u + i / {{ span }}u;
  let place = i % {{ span }}u;
  var item = LAST;
  if (row < {{ size(rows) }} && place < {{ size(length) }}) { item = Item(key_at(row, place), place); }
  set_item(i, item);
}
sort_tile(t);
for (var i = t; i < {{ tile }}u; i += {{ threads }}u) {
  let row = group * {{ tile // span }}u + i / {{ span }}u;
  if (row < {{ size(rows) }} && i % {{ span }}u < {{ size(count) }}) {
    store(row, i % {{ span }}u, {{ "load(row, places[i])" if keys_wanted else "i32(places[i])" }});
  }
}
"""

SELECTION = """
var<workgroup> filled: atomic<u32>;
var<workgroup> agreed: u32;
---
let row = group / {{ size(parts) }};
let part = group % {{ size(parts) }};
let end = min((part + 1u) * {{ size(piece) }}, {{ size(length) }});
var bar = LAST;
if (t == 0u) { atomicStore(&filled, 0u); }
workgroupBarrier();
for (var start = part * {{ size(piece) }}; start < end; start += {{ tile // 2 }}u) {
#for k in range(0, tile // 2, threads)
  let i{{ k }} = min(start + t + {{ k }}u, end - 1u);
  let place{{ k }} = {% if merging %}u32(candidate(row, i{{ k }})){% else %}i{{ k }}{% endif %};
  let item{{ k }} = Item(key_at(row, min(place{{ k }}, {{ size(last) }})), place{{ k }});
#endfor
#for k in range(0, tile // 2, threads)
  if (start + t + {{ k }}u < end && place{{ k }} != NOWHERE && precedes(item{{ k }}, bar)) {
    set_item(atomicAdd(&filled, 1u), item{{ k }});
  }
#endfor
  workgroupBarrier();
  if (t == 0u) { agreed = atomicLoad(&filled); }
  let held = workgroupUniformLoad(&agreed);
  if (held > {{ tile // 2 }}u || start + {{ tile // 2 }}u >= end) {
    for (var i = held + t; i < {{ tile }}u; i += {{ threads }}u) { set_item(i, LAST); }
    if (t == 0u) { atomicStore(&filled, {{ size(count) }}); }
    sort_tile(t);
    bar = item_at({{ size(count - 1) }});
  }
}
for (var i = t; i < {{ size(count) }}; i += {{ threads }}u) {
  store(row, part * {{ size(count) }} + i, i32(places[i]));
}
"""


def longest_row(node: ArgSort, caps: Capabilities) -> int:
    fit = caps.workgroup_bytes // (key_type(node).itemsize + 4)
    return min(4096, 1 << (fit.bit_length() - 1))


def _define_network(shader: ElementShader, node: ArgSort, tile: int, span: int, threads: int) -> None:
    key = key_type(node)
    less = operations.apply("less", ["a.key", "b.key"], key, dtypes.BOOL)
    define_key(shader, node)
    shader.functions.append(render(NETWORK, key=types.name(key), less=less, tile=tile, span=span, threads=threads))


def whole_rows(kernel: Kernel, node: ArgSort, target: Target, span: int) -> list[Launch]:
    """`span` is a power of two that no row exceeds. Short rows share a workgroup."""
    (rows, length), tile = node.args[0].shape, max(span, 2 * THREADS)
    shader, threads = ElementShader(target, kernel.inputs), min(max(THREADS, tile // 4), target.caps.workgroup_threads)
    _define_network(shader, node, tile, span, threads)
    shader.store("store", kernel.output)
    holes = {"tile": tile, "span": span, "rows": rows, "length": length, "count": node.shape[1]}
    holes["keys_wanted"] = isinstance(node, Sort)
    return [shader.launch(f"sort {span}", WHOLE_ROWS, sym.ceildiv(rows, tile // span), threads, **holes)]


def selection(kernel: Kernel, node: ArgSort, target: Target) -> list[Launch]:
    """A few long rows are cut into parts, and a second launch selects among the best of each."""
    (rows, length), count = node.args[0].shape, node.shape[1]

    def write(result: Node, piece: Dim, parts: Dim = 1, candidates: Node | None = None) -> Launch:
        own = [tensor for tensor in (result, candidates) if tensor is not None and tensor is not kernel.output]
        shader = ElementShader(target, {*kernel.inputs, *own}, small=own)
        _define_network(shader, node, SELECTION_TILE, SELECTION_TILE, THREADS)
        shader.store("store", result)
        if candidates is not None:
            shader.load("candidate", candidates)
        return shader.launch(
            "select",
            SELECTION,
            rows * parts,
            tile=SELECTION_TILE,
            merging=candidates is not None,
            length=length if candidates is None else piece,
            last=length - 1,
            piece=piece,
            parts=parts,
            count=count,
        )

    def in_parts() -> list[Launch]:
        most = sym.clamp(BUSY // rows, 1, sym.maximum(16 * SELECTION_TILE // count, 1))
        piece = sym.maximum(sym.ceildiv(length, most), 4 * SELECTION_TILE)
        parts = sym.maximum(sym.ceildiv(length, piece), 1)
        best = scratch("best", (rows, parts * count), dtypes.I32)
        return [write(best, piece, parts), write(kernel.output, parts * count, candidates=best)]

    cut = sym.all_of(length - 8 * SELECTION_TILE - 1, BUSY // 2 - rows)
    return variants.first_that_holds([(cut, in_parts), (variants.OTHERWISE, lambda: [write(kernel.output, length)])])
