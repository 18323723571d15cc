"""Views: reshapes, transposes, slices, broadcasts, pads and windows as index maps that compose and never copy."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import lru_cache

from wgrt.ir import fold, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node, View, at, axes
from wgrt.ir.symbolic import Dim, Shape

# Composing views can double an expression each time. Past this length, they stay a chain.
_LONGEST_INDEX = 600
_LONGEST_CHAIN = 8  # after which the elements are stored


def view(
    source: Node,
    shape: Shape,
    index: Sequence[Dim],
    *,
    bounds: Iterable[tuple[Dim, Dim]] = (),
    fill: Node | None = None,
    inverse: Sequence[Dim] | None = None,
) -> Node:
    """`source` read at `index`, which is written in `axes(shape)`. See `graph.View`."""
    if 0 in shape:
        return fold.empty(shape, source.dtype)
    bounds = [bound for bound in bounds if not sym.in_range(*bound)]
    if fill is not None and source.size == 0:
        return view(fill, shape, ())
    index = [0 if dim == 1 else x for x, dim in zip(index, source.shape, strict=True)]
    if isinstance(source, graph.Index) and not bounds:
        return fold.finish(graph.Index(shape, source.dtype, (), *at(source.shape, index, [source.value])))
    # A view of a weight is left whole: it is the layout in which the weight will be stored.
    if isinstance(source, View) and not fold.is_weight(source) and _can_compose(source, fill if bounds else None):
        inner = [at(source.shape, index, bound) for bound in source.bounds]
        return view(
            source.args[0],
            shape,
            at(source.shape, index, source.index),
            bounds=[*bounds, *((x, n) for x, n in inner)],
            fill=source.args[1] if inner else fill,
            inverse=None if inverse is None or source.inverse is None else at(source.shape, source.inverse, inverse),
        )
    if not source.constant and _chain(source) == _LONGEST_CHAIN:
        source = graph.intern(graph.Map(source.shape, source.dtype, (source,), "copy"))
    if bounds:
        assert fill is not None
        return fold.finish(View(shape, source.dtype, (source, fill), tuple(index), tuple(dict.fromkeys(bounds)), None))
    if shape == source.shape and tuple(index) == axes(shape):
        return source
    reverse = None if inverse is None else tuple(inverse)
    return fold.finish(View(shape, source.dtype, (source,), tuple(index), (), reverse))


def _chain(node: Node) -> int:
    views = 0
    while isinstance(node, View) and views < _LONGEST_CHAIN:
        node, views = node.args[0], views + 1
    return views


def _can_compose(inner: View, fill: Node | None) -> bool:
    if inner.bounds and fill is not None and fill is not inner.args[1]:
        return False
    return sum(map(_length, inner.expressions())) < _LONGEST_INDEX


def _length(x: Dim) -> int:
    derived = (atom for monomial in sym.terms_of(x) for atom in monomial if atom.indexed and not atom.name)
    return len(sym.terms_of(x)) + sum(_length(arg) for atom in derived for arg in atom.args)


def like(node: View, args: Sequence[Node]) -> Node:
    """The same view of other arguments."""
    fill = args[1] if node.bounds else None
    return view(args[0], node.shape, node.index, bounds=node.bounds, fill=fill, inverse=node.inverse)


def undo(node: View, other: Node) -> Node:
    """`other`, which has the shape of the invertible view `node`, laid out like the view's source."""
    assert node.inverse is not None
    return view(other, node.args[0].shape, node.inverse, inverse=node.index)


@lru_cache(maxsize=4096)
def _regroup(old: Shape, new: Shape) -> tuple[Dim, ...]:
    """The position in `old` of each element of `new`, dividing only among the dimensions that change."""
    position, most = axes(new), min(len(old), len(new))
    head = next((k for k in range(most) if old[k] != new[k]), most)
    tail = next((k for k in range(most - head) if old[-1 - k] != new[-1 - k]), most - head)
    middle = slice(head, len(new) - tail)
    offset = graph.flatten(position[middle], new[middle])
    return (*position[:head], *graph.unflatten(offset, old[head : len(old) - tail]), *position[middle.stop :])


def reshape(source: Node, shape: Shape) -> Node:
    if shape == source.shape:
        return source
    if 0 in shape:
        return fold.empty(shape, source.dtype)
    return view(source, shape, _regroup(source.shape, shape), inverse=_regroup(shape, source.shape))


def transpose(source: Node, order: Sequence[int]) -> Node:
    if list(order) == sorted(order):
        return source
    shape = tuple(source.shape[k] for k in order)
    new, old = axes(shape), axes(source.shape)
    return view(source, shape, [new[order.index(k)] for k in range(len(order))], inverse=[old[k] for k in order])


def broadcast(source: Node, shape: Shape) -> Node:
    """Each dimension of `source`, counted from the end, is 1 or known to equal that of `shape`."""
    if shape == source.shape:
        return source
    added = len(shape) - len(source.shape)
    stretched = any(new != 1 and old == 1 for old, new in zip((*[1] * added, *source.shape), shape))
    return view(source, shape, axes(shape)[added:], inverse=None if stretched else (*[0] * added, *axes(source.shape)))


def narrow(source: Node, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Node:
    shape = (*source.shape[:axis], count, *source.shape[axis + 1 :])
    if shape == source.shape and (start, step) == (0, 1):
        return source
    return view(source, shape, [start + x * step if k == axis else x for k, x in enumerate(axes(shape))])


def is_reshape(node: Node) -> bool:
    """Whether a node is a view that keeps every element at its row-major offset."""
    if not isinstance(node, View) or node.inverse is None:
        return False
    source = node.args[0]
    return node.index == _regroup(source.shape, node.shape) or (
        graph.flatten(node.index, source.shape) == graph.flatten(axes(node.shape), node.shape)
    )


def without_reshape(node: Node) -> Node:
    return node.args[0] if is_reshape(node) else node


def is_broadcast(node: Node) -> bool:
    """Whether a node is a view that only stretches dimensions of 1, at the same rank."""
    if not isinstance(node, View) or node.bounds or len(node.index) != len(node.shape):
        return False
    dims = zip(node.args[0].shape, node.shape, node.index, axes(node.shape))
    return all(old == 1 or (old == new and x == own) for old, new, x, own in dims)


def used_axes(node: Node) -> set[int]:
    """The axes along which the elements of a node can differ."""
    if fold.uniform_value(node) is not None:
        return set()
    own = axes(node.shape)
    if not isinstance(node, View | graph.Index):
        return {k for k, x in enumerate(own) if x != 0}
    used = frozenset().union(*map(sym.variables, node.expressions()))
    return {k for k, x in enumerate(own) if sym.as_atom(x) in used}
