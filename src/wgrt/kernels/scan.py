"""Running totals along lines. A workgroup walks `width` neighbouring lines a tile at a time, and carries their totals.

Tiles pass through workgroup memory, so loads and stores coalesce whatever the type and the alignment. A few long lines
are cut into parts: one launch finds the total of each part, and a second starts each from the totals before it. Lines
that are too long for the cache are read only once, by CHAIN. Operands are never swapped.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from wgrt.errors import DeviceError
from wgrt.ir import build, dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.scan import Code, CodedScan, Partition, Scan
from wgrt.ir.symbolic import Dim
from wgrt.kernels import registry, variants
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.hooks import render
from wgrt.kernels.scatter import fill
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Target

BUSY = 1024  # workgroups that fill a large GPU
FEW_TILES = 4  # up to which a second launch costs more than it saves
CHAINED = 1 << 22  # the length from which reading a line twice costs more than CHAIN does
CHAIN_BYTES = 60  # that one thread of CHAIN scans
PATIENCE = 200  # looks at the board, before a workgroup works out for itself what is missing there

TILE = """
var<workgroup> tile: array<{{ type }}, {{ threads * run }}>;
var<workgroup> sums: array<{{ type }}, {{ 2 * threads }}>;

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

// The total of this thread's steps of the tile.
fn sum_steps(t: u32) -> {{ type }} {
  let first = t / {{ width }}u * {{ run * width }}u + t % {{ width }}u;
  workgroupBarrier();
  var own = tile[first];
  for (var k = 1u; k < {{ run }}u; k++) { own = combine(own, tile[first + k * {{ width }}u]); }
  return own;
}

// Scans them in place, starting from the total of all that is before them.
fn scan_steps(t: u32, before: {{ type }}) {
  let first = t / {{ width }}u * {{ run * width }}u + t % {{ width }}u;
  var running = before;
  for (var k = 0u; k < {{ run }}u; k++) {
    running = combine(running, tile[first + k * {{ width }}u]);
    tile[first + k * {{ width }}u] = running;
  }
  workgroupBarrier();
}

#macro load_tile()
#for k in range(run)
  let step{{ k }} = start + (t + {{ k * threads }}u) / {{ width }}u;
  var loaded{{ k }} = load(outer, min(step{{ k }}, end - 1u){{ across }});
#endfor
#for k in range(run)
  if (step{{ k }} >= end) { loaded{{ k }} = identity; }
  tile[t + {{ k * threads }}u] = loaded{{ k }};
#endfor
#endmacro
"""

SCAN = """
// Scans the tile in place, starting from `carry`. Gives the carry for the next one.
fn scan_tile(t: u32, carry: {{ type }}) -> {{ type }} {
  let half = scan_threads(t, sum_steps(t));
#if not totals_only
  var before = carry;
  if (t >= {{ width }}u) { before = combine(carry, sums[half + t - {{ width }}u]); }
  scan_steps(t, before);
#endif
  return combine(carry, sums[half + {{ threads - width }}u + t % {{ width }}u]);
}
---
let wanted = group / {{ size(parts) }} * {{ width }}u + t % {{ width }}u;
let line = min(wanted, {{ size(lines - 1) }});
let outer = line / {{ size(inner) }};
let inner = line % {{ size(inner) }};
let part = group % {{ size(parts) }};
let identity = {{ identity }};
var carry = identity;
#if parts != 1 and not totals_only
for (var k = t; k < {{ threads * run }}u; k += {{ threads }}u) {
  tile[k] = identity;
  if (k / {{ width }}u < part) { tile[k] = total(line, k / {{ width }}u); }
}
carry = scan_tile(t, carry);
#endif
let end = min((part + 1u) * {{ size(piece) }}, {{ size(length) }});
for (var start = part * {{ size(piece) }}; start < end; start += {{ threads * run // width }}u) {
{{ load_tile() }}
  carry = scan_tile(t, carry);
#for k in range(0 if totals_only else run)
  if (wanted == line && step{{ k }} < end) { store(outer, step{{ k }}{{ across }}, tile[t + {{ k * threads }}u]); }
#endfor
}
#if totals_only
if (wanted == line && t < {{ width }}u) { store(line, part, carry); }
#endif
"""

# Each workgroup scans one tile, and pins its total on a board. A row of the board has a slot for each thread: the first
# holds the total of all earlier rows, and the rest those of tiles. What comes before a tile is the scan of its row.
#
# No workgroup relies on another to get on. When its patience ends it works out what is missing, in the same order as
# the owner would, so the bits do not depend on who was first. Atomics do not order other writes, so a slot holds each
# half of each word beside a bit that says that it is there.
CHAIN = """
#set across_row = threads - 1
var<workgroup> told: u32;
var<workgroup> last_missing: atomic<u32>;

fn pin(slot: u32, value: {{ type }}) {
#for word in code.words
  let w{{ loop.index0 }} = bitcast<u32>({{ word }});
  board_store(slot * {{ halves }}u + {{ 2 * loop.index0 }}u, 0x10000u | w{{ loop.index0 }});
  board_store(slot * {{ halves }}u + {{ 2 * loop.index0 + 1 }}u, 0x10000u | (w{{ loop.index0 }} >> 16u));
#endfor
}

fn look(slot: u32, value: ptr<function, {{ type }}>) -> bool {
#for k in range(halves)
  let half{{ k }} = board(slot * {{ halves }}u + {{ k }}u);
#endfor
#for k in range(halves // 2)
  let w{{ k }} = bitcast<{{ word_type }}>((half{{ 2 * k }} & 0xffffu) | (half{{ 2 * k + 1 }} << 16u));
#endfor
  *value = {{ code.built }};
  return (0x10000u{% for k in range(halves) %} & half{{ k }}{% endfor %}) != 0u;
}
---
// Tiles are handed out in the order in which workgroups start, by a counter in a row of its own.
if (t == 0u) { told = board_add(0u, 1u); atomicStore(&last_missing, 0u); }
let ticket = workgroupUniformLoad(&told);
let line = ticket / {{ size(tiles) }};
let own = ticket % {{ size(tiles) }};
let own_row = own / {{ across_row }}u;
let outer = line / {{ size(inner) }};
let inner = line % {{ size(inner) }};
let end = {{ size(length) }};
let identity = {{ identity }};
var row = own_row;
var held = own;  // the tile that is in workgroup memory, or is to be summed next
var summed = false;
var patience = {{ patience }}u;
var before = identity;
loop {
  let slot = (1u + line * {{ size(rows) }} + row) * {{ threads }}u + t;
  if (!summed) {
    let start = held * {{ threads * run }}u;
    {{ load_tile() }}
    let half = scan_threads(t, sum_steps(t));
    if (t > 0u) { before = sums[half + t - 1u]; }
    // The thread that pins a slot is the one that looks at it, and so is sure to see it.
    if (t == held % {{ across_row }}u + 1u) { pin(slot, sums[half + {{ threads - 1 }}u]); }
    summed = true;
  }
  let last = select({{ across_row }}u, own % {{ across_row }}u + 1u, row == own_row);
  var seen = identity;
  if (t <= last && (t > 0u || row > 0u)) {
    for (var looks = 1u; !look(slot, &seen); looks++) {
      if (looks >= patience) { atomicMax(&last_missing, t + 1u); break; }
    }
  }
  patience = 1u;
  workgroupBarrier();
  if (t == 0u) { told = atomicExchange(&last_missing, 0u); }
  let missing = workgroupUniformLoad(&told);
  if (missing == 1u) {
    row--;
  } else if (missing > 1u || (row == own_row && held != own)) {
    held = select(own, row * {{ across_row }}u + missing - 2u, missing > 1u);
    summed = false;
  } else {
    let half = scan_threads(t, seen);
    if (t == 0u && last == {{ across_row }}u) { pin(slot + {{ threads }}u, sums[half + last]); }
    if (row == own_row) {
      var carry = sums[half + last - 1u];
      if (t > 0u) { carry = combine(carry, before); }
      scan_steps(t, carry);
      break;
    }
    row++;
  }
}
#for k in range(run)
let step{{ k }} = own * {{ threads * run }}u + t + {{ k * threads }}u;
if (step{{ k }} < end) { store(outer, step{{ k }}{{ across }}, tile[t + {{ k * threads }}u]); }
#endfor
"""

PARTITION = """
fn store(outer: u32, step: u32, inner: u32, ones: u32) {
  let place = select({{ last }} - (step - ones), ones - 1u, load(outer, step, inner) != 0u);
  put(min(place, {{ last }}), step);
  if (step == {{ last }}) { put(step + 1u, ones); }
}
"""


@registry.template(Scan)
@registry.template(CodedScan)
@registry.template(Partition)
def launches(kernel: Kernel, target: Target) -> list[Launch]:
    node = kernel.root
    _, length, inner = node.args[0].shape
    if isinstance(node, CodedScan):
        length, inner = length if node.piece is None else node.piece, 1
    # Sixteen lines side by side fill two memory sectors, and leave few threads idle on a short line.
    widths = [(32 - length, THREADS), (sym.maximum(512 - length, inner - 8), 16), (variants.OTHERWISE, 1)]
    return variants.first_that_holds((when, _Lines(kernel, target, width, inner).launches) for when, width in widths)


class _Lines:
    def __init__(self, kernel: Kernel, target: Target, width: int, inner: Dim) -> None:
        self.kernel, self.target, self.inner = kernel, target, inner
        node = kernel.root
        plain = Code(types.name(node.dtype), max(4, node.dtype.itemsize), "w0", ("value",), "")
        self.coded, self.code = (True, node.code) if isinstance(node, CodedScan) else (False, plain)
        nbytes = self.code.nbytes
        room = target.caps.workgroup_bytes // nbytes
        self.threads = THREADS if room >= 3 * THREADS else THREADS // 4
        # The steps in a thread: odd, to avoid bank conflicts.
        self.most_steps = (room // self.threads - 3) | 1
        self.run = min(7 if nbytes == 4 else 5, self.most_steps)
        if self.run < 1:
            most = target.caps.workgroup_bytes // (3 * self.threads)
            raise DeviceError(f"An element takes {nbytes} bytes, and this device can scan elements of up to {most}.")
        outer, self.length, _ = node.args[0].shape
        self.width, self.lines = min(width, self.threads), outer * inner
        self.bundles = sym.ceildiv(self.lines, self.width)
        self.tile = self.threads * self.run // self.width

    def launches(self) -> list[Launch]:
        def whole() -> list[Launch]:
            return [self._write(self.length, None)]

        node = self.kernel.root
        if isinstance(node, CodedScan) and node.piece is not None:
            return [self._write(node.piece, self.kernel.output, totals_only=True)]
        if self.width == self.threads:
            return whole()
        cut = sym.all_of(self.length - FEW_TILES * self.tile - 1, BUSY // 2 - self.bundles)
        chains = self.width == 1 and dtypes.bits(node.dtype) == 32 and self.code.nbytes <= 16
        long = sym.all_of(cut, self.length - CHAINED) if chains else -1
        return variants.first_that_holds([(long, self._chain), (cut, self._in_parts), (variants.OTHERWISE, whole)])

    def _chain(self) -> list[Launch]:
        run, halves = min(CHAIN_BYTES // self.code.nbytes | 1, self.most_steps), 2 * len(self.code.words)
        tiles = sym.maximum(sym.ceildiv(self.length, self.threads * run), 1)
        rows = tiles // (self.threads - 1) + 1
        board = scratch("board", ((1 + self.lines * rows) * self.threads * halves,), dtypes.U32)
        shader = ElementShader(self.target, self.kernel.inputs, small=[board])
        shader.atomic("board", board, ("Add", "Store"))
        holes: dict[str, Any] = {"tiles": tiles, "rows": rows, "halves": halves, "patience": PATIENCE}
        holes |= {"code": self.code, "word_type": types.name(self.kernel.root.dtype)}
        chain = self._launch(shader, "scan chain", CHAIN, self.lines * tiles, run=run, **holes)
        return [fill(board, 0, self.target), chain]

    def _in_parts(self) -> list[Launch]:
        most = sym.clamp(BUSY // sym.maximum(self.bundles, 1), 1, self.tile)  # so that the totals fit one tile
        piece = sym.maximum(sym.ceildiv(self.length, most * self.tile), 1) * self.tile
        parts = sym.maximum(sym.ceildiv(self.length, piece), 1)
        words = [len(self.code.words)] if self.coded else []
        write = partial(self._write, piece, scratch("totals", (self.lines, parts, *words), self.kernel.root.dtype))
        return [write(totals_only=True), write()]

    def _write(self, piece: Dim, totals: Node | None, totals_only: bool = False) -> Launch:
        own = [] if totals is None or totals is self.kernel.output else [totals]
        parts = 1 if totals is None else totals.shape[1]
        shader = ElementShader(self.target, {*self.kernel.inputs, *own}, small=own)
        if totals is not None and not totals_only:
            self._accessors(shader)[0]("total", totals)
        name, result = f"scan {'totals ' * totals_only}{self.width}", totals if totals_only else None
        holes = {"run": self.run, "piece": piece, "parts": parts, "totals_only": totals_only}
        return self._launch(shader, name, SCAN, self.bundles * parts, result, **holes)

    def _accessors(self, shader: ElementShader) -> tuple[Callable[[str, Node], None], Callable[[str, Node], None]]:
        """What defines a function that loads an element, and one that stores it."""
        if self.coded:
            return partial(shader.load_coded, code=self.code), partial(shader.store_coded, code=self.code)
        return shader.load, shader.store

    def _launch(
        self, shader: ElementShader, name: str, template: str, groups: Dim, totals: Node | None = None, **holes: Any
    ) -> Launch:
        """With `totals`, `store` writes those and not the result."""
        node, (load, store) = self.kernel.root, self._accessors(shader)
        if self.coded:
            shader.functions.append(self.code.text)
            identity = "neutral()"
        else:
            op = node.op if isinstance(node, Scan) else "add"
            shader.combine(op, node.dtype)
            identity = types.literal(build.identity(op, node.dtype), node.dtype)
        load("load", node.args[0])
        if totals is None and isinstance(node, Partition):
            store("put", self.kernel.output)
            shader.functions.append(render(PARTITION, last=shader.size(self.length - 1)))
        else:
            store("store", totals or self.kernel.output)
        holes |= {"type": self.code.type, "identity": identity, "across": "" if self.coded else ", inner"}
        holes |= {"width": self.width, "lines": self.lines, "inner": self.inner, "length": self.length}
        return shader.launch(name, TILE + template, groups, self.threads, **holes)
