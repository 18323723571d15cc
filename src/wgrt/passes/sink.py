"""Choose layouts by moving views past elementwise work.

`f(view(x))` becomes `view(f(x))` wherever the view can be undone. So an epilogue lies in the index space of the product
that it follows, tensors stay in the order in which they were produced, and transposes meet and cancel. That is how a
network of convolutions becomes channels-last with no rule about convolutions.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgrt.ir import build, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node, View


def sink_views(roots: Sequence[Node]) -> list[Node]:
    return graph.rewrite(roots, _Sinker().rule)


class _Sinker:
    def __init__(self) -> None:
        self.statistics: set[Node] = set()  # reductions, and what is computed from them alone

    def rule(self, node: Node, args: list[Node]) -> Node:
        if isinstance(node, graph.Map):
            return _copy(args[0]) if node.op == "copy" else self._map(node, args)
        if isinstance(node, graph.Reduce):
            order = views.permutation(args[0]) if not args[0].constant else None
            source = args[0] if order is None else args[0].args[0]
            result = build.reduce(node.op, source, node.axes if order is None else [order[k] for k in node.axes])
            self.statistics.add(result)
            return result if order is None else views.transpose(result, order)
        if isinstance(node, graph.Concat):
            return _concat(node, args)
        return build.rebuild(node, args)

    def _map(self, node: graph.Map, args: Sequence[Node]) -> Node:
        shape = args[0].shape
        used = set().union(*map(views.used_axes, args))
        small = tuple(dim if k in used else 1 for k, dim in enumerate(shape))
        if small != shape:  # compute first, then broadcast
            return views.broadcast(self._map(node, [views.view(a, small, graph.axes(small)) for a in args]), shape)
        lead = _lead(args)
        # A norm stays in the space of its reduction, with which it shares a kernel, unless that moves too.
        normalises = any(isinstance(arg, View) and arg.inverse is None and arg.args[0] in self.statistics for arg in args)
        moves = isinstance(lead, View) and not (normalises and views.permutation(lead) is None)
        if isinstance(lead, View) and moves:
            args = [lead.args[0] if arg is lead else views.undo(lead, arg) for arg in args]
        result = build.elementwise(node.op, args, node.dtype)
        if self.statistics.intersection(args):
            self.statistics.add(result)
        return views.like(lead, [result]) if isinstance(lead, View) and moves else result


def _lead(args: Sequence[Node]) -> Node | None:
    """The operand whose layout the result takes: the one computed last, since only its kernel can take an epilogue."""
    whole = [
        arg
        for arg in args
        if not arg.constant and not isinstance(arg, graph.Index) and (not isinstance(arg, View) or arg.inverse is not None)
    ]
    return max(whole, key=lambda arg: arg.depth - isinstance(arg, View), default=None)


def _concat(node: graph.Concat, args: Sequence[Node]) -> Node:
    lead = _lead(args)
    order = None if lead is None else views.permutation(lead)
    if order is None or not all(isinstance(arg, View) or arg.constant for arg in args):
        return build.rebuild(node, args)
    back = [order.index(k) for k in range(len(order))]
    return views.transpose(build.concat([views.transpose(arg, back) for arg in args], order[node.axis]), order)


def _copy(x: Node) -> Node:
    """Keep a request for a layout only if the last axis is not already contiguous in memory."""
    if not isinstance(x, View) or fold.is_weight(x) or x.shape[-1:] in ((), (1,)):
        return x
    last = graph.axes(x.shape)[-1]
    rest = graph.flatten(x.index, x.args[0].shape) - last, *(x for bound in x.bounds for x in bound)
    contiguous = all(sym.as_atom(last) not in sym.variables(x) for x in rest)
    return x if contiguous else build.elementwise("copy", [x])
