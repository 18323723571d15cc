"""The Reduce family, ArgMax and ArgMin."""

from __future__ import annotations

import math
from collections.abc import Callable

from wgrt.frontend import fetch
from wgrt.frontend.ops.arithmetic import square_root
from wgrt.frontend.registry import op
from wgrt.frontend.value import Value, iota, where
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError


def _log_sum_exp(x: Value, axes: list[int]) -> Value:
    top = x.real().max(axes)
    top = where(abs(top) < math.inf, top, 0)
    return (x.real() - top).exp().sum(axes).log() + top


def _roomy(x: Value) -> Value:
    """For a sum that may not fit an integer type, though what is made of it does."""
    return x.cast(dtypes.I64) if dtypes.kind(x.dtype) in "iu" and dtypes.bits(x.dtype) < 64 else x


def _sum_square(x: Value, axes: list[int]) -> Value:
    return (x * x).sum(axes)


_REDUCTIONS: dict[str, Callable[[Value, list[int]], Value]] = {
    "Sum": Value.sum,
    "Prod": Value.prod,
    "Max": Value.max,
    "Min": Value.min,
    "Mean": lambda x, axes: _roomy(x).mean(axes),
    "L1": lambda x, axes: abs(x).sum(axes),
    "L2": lambda x, axes: square_root(_sum_square(_roomy(x), axes)),
    "SumSquare": _sum_square,
    "LogSum": lambda x, axes: _roomy(x).sum(axes).real().log(),
    "LogSumExp": _log_sum_exp,
}


def _register(name: str, reduce: Callable[[Value, list[int]], Value]) -> None:
    @op(f"Reduce{name}")
    def lower(
        x: Value,
        listed: Value | None = None,
        *,
        axes: list[int] | None = None,
        keepdims: int = 1,
        noop_with_empty_axes: int = 0,
    ) -> Value:
        axes = axes if listed is None else fetch.ints(listed)
        axes = x.axes(axes or ([] if noop_with_empty_axes else None))
        result = reduce(x, axes).convert(x.dtype)
        return result if keepdims else result.squeeze(axes)


for _name, _reduce in _REDUCTIONS.items():
    _register(_name, _reduce)


def _log_add_exp(a: Value, b: Value) -> Value:
    top = a.maximum(b)
    return where(abs(top) < math.inf, top + (-abs(a - b)).exp().log1p(), top)


@op("LogCumSumExp")
def log_cum_sum_exp(x: Value, *, axis: int = 0) -> Value:
    """Each step doubles the number of terms that an element holds. No one shift would keep every prefix in range."""
    y, held = x.wide(), 1
    while guards.decide(x.shape[x.axis(axis)] - held - 1, likely=held < 1024):
        y, held = _log_add_exp(y, y.pad(axis, held, -held, -math.inf)), 2 * held
    return y.convert(x.dtype)


def _position_of(x: Value, best: Value, axis: int, keepdims: int, last: int) -> Value:
    if x.shape[axis] == 0:
        raise ShapeError("the axis is empty")
    wins = x.equal(best) | x.isnan() if dtypes.is_float(x.dtype) else x.equal(best)
    candidates = where(wins, iota(x.shape, x.axis(axis)), 0 if last else sym.MAX_SIZE)
    return candidates.reduce("max" if last else "min", axis, bool(keepdims)).cast(dtypes.I64)


@op("ArgMax")
def arg_max(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return _position_of(x, x.max(axis), axis, keepdims, select_last_index)


@op("ArgMin")
def arg_min(x: Value, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Value:
    return _position_of(x, x.min(axis), axis, keepdims, select_last_index)
