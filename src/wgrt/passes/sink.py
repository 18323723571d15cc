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
from wgrt.ir.symbolic import Shape


def sink_views(roots: Sequence[Node]) -> list[Node]:
    return graph.rewrite(roots, _Sinker().rule)


class _Sinker:
    def __init__(self) -> None:
        self.statistics: set[Node] = set()  # reductions, and what is computed from them alone

    def rule(self, node: Node, args: list[Node]) -> Node:
        if isinstance(node, graph.Map):
            return _copy(args[0]) if node.op == "copy" else self._map(node, args)
        if isinstance(node, graph.Reduce):
            shape, owners = _split_axes(args[0])
            source = views.reshape(args[0], shape)
            order = _memory_order(views.reshape(_sole_operand(args[0]), shape))
            axes = [place for place, axis in enumerate(order) if owners[axis] in node.axes]
            result = build.reduce(node.op, views.transpose(source, order), axes)
            self.statistics.add(result)
            return views.reshape(_restore(result, order), node.shape)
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
        if isinstance(lead, View):
            # A norm moves only as far as its reduction did, since the two share a kernel.
            if not any(isinstance(a, View) and a.inverse is None and a.args[0] in self.statistics for a in args):
                inner = [lead.args[0] if arg is lead else views.undo(lead, arg) for arg in args]
                return views.like(lead, [self._compute(node, inner)])
            split, _ = _split_axes(lead)
            order = _memory_order(views.reshape(lead, split))
            inner = [views.transpose(views.reshape(arg, split), order) for arg in args]
            return views.reshape(_restore(self._compute(node, inner), order), shape)
        return self._compute(node, args)

    def _compute(self, node: graph.Map, args: Sequence[Node]) -> Node:
        result = build.elementwise(node.op, args, node.dtype)
        if self.statistics.intersection(args):
            self.statistics.add(result)
        return result


def _sole_operand(node: Node) -> Node:
    """What elementwise work is computed from, if all else in it is constant."""
    while isinstance(node, graph.Map) and node.op != "copy":
        operands = {arg for arg in node.args if not (arg.args[0] if isinstance(arg, View) else arg).constant}
        if len(operands) != 1:
            break
        (node,) = operands
    return node


def _split_axes(node: Node) -> tuple[Shape, list[int]]:
    """A finer shape for a view whose last axis jumps about in memory, and the axis that each of its own is part of.

    A group norm has one: channels and pixels are flattened together, and in memory the channels come last.
    """
    shape, own = node.shape, list(range(len(node.shape)))
    if isinstance(node, View) and node.inverse is not None and not node.constant and shape:
        last = graph.axes(shape)[-1]
        for atoms, stride in sym.by_index(graph.flatten(node.index, node.args[0].shape)).items():
            if stride == 1 and len(atoms) == 1 and atoms[0].kind == "div" and atoms[0].args[0] == last:
                inner = atoms[0].args[1]
                if shape[-1] % inner == 0:
                    return (*shape[:-1], shape[-1] // inner, inner), [*own, own[-1]]
    return shape, own


def _memory_order(node: Node) -> list[int]:
    """The axes of a view from the largest stride to the smallest, if that changes which is innermost or undoes it."""
    order = list(range(len(node.shape)))
    if not isinstance(node, View) or node.constant:
        return order
    offset = graph.flatten(node.index, node.args[0].shape)

    def at_end_of(axis: int | None) -> int:
        corner = [dim - 1 if k == axis else 0 for k, dim in enumerate(node.shape)]
        return sym.estimate(graph.at(node.shape, corner, [offset])[0])

    strides = {k: abs(at_end_of(k) - at_end_of(None)) / max(1, sym.estimate(node.shape[k]) - 1) for k in order}
    moving = [k for k in order if strides[k]]
    by_stride = sorted(moving, key=lambda k: -strides[k])
    if node.inverse is not None or by_stride[-1:] != moving[-1:]:
        for place, axis in zip(moving, by_stride):
            order[place] = axis
    return order


def _restore(node: Node, order: Sequence[int]) -> Node:
    return views.transpose(node, [order.index(k) for k in range(len(order))])


def _lead(args: Sequence[Node]) -> Node | None:
    """The operand whose layout the result takes: the one computed last, since only its kernel can take an epilogue."""
    whole = [
        arg
        for arg in args
        if not arg.constant
        and not isinstance(arg, graph.Index)
        and (not isinstance(arg, View) or arg.inverse is not None)
    ]
    return max(whole, key=lambda arg: arg.depth - isinstance(arg, View), default=None)


def _concat(node: graph.Concat, args: Sequence[Node]) -> Node:
    """Join the parts in the order that they all have in memory, if there is one."""
    orders = {tuple(_memory_order(arg)) for arg in args if not arg.constant and len(views.used_axes(arg)) > 1}
    if len(orders) != 1:
        return build.rebuild(node, args)
    (order,) = orders
    return _restore(build.concat([views.transpose(arg, order) for arg in args], order.index(node.axis)), order)


def _copy(x: Node) -> Node:
    """Keep a request for a layout only if the last axis is not already contiguous in memory."""
    if not isinstance(x, View) or fold.is_weight(x) or x.shape[-1:] in ((), (1,)):
        return x
    last = graph.axes(x.shape)[-1]
    rest = graph.flatten(x.index, x.args[0].shape) - last, *(x for bound in x.bounds for x in bound)
    contiguous = all(sym.as_atom(last) not in sym.variables(x) for x in rest)
    return x if contiguous else build.elementwise("copy", [x])
