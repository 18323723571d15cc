"""Write a sum of two products as one product over both lengths of `k`, as a residual block with a projection has.

That saves a dispatch, and a trip of the result through memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from wgrt.ir import build, dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.passes.projection import Projection, is_neutral, origin_of, projections, weights_fit, with_row


def join_summed_products(roots: Sequence[Node]) -> list[Node]:
    users = graph.users_of(roots)
    terms = {p.end: p for p in projections(users) if len(users[p.end]) == 1 and _can_join(p)}
    pairs = {
        node: [terms[arg] for arg in node.args]
        for node in users
        if isinstance(node, graph.Map) and node.op == "add" and len(terms.keys() & node.args) == 2
    }
    new: dict[Node, Node] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        if node in pairs and weights_fit(pairs[node]) and _have_type(pairs[node], node.dtype):
            with graph.originating(f"{origin_of(pairs[node])}\n{node.origin}"):
                new[node] = _join(pairs[node], new)
        else:
            new[node] = build.rebuild(node, args)
        return new[node]

    return graph.rewrite(roots, rule) if pairs else list(roots)


def _can_join(projection: Projection) -> bool:
    """No vector of the left operand may lie across the seam. A scale goes into the weight, unless that would round."""
    left, weight = projection.product.args
    if sym.proves(build.FEW_ROWS - sym.product(left.shape[:-1])):  # it will be written as a sum
        return False
    return weight.shape[0] % 8 == 0 and (weight.dtype == dtypes.F32 or is_neutral("mul", projection.scale))


def _have_type(pair: Sequence[Projection], dtype: np.dtype) -> bool:
    return all(operand.dtype == dtype for p in pair for operand in p.product.args)


def _join(pair: Sequence[Projection], new: Mapping[Node, Node]) -> Node:
    lefts = [new[p.product.args[0]] for p in pair]
    weights = [with_row("mul", p.product.args[1], p.scale) for p in pair]
    product = build.matmul(build.concat(lefts, len(lefts[0].shape) - 1), build.concat(weights, 0))
    return with_row("add", product, build.elementwise("add", [p.bias for p in pair]))
