"""Constructors for the nodes that compute. Each settles empty tensors and trivial cases, then folds what it can."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wgrt.errors import OutOfMemory
from wgrt.ir import dtypes, fold, graph, guards, limits, views
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import PREDICATES
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim, Shape

# A kernel can bind only so many buffers, so a long concatenation is made of short ones.
_CONCAT_WIDTH = 4
FEW_ROWS = 4  # up to which a product is bound by reading its matrix, and runs as a sum down the columns


def full(shape: Shape, value: object, dtype: np.dtype) -> Node:
    return views.broadcast(fold.constant(value, dtype), shape)


def index(shape: Shape, value: Dim, dtype: np.dtype = dtypes.I32) -> Node:
    """A tensor of an expression in `axes(shape)`, whose values fit 32 bits."""
    return fold.finish(graph.Index(shape, dtype, (), value))


def elementwise(op: str, args: Sequence[Node], dtype: np.dtype | None = None) -> Node:
    """`op` on arguments of one shape. Float32 may be mixed with a narrow float, which the result then has."""
    if dtype is None:
        operands = args[1:] if op == "where" else args
        dtype = dtypes.BOOL if op in PREDICATES else min((arg.dtype for arg in operands), key=dtypes.bits)
    if op == "isnan" or (op == "cast" and dtypes.is_float(dtype)):
        args = [before_float64(args[0])]
    if op in ("less", "less_equal") and (answer := _certain_order(op, args)) is not None:
        return full(args[0].shape, answer, dtype)
    kept = _unchanged_operand(op, args)
    if kept is not None and kept.dtype == dtype:
        return kept
    return fold.finish(graph.Map(args[0].shape, dtype, tuple(args), op))


def before_float64(node: Node) -> Node:
    """The same values as float32, if a float64 node only widens them. Those need no step of the host."""
    widens = isinstance(node, graph.Map) and node.op == "cast" and node.dtype == dtypes.F64
    if widens and dtypes.working(node.args[0].dtype) == dtypes.F32:
        return elementwise("cast", node.args, dtypes.F32)
    return node


def _expression(node: Node) -> Dim | None:
    """The elements of an integer tensor in terms of their position, if they are known."""
    if isinstance(node, graph.Index):
        return node.value
    value = fold.uniform_value(node) if dtypes.kind(node.dtype) in "iu" else None
    return None if value is None else int(value)


def _certain_order(op: str, args: Sequence[Node]) -> bool | None:
    """The answer to a comparison of positions that is the same everywhere. A mask then varies along fewer axes."""
    left, right = map(_expression, args)
    if left is None or right is None or args[0].dtype not in (dtypes.I32, dtypes.I64):
        return None
    condition = right - left - int(op == "less")
    return True if sym.proves(condition) else False if sym.proves(sym.negate(condition)) else None


def _unchanged_operand(op: str, args: Sequence[Node]) -> Node | None:
    if op in ("cast", "convert"):
        return args[0]
    if op == "where" and (condition := fold.uniform_value(args[0])) is not None:
        return args[1] if condition else args[2]
    neutral = {"add": 0, "sub": 0, "mul": 1, "div": 1, "pow": 1}.get(op)
    if op in ("and", "or") and args[0].dtype == dtypes.BOOL:
        neutral = op == "and"
    if neutral is not None and fold.uniform_value(args[1]) == neutral:
        return args[0]
    if op in ("add", "mul", "and", "or") and neutral is not None and fold.uniform_value(args[0]) == neutral:
        return args[1]
    return None


def concat(parts: Sequence[Node], axis: int) -> Node:
    first = parts[0]
    shape = (*first.shape[:axis], sum(part.shape[axis] for part in parts), *first.shape[axis + 1 :])
    parts = [part for part in parts if part.shape[axis] != 0] or [first]
    if len(parts) > _CONCAT_WIDTH and not all(map(fold.is_weight, parts)):
        step = -(-len(parts) // _CONCAT_WIDTH)
        parts = [concat(parts[k : k + step], axis) for k in range(0, len(parts), step)]
    return parts[0] if len(parts) == 1 else fold.finish(graph.Concat(shape, first.dtype, tuple(parts), axis))


def gather(source: Node, coordinates: Sequence[Node]) -> Node:
    return fold.finish(graph.Gather(coordinates[0].shape, source.dtype, (source, *coordinates)))


def identity(op: str, dtype: np.dtype) -> float:
    """The value that leaves a reduction unchanged."""
    lowest, highest = dtypes.limits(dtype)
    return {"add": 0, "mul": 1, "max": lowest, "min": highest}[op]


def reduce(op: str, source: Node, axes: Sequence[int]) -> Node:
    shape = tuple(1 if k in axes else dim for k, dim in enumerate(source.shape))
    dtype = dtypes.working(source.dtype)
    if source.size == 0:
        return full(shape, identity(op, dtype), dtype)
    if shape == source.shape:
        return elementwise("convert", [source], dtype)
    if op == "add" and dtypes.kind(dtype) in "iu" and fold.uniform_value(source) == 1:  # a mask of ones is counted
        return views.broadcast(fold.sizes(sym.product(source.shape[k] for k in axes), dtype), shape)
    if not guards.at_most(sym.product(source.shape[k] for k in axes), limits.MAX_REDUCED):
        lengths = guards.show(*(source.shape[k] for k in axes))
        raise OutOfMemory(f"A reduction is over {lengths} elements, and the limit is {limits.MAX_REDUCED:,}.")
    real = tuple(k for k in sorted(axes) if source.shape[k] != 1)
    return fold.finish(graph.Reduce(shape, dtype, (source,), op, real))


def matmul(a: Node, b: Node) -> Node:
    """`[*batch, *rows, k]` times `[*batch, k, n]`."""
    shape = (*a.shape[:-1], b.shape[-1])
    if b.size == 0:
        return full(shape, 0, a.dtype)
    if (dtypes.is_float(a.dtype) or a.dtype == dtypes.I32) and a.shape[-1] != 1:
        return fold.finish(graph.MatMul(shape, a.dtype, (a, b)))
    # The matmul templates work in floats and int32.
    return views.reshape(elementwise("convert", [simplified(product_as_sum(a, b))], a.dtype), shape)


def product_as_sum(a: Node, b: Node) -> graph.Reduce:
    """The definition of `matmul`, with an axis of 1 in the place of `k`. Nothing is folded into it or out of it."""
    terms, k = (*a.shape, b.shape[-1]), len(a.shape) - 1
    own, wide = graph.axes(terms), dtypes.working(a.dtype)
    left = graph.View(terms, a.dtype, (a,), own[:-1], (), None)
    right = graph.View(terms, b.dtype, (b,), (*own[: len(b.shape) - 2], *own[-2:]), (), None)
    each = graph.Map(terms, wide, (left, right), "mul")
    return graph.Reduce((*a.shape[:-1], 1, b.shape[-1]), wide, (each,), "add", (k,))


def simplified(total: graph.Reduce) -> Node:
    """A `product_as_sum` as the constructors make it, for a graph that is not yet cut into kernels."""
    (each,) = total.args
    factors = [views.like(factor, factor.args) for factor in each.args if isinstance(factor, graph.View)]
    return reduce("add", elementwise("mul", factors, each.dtype), total.axes)


def reduced_size(node: graph.Reduce) -> Dim:
    return sym.product(node.args[0].shape[k] for k in node.axes)


def is_row_reduction(node: Node) -> bool:
    """Whether a node reduces its argument's innermost axis, along which neighbours are close in memory."""
    return isinstance(node, graph.Reduce) and all(dim == 1 for dim in node.shape[node.axes[-1] :])


def rebuild(node: Node, args: Sequence[Node]) -> Node:
    """`node` with other arguments of the same shapes, simplified again."""
    if tuple(args) == node.args:
        return node
    return views.like(node, args) if isinstance(node, graph.View) else graph.with_args(node, args)
