"""The passes, in order."""

from __future__ import annotations

from wgrt.ir import fold, graph, views
from wgrt.ir.graph import Node
from wgrt.ir.program import Program
from wgrt.passes.attention import recognise_attention
from wgrt.passes.merge import merge_products
from wgrt.passes.sink import sink_views


def optimise(program: Program, max_head: int) -> Program:
    """A program whose roots are ready to be stored. `max_head` is the widest head that fused attention can take."""
    roots = merge_products(recognise_attention(sink_views(program.roots()), max_head))
    fetched = len(program.fetches)
    taken: set[Node] = set()
    for number, root in enumerate(roots):
        base = views.without_reshape(root)
        if number < fetched and isinstance(base, graph.Input):
            continue
        # An output needs a buffer of its own, with its elements in order.
        if (
            base in taken
            or isinstance(base, graph.Input | graph.View | graph.Index | graph.Sizes)
            or fold.is_weight(base)
        ):
            with graph.originating(root.origin):
                roots[number] = base = graph.Map(root.shape, root.dtype, (root,), "copy")
        taken.add(base)
    return program.with_roots(roots)
