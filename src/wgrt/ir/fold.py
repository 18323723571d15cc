"""Constant folding. Small results are computed as their nodes are made, including those that hold symbolic sizes, so
the Shape, Gather and Concat chains of exporters never reach a kernel. Large ones wait until a kernel reads them.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.ir import dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import apply, evaluate
from wgrt.ir.graph import Constant, Node, Sizes
from wgrt.ir.symbolic import Dim, Shape

SMALL = 64  # elements
_FINEST = 1 << 12  # the largest denominator of a size in floats, which is far from underflow in any type


def constant(value: Any, dtype: np.dtype | None = None) -> Node:
    array = np.asarray(value, dtype)
    node = Constant(array.shape, array.dtype, (), array)
    return graph.intern(node) if array.size <= SMALL else node


def empty(shape: Shape, dtype: np.dtype) -> Node:
    """A tensor with no elements. Its other dimensions may be symbolic."""
    return graph.intern(Constant(shape, dtype, (), np.empty([d if isinstance(d, int) else 1 for d in shape], dtype)))


def sizes(values: Any, dtype: np.dtype = dtypes.I64) -> Node:
    """A tensor of `Dim`s, given as one or as nested lists."""
    array = np.asarray(values, object)
    if not any(isinstance(x, sym.Sym) for x in array.flat):
        return constant(np.array(array.tolist(), dtypes.I64).reshape(array.shape).astype(dtype))
    return graph.intern(Sizes(array.shape, dtype, (), tuple(array.flat)))


def elements(node: Node) -> np.ndarray | None:
    """The elements of a Constant, or of a Sizes as an array of `Dim`s."""
    if isinstance(node, Sizes):
        return np.array(node.values, object).reshape([guards.pin(dim) for dim in node.shape])
    return node.array if isinstance(node, Constant) else None


def uniform_value(node: Node) -> Any:
    """The value of every element, if they are all the same constant; None otherwise."""
    while isinstance(node, graph.View) and not node.bounds:
        node = node.args[0]
    if isinstance(node, Constant) and 0 < node.array.size <= SMALL:
        array = node.array.reshape(-1)
        if array.tobytes() == array[:1].tobytes() * array.size:
            return array[0]
    return None


def is_weight(node: Node) -> bool:
    """Whether a node is better computed once at load and stored: it is constant and no larger than its sources.

    A transposed matrix is, which is how weights get the layout that their kernel reads. A broadcast or a dequantised
    tensor is not.
    """
    if isinstance(node, Constant):
        return True
    return node.foldable and sym.proves(node.source_bytes * 3 // 2 + SMALL - node.nbytes)


def materialise(node: Node) -> Node:
    """A constant node as a Constant, computed now."""
    return constant(evaluate(node))


def finish(node: Node) -> Node:
    """A node that was just made: folded if it can be, and interned."""
    if node.size == 0:
        return empty(node.shape, node.dtype)
    small = isinstance(node.size, int) and node.size <= SMALL
    if small and all(isinstance(arg, Constant | Sizes) for arg in node.args):
        if node.constant:
            array = apply(node, [arg.array for arg in node.args if isinstance(arg, Constant)], {})
            return graph.intern(Constant(node.shape, node.dtype, (), array.copy()))
        folded = _fold_sizes(node) if dtypes.kind(node.dtype) in "iub" else None
    else:
        folded = _fold_scaled_sizes(node) if small and _truncates(node) else None
    if folded is not None and all(_fits(x, node.dtype) for x in folded.flat):
        return sizes(folded, node.dtype)
    return graph.intern(node)


def _fits(x: Dim, dtype: np.dtype) -> bool:
    """Expressions do not wrap around as the type does, so one that leaves its range is left to a kernel."""
    if not isinstance(x, sym.Sym) or dtype == dtypes.I64:
        return True
    low, high = map(int, dtypes.limits(dtype))
    return guards.decide(x - low) and guards.decide(high - x)


def _truncating_divide(a: Dim, b: Dim) -> Dim:
    if guards.same(b, 0, likely=False):
        raise guards.ShapeError("a size is divided by zero")
    sign_a, sign_b = (1 if guards.decide(x) else -1 for x in (a, b))
    return sign_a * sign_b * ((a * sign_a) // guards.extent(b * sign_b))


def _holds(condition: Dim) -> bool:
    return guards.decide(condition, likely=sym.estimate(condition) >= 0)


_ON_SIZES: dict[str, Callable[..., Any]] = {
    "neg": operator.neg,
    "abs": lambda a: sym.maximum(a, -a),
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _truncating_divide,
    "rem": lambda a, b: a - b * _truncating_divide(a, b),
    "min": sym.minimum,
    "max": sym.maximum,
    "equal": lambda a, b: guards.same(a, b, likely=False),
    "less": lambda a, b: _holds(b - a - 1),
    "less_equal": lambda a, b: _holds(b - a),
    "where": lambda c, a, b: a if c else b,
    "copy": lambda a: a,
}


def _fold_sizes(node: Node) -> np.ndarray | None:
    if any(not atom.indexed for x in node.expressions() for atom in sym.variables(x)):
        if isinstance(node, graph.Index):
            shape = tuple(map(guards.pin, node.shape))
            values = [graph.at(shape, position, [node.value])[0] for position in np.ndindex(shape)]
            return np.array(values, object).reshape(shape)
        return None
    if any(arg.size == 0 or not sym.proves(SMALL - arg.size) for arg in node.args):
        return None
    args = [np.asarray(elements(arg)) for arg in node.args]
    if isinstance(node, graph.Gather):
        return apply(node, args, {}) if all(arg.constant for arg in node.args[1:]) else None
    args = [arg.astype(object) for arg in args]
    if isinstance(node, graph.View | graph.Concat):
        return apply(node, args, {})
    if isinstance(node, graph.Reduce) and node.op in ("add", "mul"):
        return (np.sum if node.op == "add" else np.prod)(args[0], node.axes, keepdims=True)
    if isinstance(node, graph.Map) and node.op == "cast" and dtypes.bits(node.dtype) >= 32:
        return args[0]
    if isinstance(node, graph.Map) and node.op in _ON_SIZES:
        return np.asarray(np.frompyfunc(_ON_SIZES[node.op], len(args), 1)(*args), object)
    return None


# Sizes that pass through floats, as in `int(height * 0.5)` or `ceil(width / 7)`


@dataclass(frozen=True)
class _Ratio:
    """A float that is `top / bottom`: exactly if `bottom` is a power of two, and otherwise rounded once."""

    top: Dim
    bottom: int = 1

    @property
    def exact(self) -> bool:
        return self.bottom.bit_count() == 1


def _truncates(node: Node) -> bool:
    is_cast = isinstance(node, graph.Map) and node.op == "cast" and not node.constant
    return is_cast and node.dtype in (dtypes.I32, dtypes.I64) and dtypes.is_float(node.args[0].dtype)


def _ratio_of(x: Any) -> _Ratio | None:
    if isinstance(x, int | sym.Sym):
        return _Ratio(x)
    return _Ratio(*float(x).as_integer_ratio()) if np.isfinite(x) else None


def _on_ratios(op: str, a: _Ratio, b: _Ratio | None = None) -> _Ratio | None:
    if op in ("floor", "ceil"):
        return _Ratio(a.top // a.bottom if op == "floor" else sym.ceildiv(a.top, a.bottom))
    if op in ("cast", "convert"):
        return a
    if op == "neg":
        return _Ratio(-a.top, a.bottom)
    if b is None or not (a.exact and b.exact):
        return None
    if op in ("add", "sub", "min", "max"):
        bottom = max(a.bottom, b.bottom)
        return _Ratio(_ON_SIZES[op](a.top * (bottom // a.bottom), b.top * (bottom // b.bottom)), bottom)
    if op == "mul" and (isinstance(a.top, int) or isinstance(b.top, int)):
        return _Ratio(a.top * b.top, a.bottom * b.bottom)
    if op in ("div", "div_exact") and isinstance(b.top, int) and b.top != 0:
        return _Ratio(a.top * (b.bottom if b.top > 0 else -b.bottom), a.bottom * abs(b.top))
    return None


def _fold_scaled_sizes(node: Node) -> np.ndarray | None:
    """The elements of a cast to integers, if integer arithmetic on the sizes gives just what the floats would.

    It does while every numerator fits the mantissa, since a quotient is then never rounded to a whole number.
    """

    def computed(n: Node) -> bool:
        small = isinstance(n.size, int) and 0 < n.size <= SMALL and not isinstance(n, graph.Input | graph.Call)
        fixed = all(atom.indexed for x in n.expressions() for atom in sym.variables(x))
        return small and fixed and dtypes.is_float(n.dtype) and dtypes.bits(n.dtype) >= 16

    ratios: dict[Node, np.ndarray] = {}
    conditions: list[Dim] = []
    for n in graph.walk(node.args, stop=lambda n: not computed(n)):
        if not (computed(n) or isinstance(n, Sizes)):
            return None
        args = [ratios[arg] for arg in n.args]
        if (known := elements(n)) is not None:
            result = np.frompyfunc(_ratio_of, 1, 1)(known)
        elif isinstance(n, graph.Map):
            result = np.frompyfunc(_on_ratios, 1 + len(args), 1)(n.op, *args) if len(args) <= 2 else None
        else:
            result = apply(n, args, {}) if isinstance(n, graph.View | graph.Concat) else None
        ratios[n] = np.asarray(result, object)
        if any(x is None or x.bottom > _FINEST for x in ratios[n].flat):
            return None
        if computed(n):
            limit = 2 ** int(dtypes.info(n.dtype).nmant)
            conditions += (sym.all_of(limit - x.top, limit + x.top) for x in ratios[n].flat)
    if any(sym.proves(sym.negate(c)) for c in conditions) or not all(map(guards.decide, conditions)):
        return None
    whole = np.frompyfunc(lambda x: x.top if x.bottom == 1 else _truncating_divide(x.top, x.bottom), 1, 1)
    return np.asarray(whole(ratios[node.args[0]]), object)
