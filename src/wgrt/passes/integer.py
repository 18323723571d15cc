"""Run products of 8-bit values on packed dot products, whatever their zero points.

Each operand is an int8 plus an offset that is constant along `k`, so the product is that of the int8s plus terms in
their row and column sums. All of it is exact.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wgrt.ir import build, dtypes, fold, graph, packed, views
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node

_MIDDLES = {np.dtype(np.int8): 0, dtypes.U8: 128}


def pack_integer_products(roots: Sequence[Node]) -> list[Node]:
    def rule(node: Node, args: list[Node]) -> Node:
        if type(node) is graph.MatMul and node.dtype == dtypes.I32 and not node.constant:
            (a, b), rank = args, len(args[1].shape) - 2
            offset_a, offset_b = _offset_across(a, len(a.shape) - 1), _offset_across(b, rank)
            if offset_a is not None and offset_b is not None:
                return _product(a, offset_a, b, offset_b)
        return build.rebuild(node, args)

    return graph.rewrite(roots, rule)


def _offset(node: Node) -> Node | None:
    """A broadcast tensor whose difference from `node` is certain to fit an int8."""
    if isinstance(node, graph.View):
        inner = _offset(node.args[0])
        if inner is None or (node.bounds and fold.uniform_value(node.args[1]) != 0):
            return None
        # Padding is 0, which an 8-bit value less its zero point can be too. It must not be what the offset is read by.
        varies = {node.index[k] for k in views.used_axes(inner)}
        return None if any(x in varies for x, _ in node.bounds) else views.view(inner, node.shape, node.index)
    if not isinstance(node, graph.Map):
        return None
    if node.op == "cast" and node.args[0].dtype in _MIDDLES:
        return build.full(node.shape, _MIDDLES[node.args[0].dtype], dtypes.I32)
    if node.op == "sub" and isinstance(first := _source(node.args[0]), graph.Map) and first.op == "cast":
        middle, zero = _MIDDLES.get(first.args[0].dtype), node.args[1]
        if middle is not None and isinstance(zero, graph.View) and _holds(zero.args[0], first.args[0].dtype):
            source = zero.args[0]
            return views.like(zero, [build.elementwise("sub", [build.full(source.shape, middle, dtypes.I32), source])])
    return _offset(node.args[0]) if node.op == "copy" else None


def _source(node: Node) -> Node:
    """The tensor that all of the node's values come from."""
    return node.args[0] if isinstance(node, graph.View) and not node.bounds else node


def _holds(zero: Node, dtype: np.dtype) -> bool:
    """Whether an int32 tensor has only values of the 8-bit type."""
    if zero.constant:
        values = evaluate(zero)
        return bool((values.astype(dtype) == values).all())
    zero = views.without_reshape(zero)
    return isinstance(zero, graph.Map) and zero.op == "cast" and zero.args[0].dtype == dtype


def _offset_across(node: Node, axis: int) -> Node | None:
    """`_offset`, with `axis` cut to 1, if it is constant along that."""
    offset = _offset(node)
    return None if offset is None or axis in views.used_axes(offset) else views.narrow(offset, axis, 0, 1)


def _is_zero(node: Node) -> bool:
    source = node.args[0] if isinstance(node, graph.View) else node
    return source.constant and not evaluate(source).any()


def _centred(node: Node, offset: Node, axis: int) -> Node:
    """As int8, padded along `axis` to whole words."""
    small = build.elementwise("sub", [node, views.broadcast(offset, node.shape)])
    small = build.elementwise("cast", [small], np.dtype(np.int8))
    shape = tuple(sym.round_up(dim, 4) if k == axis else dim for k, dim in enumerate(node.shape))
    own = graph.axes(shape)
    return views.view(small, shape, own, bounds=[(own[axis], node.shape[axis])], fill=fold.constant(0, small.dtype))


def _product(a: Node, offset_a: Node, b: Node, offset_b: Node) -> Node:
    rank, last = len(b.shape) - 2, len(a.shape) - 1
    small_a, small_b = _centred(a, offset_a, last), _centred(b, offset_b, rank)
    result = packed.matmul(small_a, small_b)
    own = graph.axes(result.shape)

    def plus(by_row: Node, by_column: Node) -> Node:
        columns = views.view(by_column, result.shape, (*own[:rank], 0, own[-1]))
        return build.elementwise(
            "add", [result, build.elementwise("mul", [views.broadcast(by_row, result.shape), columns])]
        )

    if not _is_zero(offset_a):
        result = plus(offset_a, build.reduce("add", b, [rank]))
    if not _is_zero(offset_b):
        result = plus(build.reduce("add", build.elementwise("cast", [small_a], dtypes.I32), [last]), offset_b)
    return result
