"""The scan of a few very long lines of 32-bit numbers, which reads them only once.

Each workgroup holds a stretch in its registers, and pins the total on a board. A row of the board has a slot for each
thread: the first holds the total of all earlier rows, and the rest those of stretches. What comes before a stretch is
then the scan of its row.

No workgroup relies on another to get on. When its patience ends it works out what is missing, in the same order as the
owner would, so the bits do not depend on who was first.
"""

from __future__ import annotations

from wgrt.ir import dtypes, views
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.scan import CodedScan, Scan
from wgrt.ir.symbolic import Dim
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.kernels.fill import fill
from wgrt.kernels.scan.tile import TILE, operation
from wgrt.wgsl.shader import Launch, Target

SHORTEST = 1 << 20  # of the lines for which two launches that each read them cost more
RUN = 13  # vectors in a thread: odd, to avoid bank conflicts, and the most whose totals fit 16 KiB
PATIENCE = 200  # looks at the board

CHAIN = """
#set across = threads - 1
var<workgroup> told: u32;
var<workgroup> last_missing: atomic<u32>;

// Atomics do not order other writes, so each half of a total lies beside a bit that says that it is there.
fn pin(slot: u32, total: {{ type }}) {
  board_store(2u * slot, 0x10000u | bitcast<u32>(total));
  board_store(2u * slot + 1u, 0x10000u | (bitcast<u32>(total) >> 16u));
}

fn look(slot: u32, total: ptr<function, {{ type }}>) -> bool {
  let low = board(2u * slot);
  let high = board(2u * slot + 1u);
  *total = bitcast<{{ type }}>((low & 0xffffu) | (high << 16u));
  return (low & high & 0x10000u) != 0u;
}

// What lies past the end of a line changes no total that is stored.
fn load_clamped(vector: u32) -> vec4<{{ type }}> {
  let at = min(4u * vector + vec4u(0u, 1u, 2u, 3u), vec4u({{ size(elements - 1) }}));
  return vec4(load_one(at.x), load_one(at.y), load_one(at.z), load_one(at.w));
}

fn scan_vector(v: vec4<{{ type }}>) -> vec4<{{ type }}> {
  let y = combine(v.x, v.y);
  let z = combine(y, v.z);
  return vec4(v.x, y, z, combine(z, v.w));
}

fn after(before: {{ type }}, v: vec4<{{ type }}>) -> vec4<{{ type }}> {
  return vec4(combine(before, v.x), combine(before, v.y), combine(before, v.z), combine(before, v.w));
}
---
// Stretches are handed out in the order in which workgroups start, by a counter in a row of its own.
if (t == 0u) { told = board_add(0u, 1u); atomicStore(&last_missing, 0u); }
let ticket = workgroupUniformLoad(&told);
let line = ticket / {{ size(stretches) }};
let own = ticket % {{ size(stretches) }};
let own_row = own / {{ across }}u;
let identity = {{ identity }};
var row = own_row;
var held = own;  // the stretch that is in the registers, or is to be summed next
var summed = false;
var patience = {{ patience }}u;
var carry = identity;
#for k in range(run)
var v{{ k }}: vec4<{{ type }}>;
#endfor
loop {
  let slot = (1u + line * {{ size(rows) }} + row) * {{ threads }}u + t;
  if (!summed) {
    let first = line * {{ size(vectors) }} + held * {{ threads * run }}u + t;
    if (held + 1u < {{ size(stretches) }}) {
#for k in range(run)
      v{{ k }} = load(first + {{ k * threads }}u);
#endfor
    } else {
#for k in range(run)
      v{{ k }} = load_clamped(first + {{ k * threads }}u);
#endfor
    }
#for k in range(run)
    v{{ k }} = scan_vector(v{{ k }});
    tile[t + {{ k * threads }}u] = v{{ k }}.w;
#endfor
    let half = scan_threads(t, sum_steps(t));
    // The thread that pins a slot is the one that looks at it, and so is sure to see it.
    if (t == held % {{ across }}u + 1u) { pin(slot, sums[half + {{ across }}u]); }
    scan_steps(t, select(identity, sums[half + max(t, 1u) - 1u], t > 0u));
    summed = true;
  }
  let last = select({{ across }}u, own % {{ across }}u + 1u, row == own_row);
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
    held = select(own, row * {{ across }}u + missing - 2u, missing > 1u);
    summed = false;
  } else {
    let half = scan_threads(t, seen);
    if (t == 0u && last == {{ across }}u) { pin(slot + {{ threads }}u, sums[half + last]); }
    carry = sums[half + last - 1u];
    if (row == own_row) { break; }
    row++;
  }
}
#for k in range(run)
{
  let k = t + {{ k * threads }}u;
  let at = own * {{ threads * run }}u + k;
  let before = select(carry, combine(carry, tile[max(k, 1u) - 1u]), k > 0u);
  if (at < {{ size(vectors) }}) { store(line * {{ size(vectors) }} + at, after(before, v{{ k }})); }
}
#endfor
"""


def condition(kernel: Kernel) -> Dim:
    """The lines are long, and each starts at a whole vector."""
    node = kernel.root
    lines, length, inner = node.args[0].shape
    numbers = isinstance(node, Scan) or (isinstance(node, CodedScan) and node.code.words == ("value",))
    if not numbers or dtypes.bits(node.dtype) != 32:
        return -1
    return sym.all_of(length - SHORTEST, 1 - inner, sym.maximum(1 - lines, -(length % 4)))


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    source, (lines, length, _) = kernel.root.args[0], kernel.root.shape
    stretches = sym.maximum(sym.ceildiv(length, 4 * THREADS * RUN), 1)
    rows = stretches // (THREADS - 1) + 1
    board = scratch("board", ((1 + lines * rows) * THREADS * 2,), dtypes.U32)
    shader, flat = ElementShader(target.with_small(board), kernel.inputs), views.reshape(source, (source.size,))
    shader.atomic("board", board, ("Add", "Store"))
    shader.load("load", flat, lanes=4)
    shader.load("load_one", flat)
    holes = operation(shader, kernel.root)
    store = shader.buffer(kernel.output, writable=True).write("at", "value", lanes=4)
    shader.define(f"store(at: u32, value: vec4<{holes['type']}>)", store)
    chain = shader.launch(
        "scan chain",
        TILE + CHAIN,
        lines * stretches,
        THREADS,
        **holes,
        width=1,
        run=RUN,
        patience=PATIENCE,
        elements=source.size,
        vectors=sym.ceildiv(length, 4),
        stretches=stretches,
        rows=rows,
    )
    return [fill(board, 0, target), chain]
