"""The passes, in order."""

from __future__ import annotations

from wgrt.ir import fold, graph, views
from wgrt.ir.graph import Node
from wgrt.ir.program import Program
from wgrt.passes.attention import recognise_attention
from wgrt.passes.host import is_host_type, move_to_host
from wgrt.passes.integer import pack_integer_products
from wgrt.passes.matvec import fuse_matvecs
from wgrt.passes.merge import merge_products
from wgrt.passes.sink import sink_views
from wgrt.passes.sums import join_summed_products


def optimise(program: Program, max_head: int) -> Program:
    """A program whose roots are ready to be stored. `max_head` is the widest head that fused attention can take."""
    program = move_to_host(program)
    roots = sink_views(pack_integer_products(program.roots()))
    roots = fuse_matvecs(join_summed_products(merge_products(recognise_attention(roots, max_head))))
    arguments = sum(len(pause.args) for pause in program.pauses)
    outputs: set[Node] = set()
    for number, root in enumerate(roots):
        base, is_output = views.without_reshape(root), number >= arguments
        if isinstance(base, graph.Input) and (is_host_type(base.dtype) or not is_output):
            continue
        # A root needs a buffer with its elements in order, and an output needs one of its own.
        unwritten = isinstance(base, graph.Input | graph.View | graph.Index | graph.Sizes) or fold.is_weight(base)
        if unwritten or base in outputs:
            with graph.originating(root.origin):
                roots[number] = base = graph.Map(root.shape, root.dtype, (root,), "copy")
        outputs.update([base] * is_output)
    return program.with_roots(roots)
