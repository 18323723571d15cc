"""A product on subgroup matrices whose sums must not grow long. Those of each chunk of `k` are added up outside."""

from __future__ import annotations

from typing import Any

from wgrt.ir import symbolic as sym
from wgrt.kernels.hooks import render, store_all
from wgrt.kernels.matmul.on_units import RESULTS, Layout
from wgrt.kernels.matmul.walk import operands
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch

OPENING = """
#if chunks
var totals: array<array<{{ total }}, {{ share }}>, {{ rows|length }}>;
for (var start = 0u; start < {{ walk.depth }}; start += {{ chunk }}u) {
#else
{
  const start = 0u;
#endif
  let end = min(start + {{ chunk }}u, {{ walk.depth }});
  workgroupBarrier();
"""

FINISH_BAND = """
#for row, planes in results
var sum{{ loop.index0 }} = {{ reading.format(*planes, row=row) }};
#if chunks
if (start > 0u) { sum{{ loop.index0 }} += totals[band][{{ loop.index0 }}]; }
if (end < {{ depth }}) { totals[band][{{ loop.index0 }}] = sum{{ loop.index0 }}; }
#endif
#endfor
if (end == {{ depth }}) {{ stores }}
"""


def finish(
    layout: Layout, kind: str, template: str, declarations: str, chunk: int, reading: str, **holes: Any
) -> list[Launch]:
    """The template sums from `start` to `end`. `reading` makes a result of its sums in each plane, and of its `row`."""
    kernel, results = layout.walk.kernel, layout.results()
    chunks = not sym.proves(chunk - operands(kernel)[1].rows)
    stores = store_all((f"row0 + {row}", "col0 + c", f"sum{k}") for k, (row, _) in enumerate(results))
    band = render(FINISH_BAND, results=results, reading=reading, chunks=chunks, depth=layout.walk.depth, stores=stores)
    holes |= {"chunk": chunk, "chunks": chunks, "share": len(results), "total": types.name(kernel.anchors[0].dtype, 4)}
    return layout.finish(kind, OPENING + template + RESULTS + "}", declarations, finish_band=band, **holes)
