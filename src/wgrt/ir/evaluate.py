"""What each kind of node means, in NumPy. It folds constants, and is the reference that kernels are tested against."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import singledispatch
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.errors import InvalidArgument, OutOfMemory
from wgrt.ir import dtypes, graph, limits
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim, Shape


def _divide(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return a / b if dtypes.is_float(a.dtype) else (a - np.fmod(a, b)) // b


def _power(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if dtypes.is_float(a.dtype):
        return np.power(a, b)
    return np.where(b >= 0, np.power(a, np.abs(b)), np.power(a, b & 1) * (np.abs(a) == 1))


def _checked_index(index: np.ndarray, extent: np.ndarray) -> np.ndarray:
    if ((index < -extent) | (index >= extent)).any():
        raise IndexError
    return np.where(index < 0, index + extent, index)


OPERATIONS: dict[str, Callable[..., Any]] = {
    "cast": lambda x: x,  # to the node's type, rounding as that type does
    "convert": lambda x: x,  # between float types, leaving the rounding to whoever stores the result
    "bitcast": lambda x: x,  # to a type of the same width
    "copy": lambda x: x,  # asks for the elements to be in memory in this order
    "check": _checked_index,  # an index that may count from the end, as int32; out of range is an error
    "where": np.where,
    "neg": np.negative,
    "abs": np.abs,
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": _divide,  # integers truncate
    "div_exact": np.divide,  # of floats, correctly rounded, which a GPU's own division is not
    "rem": np.fmod,  # with the sign of the dividend
    "pow": _power,
    "min": np.minimum,
    "max": np.maximum,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "not": np.invert,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "isnan": np.isnan,
    "floor": np.floor,
    "ceil": np.ceil,
    "round": np.rint,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "log": np.log,
    "expm1": np.expm1,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
}
PREDICATES = frozenset({"equal", "less", "less_equal", "isnan"})


def index_error(origin: str) -> InvalidArgument:
    return InvalidArgument(f"{origin} got an index that is out of range. Check the ids or indices in the inputs.")


def evaluate(
    root: Node, known: Mapping[Node, np.ndarray] | None = None, sizes: Mapping[str, int] | None = None
) -> np.ndarray:
    """The value of `root`, given the values of its inputs and the sizes of the run. With neither, it is folded."""
    if known is None and root.constant and not root.foldable:
        raise errors.NotImplemented(
            f"A value that is needed at load comes from a tensor of {root.largest:,} elements, "
            f"and the limit is {limits.MAX_FOLDED:,}."
        )
    values = dict(known or {})
    order = graph.walk([root], stop=values.__contains__)
    if not root.foldable:
        _check_sizes(order, dict(sizes or {}))
    readers = Counter(arg for node in order if node not in values for arg in node.args)
    for node in order:
        if node not in values:
            values[node] = apply(node, [values[arg] for arg in node.args], sizes or {})
            readers.subtract(node.args)
            for arg in node.args:
                if not readers[arg]:
                    values.pop(arg, None)
    with np.errstate(all="ignore"):
        return values[root].astype(root.dtype, copy=False)


def _check_sizes(nodes: Sequence[Node], sizes: dict[Any, Any]) -> None:
    for node in nodes:
        if dtypes.nbytes(node.dtype, shape := _concrete(node.shape, sizes)) > limits.MAX_HOST_BYTES:
            raise OutOfMemory(
                f"{node.origin or 'The model'} needs a {node.dtype} tensor of shape {list(shape)}, "
                f"but one on the host may have {limits.MAX_HOST_BYTES:,} bytes."
            )


def apply(node: Node, args: Sequence[np.ndarray], sizes: Mapping[str, int]) -> np.ndarray:
    """One node, given the values of its arguments. Narrow floats may come back in their working type."""
    with np.errstate(all="ignore"):
        return np.asarray(_meaning(node, args, dict(sizes)))


def _concrete(shape: Shape, sizes: dict[Any, Any]) -> tuple[int, ...]:
    return tuple(sym.evaluate(dim, sizes) for dim in shape)


def _over(shape: Shape, expressions: Sequence[Dim], sizes: dict[Any, Any]) -> list[Any]:
    """Index expressions as arrays that broadcast to the shape."""
    grids = np.indices(_concrete(shape, sizes), sparse=True)
    values = sizes | {f"i{k}": grid for k, grid in enumerate(grids)}
    return [sym.evaluate(x, values) for x in expressions]


def _widen(array: np.ndarray) -> np.ndarray:
    return array.astype(dtypes.working(array.dtype), copy=False)


@singledispatch
def _meaning(node: Node, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    raise TypeError(f"{node} has no value")


@_meaning.register
def _(node: graph.Constant, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return node.array


@_meaning.register
def _(node: graph.Sizes, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return np.array(_concrete(node.values, sizes), node.dtype).reshape(_concrete(node.shape, sizes))


@_meaning.register
def _(node: graph.Index, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    (value,) = _over(node.shape, [node.value], sizes)
    return np.broadcast_to(np.asarray(value).astype(node.dtype), _concrete(node.shape, sizes))


@_meaning.register
def _(node: graph.Map, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    if node.op == "copy":
        return args[0]
    if node.op == "add" and node.dtype == dtypes.STRING:
        length = sum(len(text) for arg in args for text in arg.flat)
        if length > limits.MAX_CHARACTERS:
            raise OutOfMemory(f"{node.origin} joins {length:,} characters, and the limit is {limits.MAX_CHARACTERS:,}.")
    if node.op == "bitcast":
        return args[0].astype(node.args[0].dtype, copy=False).view(node.dtype)
    try:
        result = np.asarray(OPERATIONS[node.op](*map(_widen, args)))
    except IndexError:
        raise index_error(node.origin) from None
    return result.astype(node.dtype if node.op == "cast" else dtypes.working(node.dtype), copy=False)


@_meaning.register
def _(node: graph.View, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    source, shape = args[0], _concrete(node.shape, sizes)
    own = graph.axes(node.shape)
    if node.inverse is not None and graph.flatten(node.index, node.args[0].shape) == graph.flatten(own, node.shape):
        return source.reshape(shape)
    if not node.bounds and all(x == 0 or x in own for x in node.index) and len(set(node.index) - {0}) == source.ndim:
        order = sorted(range(source.ndim), key=lambda k: own.index(node.index[k]))
        if source.shape == tuple(shape[own.index(x)] for x in node.index):
            kept = [dim if x != 0 and x in node.index else 1 for x, dim in zip(own, shape)]
            return np.broadcast_to(source.transpose(order).reshape(kept), shape)
    position = _over(node.shape, node.index, sizes)
    if not node.bounds:
        return np.broadcast_to(np.asarray(source[tuple(position)], source.dtype), shape)
    inside: Any = True
    for bound in node.bounds:
        x, extent = _over(node.shape, bound, sizes)
        inside = inside & (x >= 0) & (x < extent)
    clipped = tuple(np.clip(x, 0, dim - 1) for x, dim in zip(position, source.shape))
    return np.broadcast_to(np.where(inside, np.asarray(source[clipped], source.dtype), args[1]), shape)


@_meaning.register
def _(node: graph.Concat, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return np.concatenate(args, node.axis)


@_meaning.register
def _(node: graph.Gather, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return np.asarray(args[0][tuple(args[1:])], args[0].dtype)


@_meaning.register
def _(node: graph.Reduce, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    operation: Any = OPERATIONS[node.op]
    return operation.reduce(_widen(args[0]), node.axes, dtype=node.dtype, keepdims=True)


@_meaning.register
def _(node: graph.Standalone, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return node.meaning(*args)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    rows = a.reshape(*b.shape[:-2], -1, a.shape[-1])
    return (_widen(rows) @ _widen(b)).reshape(*a.shape[:-1], b.shape[-1])


@_meaning.register
def _(node: graph.MatMul, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    return _matmul(*args)


@_meaning.register
def _(node: graph.PackedMatMul, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    a, b = args
    b = b.reshape(*b.shape[:-1], -1, 4).swapaxes(-1, -2).reshape(*b.shape[:-2], a.shape[-1], -1)
    return _matmul(a.astype(np.int32), b.astype(np.int32))


@_meaning.register
def _(node: graph.Update, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    result, start = args[0].copy(), sym.evaluate(node.start, sizes)
    result.swapaxes(0, node.axis)[start : start + args[1].shape[node.axis]] = args[1].swapaxes(0, node.axis)
    return result


@_meaning.register
def _(node: graph.Attention, args: Sequence[np.ndarray], sizes: dict[Any, Any]) -> Any:
    scores, _, values, *_ = args
    weights = np.exp(_widen(scores) - scores.max(-1, keepdims=True))
    weights /= weights.sum(-1, keepdims=True)
    weights = np.where(np.isnan(weights), 0, weights) if node.nan_to_zero else weights
    return _matmul(weights.reshape(*_concrete(node.shape[:-1], sizes), -1), values)
