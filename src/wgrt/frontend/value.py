"""A tensor while an operator is lowered: a graph node with NumPy's operators and broadcasting."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from wgrt.errors import InvalidGraph
from wgrt.frontend.registry import require
from wgrt.ir import build, dtypes, fold, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.symbolic import Dim, Shape

Operand: TypeAlias = "Value | float | sym.Sym"
Axes: TypeAlias = "int | Iterable[int] | None"

# The kinds of element that an operation takes, unless it takes all.
_KINDS = {
    **dict.fromkeys(("floor", "ceil", "round", "sqrt", "exp", "log", "expm1", "log1p"), "f"),
    **dict.fromkeys(("sin", "cos", "atan", "tanh", "erf", "isnan", "div_exact"), "f"),
    **dict.fromkeys(("neg", "abs", "sub", "mul", "div", "rem", "pow", "less", "less_equal"), "fiu"),
    **dict.fromkeys(("not", "and", "or", "xor"), "iub"),
    "add": "fiuO",
    "min": "fiub",
    "max": "fiub",
    "shl": "iu",
    "shr": "iu",
}


def _operator(op: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    return lambda a, b: apply(op, b, a) if swapped else apply(op, a, b)


def _function(op: str) -> Callable[[Value], Value]:
    return lambda x: apply(op, x)


def _reduction(op: str) -> Callable[..., Value]:
    return lambda x, axes=None, keepdims=True: x.reduce(op, axes, keepdims)


class Value:
    __slots__ = ("node",)
    __array_ufunc__ = None

    def __init__(self, node: Node) -> None:
        self.node = node

    @property
    def shape(self) -> Shape:
        return self.node.shape

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    @property
    def rank(self) -> int:
        return len(self.node.shape)

    @property
    def size(self) -> Dim:
        return self.node.size

    def axis(self, axis: int, extra: int = 0) -> int:
        """An axis that may count from the end, of this tensor with `extra` more dimensions."""
        rank = self.rank + extra
        require(-rank <= axis < rank, f"axis {axis} is out of range for rank {rank}")
        return axis % rank

    def distinct_axes(self, axes: Axes, extra: int = 0) -> list[int]:
        listed = self.axes(axes, extra)
        require(len(set(listed)) == len(listed), f"axes {listed} repeat")
        return listed

    def axes(self, axes: Axes, extra: int = 0) -> list[int]:
        listed = range(self.rank) if axes is None else [axes] if isinstance(axes, int) else axes
        return [self.axis(axis, extra) for axis in listed]

    # Elementwise

    __add__, __radd__ = _operator("add"), _operator("add", swapped=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", swapped=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", swapped=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", swapped=True)
    __lt__, __gt__ = _operator("less"), _operator("less", swapped=True)
    __le__, __ge__ = _operator("less_equal"), _operator("less_equal", swapped=True)
    __and__, __or__, __xor__ = _operator("and"), _operator("or"), _operator("xor")
    __lshift__, __rshift__ = _operator("shl"), _operator("shr")
    equal, rem, maximum, minimum = _operator("equal"), _operator("rem"), _operator("max"), _operator("min")
    __neg__, __invert__, __abs__, isnan = _function("neg"), _function("not"), _function("abs"), _function("isnan")
    floor, ceil, round, sqrt = _function("floor"), _function("ceil"), _function("round"), _function("sqrt")
    exp, log, sin, cos, atan = _function("exp"), _function("log"), _function("sin"), _function("cos"), _function("atan")
    tanh, erf, expm1, log1p = _function("tanh"), _function("erf"), _function("expm1"), _function("log1p")
    div_exact = _operator("div_exact")

    def __eq__(self, other: Any) -> Any:
        """Elementwise, or a custom operator's `x == 0` would be the number False."""
        return False if other is None else self.equal(other)

    def __ne__(self, other: Any) -> Any:
        return True if other is None else ~self.equal(other)

    def __bool__(self) -> bool:
        raise TypeError("a tensor has no truth value while it is being compiled")

    def cast(self, dtype: np.dtype) -> Value:
        return Value(build.elementwise("cast", [self.node], dtype))

    def convert(self, dtype: np.dtype) -> Value:
        """Like `cast`, but between float types it need not round: the value keeps float32 until it is stored."""
        storage = dtypes.working(self.dtype) == dtypes.working(dtype)
        return Value(build.elementwise("convert" if storage else "cast", [self.node], dtype))

    def wide(self) -> Value:
        """In the type that arithmetic runs in, so that what follows keeps its range even if it is stored."""
        return self.convert(dtypes.working(self.dtype))

    def real(self) -> Value:
        """Like `wide`, but an integer becomes float32."""
        return self.wide() if dtypes.is_float(self.dtype) else self.cast(dtypes.F32)

    def bitcast(self, dtype: np.dtype) -> Value:
        require(dtypes.bits(dtype) == dtypes.bits(self.dtype), f"{self.dtype} and {dtype} differ in width")
        return self if dtype == self.dtype else Value(build.elementwise("bitcast", [self.node], dtype))

    def clamp(self, low: Operand, high: Operand) -> Value:
        return self.maximum(low).minimum(high)

    def contiguous(self) -> Value:
        """The same tensor, for a reader that needs its last axis to be consecutive in memory."""
        return Value(build.elementwise("copy", [self.node]))

    # Reductions keep their axes by default. Floats come out as float32, so that sums cannot overflow.

    def reduce(self, op: str, axes: Axes = None, keepdims: bool = True) -> Value:
        require(dtypes.kind(self.dtype) in "fiub", f"it cannot reduce {self.dtype} values")
        listed = self.axes(axes)
        result = Value(build.reduce(op, self.node, sorted(set(listed))))
        return result if keepdims else result.squeeze(listed)

    sum, prod, max, min = _reduction("add"), _reduction("mul"), _reduction("max"), _reduction("min")

    def mean(self, axes: Axes = None, keepdims: bool = True) -> Value:
        return self.sum(axes, keepdims) / sym.product(self.shape[k] for k in set(self.axes(axes)))

    # Views

    def reshape(self, *shape: Dim) -> Value:
        if not guards.same(sym.product(shape), self.size):
            raise ShapeError(f"shape {show(*self.shape)} cannot be reshaped to {show(*shape)}")
        return Value(views.reshape(self.node, shape))

    def transpose(self, *order: int) -> Value:
        return Value(views.transpose(self.node, self.axes(order)))

    def move(self, axis: int, to: int) -> Value:
        order = list(range(self.rank))
        order.insert(self.axis(to), order.pop(self.axis(axis)))
        return self.transpose(*order)

    def squeeze(self, axes: Axes) -> Value:
        listed = self.axes(axes)
        if not all(guards.same(self.shape[k], 1) for k in listed):
            raise ShapeError(f"axes {listed} of shape {show(*self.shape)} are not all 1")
        return self.reshape(*(dim for k, dim in enumerate(self.shape) if k not in listed))

    def unsqueeze(self, *axes: int) -> Value:
        listed, dims = self.distinct_axes(axes, extra=len(axes)), iter(self.shape)
        return self.reshape(*(1 if k in listed else next(dims) for k in range(self.rank + len(axes))))

    def along(self, axis: int, rank: int) -> Value:
        """A vector, shaped to broadcast along one axis of a tensor of this rank."""
        return self.reshape(*(self.size if k == axis % rank else 1 for k in range(rank)))

    def expand(self, *shape: Dim) -> Value:
        if shape == self.shape:
            return self
        node = self.node
        for k, (own, wanted) in enumerate(zip(self.shape[::-1], shape[::-1])):
            if own != 1 and not guards.same(own, wanted):
                if not guards.same(own, 1):
                    raise ShapeError(f"shape {show(*self.shape)} cannot be broadcast to {show(*shape)}")
                node = views.narrow(node, self.rank - 1 - k, 0, 1)
        require(self.rank <= len(shape), f"rank {self.rank} cannot be broadcast to rank {len(shape)}")
        return Value(views.broadcast(node, shape))

    def narrow(self, axis: int, start: Dim, count: Dim, step: Dim = 1) -> Value:
        """`count` elements that lie inside the axis. With a step, the caller must have made sure of that."""
        if step == 1 and count != 0 and not guards.at_most(start + count - self.shape[self.axis(axis)], 0):
            raise ShapeError(f"axis {axis} of shape {show(*self.shape)} is shorter than {show(start + count)[1:-1]}")
        return Value(views.narrow(self.node, self.axis(axis), start, count, step))

    def at(self, axis: int, position: Dim) -> Value:
        return self.narrow(axis, position, 1).squeeze(axis)

    def split(self, axis: int, sizes: Sequence[Dim]) -> list[Value]:
        if not guards.same(sum(sizes), self.shape[self.axis(axis)]):
            raise ShapeError(f"axis {axis} of shape {show(*self.shape)} cannot be split into {show(*sizes)}")
        return [self.narrow(axis, sum(sizes[:k]), size) for k, size in enumerate(sizes)]

    def chunks(self, axis: int, count: int) -> list[Value]:
        return self.split(axis, [guards.extent(self.shape[axis] // count)] * count)

    def view(self, shape: Shape, index: Sequence[Dim], fill: Operand | None = None) -> Value:
        """This tensor read at `index`, which is written in `graph.axes(shape)`. Outside it, the value is `fill`."""
        if fill is None:
            return Value(views.view(self.node, shape, index))
        filler = (fill if isinstance(fill, Value) else constant(fill, self.dtype)).reshape().node
        return Value(views.view(self.node, shape, index, bounds=zip(index, self.shape), fill=filler))

    def pad(self, axis: int, before: Dim, after: Dim, fill: Operand = 0) -> Value:
        axis = self.axis(axis)
        shape = with_dim(self.shape, axis, guards.extent(self.shape[axis] + before + after))
        return self.view(shape, [x - before if k == axis else x for k, x in enumerate(graph.axes(shape))], fill)

    def fit(self, axis: int, length: Dim, fill: Operand = 0) -> Value:
        """Cut or padded at the end of an axis."""
        return self.pad(axis, 0, length - self.shape[axis], fill)

    def repeat(self, axis: int, count: Dim) -> Value:
        """`numpy.repeat`."""
        axis = self.axis(axis)
        shape = with_dim(self.shape, axis, self.shape[axis] * count)
        own = graph.axes(shape)
        return self if count == 1 else self.view(shape, with_dim(own, axis, own[axis] // count))

    def gather(self, coordinates: Sequence[Value]) -> Value:
        """This tensor read at int32 coordinates that are in range and broadcast together."""
        shape = broadcast_shapes(*(coordinate.shape for coordinate in coordinates))
        if self.size == 0 and 0 not in shape:
            raise ShapeError(f"there is nothing to take from a tensor of shape {show(*self.shape)}")
        return Value(build.gather(self.node, [coordinate.expand(*shape).node for coordinate in coordinates]))

    def take(self, axis: int, indices: Value) -> Value:
        """`numpy.take`, with int32 indices that are in range."""
        axis = self.axis(axis)
        shape = (*self.shape[:axis], *indices.shape, *self.shape[axis + 1 :])
        own = [positions(shape, x) for x in graph.axes(shape)]
        placed = indices.reshape(*indices.shape, *[1] * (self.rank - axis - 1))
        return self.gather([*own[:axis], placed, *own[axis + indices.rank :]])

    def checked_index(self, extent: Dim) -> Value:
        """Indices that may count from the end, as int32 from the start. One that is out of range fails the run."""
        require(dtypes.kind(self.dtype) in "iu", f"indices must be integers, not {self.dtype}")
        return apply("check", self, Value(fold.sizes(extent, dtypes.I32)), dtype=dtypes.I32)


def with_dim(shape: Shape, axis: int, dim: Dim) -> Shape:
    return (*shape[:axis], dim, *shape[axis + 1 :])


def constant(value: Any, dtype: np.dtype | None = None) -> Value:
    return Value(fold.constant(value, dtype))


def full(shape: Shape, value: Any, dtype: np.dtype) -> Value:
    return Value(build.full(shape, value, dtype))


def positions(shape: Shape, expression: Dim, dtype: np.dtype = dtypes.I32) -> Value:
    """A tensor of an expression in `graph.axes(shape)`."""
    return Value(build.index(shape, expression, dtype))


def iota(shape: Shape, axis: int, dtype: np.dtype = dtypes.I32) -> Value:
    return positions(shape, graph.axes(shape)[axis], dtype)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result: list[Dim] = [1] * max(map(len, shapes))
    for shape in shapes:
        for k, dim in enumerate(shape, len(result) - len(shape)):
            if dim == 1:
                continue
            if result[k] == 1 or (guards.same(result[k], dim) and isinstance(dim, int)):
                result[k] = dim
            elif not guards.same(result[k], dim) and not guards.same(dim, 1):
                if not guards.same(result[k], 1):
                    raise ShapeError(f"shapes {' and '.join(show(*s) for s in shapes)} cannot be broadcast together")
                result[k] = dim
    return tuple(result)


def apply(op: str, *operands: Operand, dtype: np.dtype | None = None) -> Value:
    """An elementwise operation. A Python number takes the type of the tensors, in its full working precision."""
    typed = operands[1:] if op == "where" else operands
    types = {dtypes.working(x.dtype) for x in typed if isinstance(x, Value)} or {dtypes.F32}
    if len(types) > 1 and op != "check":  # not `require`, since NumPy is slow to name a type
        raise InvalidGraph(f"the operands have different types: {', '.join(map(str, types))}")
    (operand,) = types if len(types) == 1 else [dtypes.I32]
    if op in _KINDS and dtypes.kind(operand) not in _KINDS[op]:
        raise InvalidGraph(f"it cannot take {operand} values")
    values = [x if isinstance(x, Value) else _number(x, operand) for x in operands]
    shape = broadcast_shapes(*(value.shape for value in values))
    return Value(build.elementwise(op, [value.expand(*shape).node for value in values], dtype))


def _number(x: float | sym.Sym, dtype: np.dtype) -> Value:
    if not isinstance(x, sym.Sym):
        return constant(x, dtype)
    return Value(fold.sizes(x, dtypes.I32)).cast(dtype) if dtypes.is_float(dtype) else Value(fold.sizes(x, dtype))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    require(condition.dtype == dtypes.BOOL, f"a condition must be bool, not {condition.dtype}")
    return apply("where", condition, a, b)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first = next((part for part in parts if part.size != 0), parts[0])
    axis = first.axis(axis)
    nodes = []
    for part in parts:
        require(dtypes.working(part.dtype) == dtypes.working(first.dtype), "the parts have different types")
        if part.size == 0 and first.size != 0:
            continue
        shape = with_dim(first.shape, axis, part.shape[axis]) if part.rank == first.rank else ()
        if part.rank != first.rank or not all(map(guards.same, part.shape, shape)):
            raise ShapeError(f"shapes {show(*first.shape)} and {show(*part.shape)} cannot be joined along axis {axis}")
        nodes.append(part.expand(*shape).convert(first.dtype).node)
    return Value(build.concat(nodes, axis))


def stack(parts: Sequence[Value], axis: int) -> Value:
    return concat([part.unsqueeze(axis) for part in parts], axis)


def matmul(a: Value, b: Value) -> Value:
    """`numpy.matmul`."""
    require(a.rank > 0 and b.rank > 0, "a scalar cannot be in a matrix product")
    require(dtypes.working(a.dtype) == dtypes.working(b.dtype), f"the operands are {a.dtype} and {b.dtype}")
    require(dtypes.kind(a.dtype) in "fiu", f"it cannot multiply {a.dtype} values")
    if a.rank == 1:
        return matmul(a.unsqueeze(0), b).squeeze(-2 if b.rank > 1 else -1)
    if b.rank == 1:
        return matmul(a, b.unsqueeze(1)).squeeze(-1)
    if not guards.same(a.shape[-1], b.shape[-2]):
        raise ShapeError(f"shapes {show(*a.shape)} and {show(*b.shape)} cannot be multiplied")
    depth = b.shape[-2] if isinstance(b.shape[-2], int) else a.shape[-1]
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    # One matrix on the right is shared by all the rows on the left.
    b = b.reshape(*b.shape[-2:]) if sym.product(b.shape[:-2]) == 1 else b.expand(*batch, *b.shape[-2:])
    a, b = a.expand(*batch, a.shape[-2], depth), b.expand(*b.shape[:-2], depth, b.shape[-1])
    return Value(build.matmul(a.node, b.node))
