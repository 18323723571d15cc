"""Running totals along lines. A workgroup walks `width` neighbouring lines a tile at a time, and carries their totals.

Tiles pass through workgroup memory, so loads and stores coalesce whatever the type and the alignment. A few long lines
are cut into parts: one launch finds the total of each part, and a second starts each from the totals before it. The
longest go to `chain`. Operands are never swapped.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from wgrt.errors import DeviceError
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.scan import CodedScan, Partition, Scan
from wgrt.ir.symbolic import Dim
from wgrt.kernels import registry, variants
from wgrt.kernels.elements import BUSY, THREADS, ElementShader, scratch
from wgrt.kernels.hooks import render
from wgrt.kernels.scan import chain
from wgrt.kernels.scan.tile import TILE, operation
from wgrt.wgsl.shader import Launch, Target

FEW_TILES = 4  # up to which a second launch costs more than it saves

SCAN = """
// Scans the tile in place, starting from `carry`. Gives the carry for the next one.
fn scan_tile(t: u32, carry: {{ type }}) -> {{ type }} {
  let half = scan_threads(t, sum_steps(t));
#if not totals_only
  var before = carry;
  if (t >= {{ width }}u) { before = combine(carry, sums[half + t - {{ width }}u]); }
  scan_steps(t, before);
  workgroupBarrier();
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
#for k in range(run)
  let step{{ k }} = start + (t + {{ k * threads }}u) / {{ width }}u;
  var loaded{{ k }} = load(outer, min(step{{ k }}, end - 1u){{ across }});
#endfor
#for k in range(run)
  if (step{{ k }} >= end) { loaded{{ k }} = identity; }
  tile[t + {{ k * threads }}u] = loaded{{ k }};
#endfor
  carry = scan_tile(t, carry);
#for k in range(0 if totals_only else run)
  if (wanted == line && step{{ k }} < end) { store(outer, step{{ k }}{{ across }}, tile[t + {{ k * threads }}u]); }
#endfor
}
#if totals_only
if (wanted == line && t < {{ width }}u) { store(line, part, carry); }
#endif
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
        self.code = node.code if isinstance(node, CodedScan) else None
        nbytes = self.code.nbytes if self.code else max(4, node.dtype.itemsize)
        room = target.caps.workgroup_bytes // nbytes
        self.threads = THREADS if room >= 3 * THREADS else THREADS // 4
        # The steps in a thread: odd, to avoid bank conflicts.
        self.run = min(7 if nbytes == 4 else 5, (room // self.threads - 3) | 1)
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
        long = sym.all_of(cut, chain.condition(self.kernel)) if self.width == 1 else -1
        chained = partial(chain.launches, self.kernel, self.target)
        return variants.first_that_holds([(long, chained), (cut, self._in_parts), (variants.OTHERWISE, whole)])

    def _in_parts(self) -> list[Launch]:
        most = sym.clamp(BUSY // sym.maximum(self.bundles, 1), 1, self.tile)  # so that the totals fit one tile
        piece = sym.maximum(sym.ceildiv(self.length, most * self.tile), 1) * self.tile
        parts = sym.maximum(sym.ceildiv(self.length, piece), 1)
        words = [len(self.code.words)] if self.code else []
        write = partial(self._write, piece, scratch("totals", (self.lines, parts, *words), self.kernel.root.dtype))
        return [write(totals_only=True), write()]

    def _write(self, piece: Dim, totals: Node | None, totals_only: bool = False) -> Launch:
        node, own = self.kernel.root, [] if totals is None or totals is self.kernel.output else [totals]
        parts = 1 if totals is None else totals.shape[1]
        shader = ElementShader(self.target.with_small(*own), {*self.kernel.inputs, *own})
        load: Callable[[str, Node], None]
        store: Callable[[str, Node], None]
        if self.code:
            load, store = partial(shader.load_coded, code=self.code), partial(shader.store_coded, code=self.code)
        else:
            load, store = shader.load, shader.store
        load("load", node.args[0])
        if totals is not None and totals_only:
            store("store", totals)
        elif isinstance(node, Partition):
            store("put", self.kernel.output)
            shader.functions.append(render(PARTITION, last=shader.size(self.length - 1)))
        else:
            store("store", self.kernel.output)
        if totals is not None and not totals_only:
            load("total", totals)
        return shader.launch(
            f"scan {'totals ' * totals_only}{self.width}",
            TILE + SCAN,
            self.bundles * parts,
            self.threads,
            **operation(shader, node),
            across="" if self.code else ", inner",
            width=self.width,
            run=self.run,
            lines=self.lines,
            inner=self.inner,
            length=self.length,
            piece=piece,
            parts=parts,
            totals_only=totals_only,
        )
