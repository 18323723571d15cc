"""Write a product with very few rows as a sum down the columns of its matrix, as one token of a language model has.

Such sums can share a kernel: a gate with its up-projection, and a product with the RMS norm in front of it. The norm's
factor is the same along the sum, so it moves after it, and every workgroup sees the whole row and can find it.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from wgrt.ir import build, dtypes, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Shape
from wgrt.passes.sink import sink_views

MAX_STEPS = 8  # of the elementwise work that is looked through


def fuse_matvecs(roots: Sequence[Node]) -> list[Node]:
    inner = {node.args[1] for node in graph.walk(roots) if isinstance(node, graph.Attention)}

    def rule(node: Node, args: list[Node]) -> Node:
        if isinstance(node, graph.MatMul) and node not in inner and dtypes.is_float(node.dtype):
            a, b = args
            if (
                b.constant
                and len(b.shape) == 2
                and not a.constant
                and sym.proves(build.FEW_ROWS - sym.product(a.shape[:-1]))
                and b.shape[1] % 4 == 0
            ):
                return _as_sum(a, b, node)
        return build.rebuild(node, args)

    rewritten = graph.rewrite(roots, rule)
    return rewritten if rewritten == list(roots) else sink_views(rewritten)


def _factors(node: Node, steps: int = MAX_STEPS) -> list[tuple[str, Node]]:
    """`node` as a chain of `mul` and `div`, the first being `mul`."""
    if isinstance(node, graph.Map) and steps and all(dtypes.is_float(arg.dtype) for arg in node.args):
        if node.op in ("cast", "convert") and dtypes.bits(node.dtype) >= 16:
            return _factors(node.args[0], steps - 1)
        if node.op == "mul":
            return [factor for arg in node.args for factor in _factors(arg, steps - 1)]
        if node.op == "div":
            return [*_factors(node.args[0], steps - 1), ("div", node.args[1])]
    return [("mul", node)]


def _statistic(node: Node, terms: Shape, steps: int = MAX_STEPS) -> Node | None:
    """Something computed from sums along the row, with those sums taken for each column instead."""
    shape = (*terms[:-2], 1, terms[-1])
    if node.constant or (not views.used_axes(node) and not isinstance(node, graph.Map | graph.Reduce)):
        return views.broadcast(views.reshape(node, (*node.shape, 1)), shape)
    if isinstance(node, graph.Reduce) and node.args[0].shape == terms[:-1] and node.axes == (len(terms) - 2,):
        return build.reduce(node.op, views.view(node.args[0], terms, graph.axes(terms)[:-1]), node.axes)
    if not isinstance(node, graph.Map) or not steps:
        return None
    args = [_statistic(arg, terms, steps - 1) for arg in node.args]
    return None if None in args else build.elementwise(node.op, list(filter(None, args)), node.dtype)


def _as_sum(a: Node, b: Node, product: Node) -> Node:
    terms, row = (*a.shape, b.shape[1]), (*a.shape[:-1], 1)
    inside, outside = [], []
    for op, factor in _factors(a):
        source = factor.args[0] if views.is_broadcast(factor) and not factor.constant else None
        moved = _statistic(source, terms) if source is not None and source.shape == row else None
        inside += [(op, factor)] * (moved is None)
        outside += [] if moved is None else [(op, moved)]

    def chain(first: Node, factors: list[tuple[str, Node]]) -> Node:
        return reduce(lambda x, factor: build.elementwise(factor[0], [x, factor[1]], dtypes.F32), factors, first)

    inside = inside if inside[:1] and inside[0][0] == "mul" else [("mul", build.full(a.shape, 1, dtypes.F32)), *inside]
    left = chain(inside[0][1], inside[1:]) if outside else a
    total = chain(build.simplified(build.product_as_sum(left, b)), outside)
    return views.reshape(build.elementwise("convert", [total], product.dtype), product.shape)
