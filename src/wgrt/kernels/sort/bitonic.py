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
from wgrt.kernels.elements import BUSY, THREADS, ElementShader, scratch
from wgrt.kernels.hooks import render
from wgrt.kernels.sort.keys import define_key, key_type
from wgrt.wgsl import operations, types
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Target

SELECTION_TILE = 1024
MAX_SELECTED = 384  # leaves room in half a tile for the keys that arrive between two sorts

# A thread takes `2**depth` items into registers, and does `depth` stages of the network on them between two barriers.
NETWORK = """
#if bare
struct Item { key: {{ key }} }
fn item_of(key: {{ key }}, place: u32) -> Item { return Item(key); }
fn precedes(a: Item, b: Item) -> bool { return {{ less }}; }
#else
struct Item { key: {{ key }}, place: u32 }
var<workgroup> places: array<u32, {{ tile }}>;
fn item_of(key: {{ key }}, place: u32) -> Item { return Item(key, place); }
fn precedes(a: Item, b: Item) -> bool { return select({{ less }}, (a.place < b.place), all(a.key == b.key)); }
#endif
var<workgroup> keys: array<{{ key }}, {{ tile }}>;
const NOWHERE = 0xffffffffu;
fn last_item() -> Item { return item_of({{ key }}(0xffffffffu), NOWHERE); }

// Spreads the items of neighbouring threads over the banks. It is linear: cell(i ^ j) is cell(i) ^ cell(j).
fn cell(i: u32) -> u32 { return i ^ ((i >> {{ depth }}u) & 31u); }
fn take(at: u32) -> Item { return Item(keys[at]{{ "" if bare else ", places[at]" }}); }
fn give(at: u32, item: Item) { keys[at] = item.key;{{ "" if bare else " places[at] = item.place;" }} }
fn item_at(i: u32) -> Item { return take(cell(i)); }
fn set_item(i: u32, item: Item) { give(cell(i), item); }

fn exchange(a: ptr<function, Item>, b: ptr<function, Item>) {
  let x = *a;
  let y = *b;
#if bare
  *a = Item(min(x.key, y.key));
  *b = Item(max(x.key, y.key));
#else
  let swap = precedes(y, x);
  *a = Item(select(x.key, y.key, swap), select(x.place, y.place, swap));
  *b = Item(select(y.key, x.key, swap), select(y.place, x.place, swap));
#endif
}

#set count = 2**depth
#macro stage(gap, mirrored)
#for j in range(count) if j // gap % 2 == 0
  exchange(&v{{ j }}, &v{{ j - j % gap * 2 + 2 * gap - 1 if mirrored else j + gap }});
#endfor
#endmacro
#for kind in ("first", "mirrored", "further")
// A thread's items are those whose places differ in the bits from `low` up.
fn {{ kind }}_stages(t: u32, low: u32, stages: u32) {
  let below = (1u << low) - 1u;
  let at0 = cell(((t & ~below) << {{ depth }}u) | (t & below));
#for bit in range(depth)
  let step{{ bit }} = cell(({{ 2**bit }}u << low){{ " | below" if kind == "mirrored" and loop.last else "" }});
#for j in range(2**bit)
  let at{{ 2**bit + j }} = at{{ j }} ^ step{{ bit }};
#endfor
#endfor
  workgroupBarrier();
#for j in range(count)
  var v{{ j }} = take(at{{ j }});
#endfor
#for top in (range(depth) if kind == "first" else [depth - 1])
#for bit in range(top, -1, -1)
  {{ "if (stages > %du) " % bit if kind == "further" else "" }}{
{{ stage(2**bit, bit == top and kind != "further") }}  }
#endfor
#endfor
#for j in range(count)
  give(at{{ j }}, v{{ j }});
#endfor
}

#endfor
// Sorts each {{ span }} items of the tile. A merge first pairs each item with its mirror image, so every run ascends.
fn sort_tile(t: u32) {
  first_stages(t, 0u, {{ depth }}u);
  for (var low = 1u; ({{ count }}u << low) <= {{ span }}u; low++) {
    mirrored_stages(t, low, {{ depth }}u);
    for (var left = low; left > 0u; left -= min(left, {{ depth }}u)) {
      further_stages(t, left - min(left, {{ depth }}u), left);
    }
  }
  workgroupBarrier();
}
"""

WHOLE_ROWS = """
#for k in range(0, tile, threads)
let row{{ k }} = group * {{ tile // span }}u + (t + {{ k }}u) / {{ span }}u;
let place{{ k }} = (t + {{ k }}u) % {{ span }}u;
let key{{ k }} = key_at(min(row{{ k }}, {{ size(rows - 1) }}), min(place{{ k }}, {{ size(length - 1) }}));
#endfor
#for k in range(0, tile, threads)
var item{{ k }} = item_of(key{{ k }}, place{{ k }});
if (place{{ k }} >= {{ size(length) }}) { item{{ k }} = last_item(); }
set_item(t + {{ k }}u, item{{ k }});
#endfor
sort_tile(t);
for (var i = t; i < {{ tile }}u; i += {{ threads }}u) {
  let row = group * {{ tile // span }}u + i / {{ span }}u;
  let item = item_at(i);
  if (row < {{ size(rows) }} && i % {{ span }}u < {{ size(count) }}) { store(row, i % {{ span }}u, {{ stored }}); }
}
"""

SELECTION = """
var<workgroup> filled: atomic<u32>;
var<workgroup> agreed: u32;
---
let row = group / {{ size(parts) }};
let part = group % {{ size(parts) }};
let end = min((part + 1u) * {{ size(piece) }}, {{ size(length) }});
var bar = last_item();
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
    for (var i = held + t; i < {{ tile }}u; i += {{ threads }}u) { set_item(i, last_item()); }
    if (t == 0u) { atomicStore(&filled, {{ size(count) }}); }
    sort_tile(t);
    bar = item_at({{ size(count - 1) }});
  }
}
for (var i = t; i < {{ size(count) }}; i += {{ threads }}u) {
  store(row, part * {{ size(count) }} + i, i32(item_at(i).place));
}
"""


def _is_bare(node: ArgSort) -> bool:
    """Whether equal keys cannot be told apart, so that items need no places."""
    return isinstance(node, Sort) and node.bits is None and not dtypes.is_float(node.dtype)


def longest_row(node: ArgSort, caps: Capabilities) -> int:
    fit = caps.workgroup_bytes // (key_type(node).itemsize + 4 * (not _is_bare(node)))
    return min(4096, 1 << (fit.bit_length() - 1))


def _define_network(shader: ElementShader, node: ArgSort, tile: int, span: int) -> None:
    key, depth = key_type(node), (tile // THREADS).bit_length() - 1
    less = operations.apply("less", ["a.key", "b.key"], key, dtypes.BOOL)
    define_key(shader, node)
    holes = {"less": less, "tile": tile, "span": span, "depth": depth, "bare": _is_bare(node)}
    shader.functions.append(render(NETWORK, key=types.name(key), **holes))


def whole_rows(kernel: Kernel, node: ArgSort, target: Target, span: int) -> list[Launch]:
    """`span` is a power of two that no row exceeds. Short rows share a workgroup."""
    (rows, length), span = node.args[0].shape, max(span, 2)
    shader, tile = ElementShader(target, kernel.inputs), max(span, 2 * THREADS)
    _define_network(shader, node, tile, span)
    shader.store("store", kernel.output)
    stored = "load(row, item.place)" if isinstance(node, Sort) else "i32(item.place)"
    if _is_bare(node):  # making a key flips some bits, so making it again undoes that
        stored = "{0}(key_of({0}(item.key)))".format(types.name(node.dtype))
    holes = {"tile": tile, "span": span, "rows": rows, "length": length, "count": node.shape[1], "stored": stored}
    return [shader.launch(f"sort {span}", WHOLE_ROWS, sym.ceildiv(rows, tile // span), THREADS, **holes)]


def selection(kernel: Kernel, node: ArgSort, target: Target) -> list[Launch]:
    """A few long rows are cut into parts, and a second launch selects among the best of each."""
    (rows, length), count = node.args[0].shape, node.shape[1]

    def write(result: Node, piece: Dim, parts: Dim = 1, candidates: Node | None = None) -> Launch:
        own = [tensor for tensor in (result, candidates) if tensor is not None and tensor is not kernel.output]
        shader = ElementShader(target.with_small(*own), {*kernel.inputs, *own})
        _define_network(shader, node, SELECTION_TILE, SELECTION_TILE)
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
