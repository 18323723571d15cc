"""Count the integers of each row, with atomic sums."""

from __future__ import annotations

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.scatter import Histogram
from wgrt.kernels import registry, variants
from wgrt.kernels.elements import BUSY, THREADS, ElementShader
from wgrt.kernels.fill import fill
from wgrt.wgsl.shader import Launch, Target

TILE = 4096  # bins in workgroup memory

# Few bins are counted in workgroup memory first, since many threads would contend for each.
HISTOGRAM = """
#if tile
var<workgroup> own: array<atomic<u32>, {{ tile }}>;
#endif
---
let row = group / {{ size(parts) }};
let begin = group % {{ size(parts) }} * {{ size(piece) }};
let end = min(begin + {{ size(piece) }}, {{ size(length) }});
let bins = {{ size(bins) }};
#if tile
for (var bin = t; bin < bins; bin += {{ threads }}u) { atomicStore(&own[bin], 0u); }
workgroupBarrier();
#endif
for (var i = begin + t; i < end; i += {{ 4 * threads }}u) {
#for k in range(0, 4 * threads, threads)
  let bin{{ k }} = select(bins, bin_of(row, min(i + {{ k }}u, end - 1u)), i + {{ k }}u < end);
#endfor
#for k in range(0, 4 * threads, threads)
#if tile
  if (bin{{ k }} < bins) { atomicAdd(&own[bin{{ k }}], 1u); }
#else
  if (bin{{ k }} < bins) { counts_add(row * bins + bin{{ k }}, 1u); }
#endif
#endfor
}
#if tile
workgroupBarrier();
for (var bin = t; bin < bins; bin += {{ threads }}u) { counts_add(row * bins + bin, atomicLoad(&own[bin])); }
#endif
"""


@registry.template(Histogram)
def histogram(kernel: Kernel, target: Target) -> list[Launch]:
    (rows, length), bins = kernel.root.args[0].shape, kernel.root.shape[1]
    piece = sym.maximum(sym.ceildiv(length, BUSY * THREADS) * THREADS, 2 * TILE)
    parts = sym.maximum(sym.ceildiv(length, piece), 1)

    def write(tile: int) -> list[Launch]:
        shader = ElementShader(target, kernel.inputs)
        shader.load("bin_of", kernel.root.args[0])
        shader.atomic("counts", kernel.output, ["Add"])
        holes = {"parts": parts, "piece": piece, "length": length, "bins": bins}
        return [shader.launch("histogram", HISTOGRAM, rows * parts, THREADS, tile=tile, **holes)]

    tile = bins if isinstance(bins, int) else TILE
    ladder = [(TILE - bins, lambda: write(tile)), (variants.OTHERWISE, lambda: write(0))]
    return [fill(kernel.output, 0, target), *variants.first_that_holds(ladder)]
