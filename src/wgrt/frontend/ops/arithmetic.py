"""Arithmetic, comparison, logic and elementary functions."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import reduce

from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, apply, full, where
from wgrt.ir import build, dtypes, fold, graph

_LARGEST = float(dtypes.info(dtypes.F32).max)


def _direct(name: str, operation: str, arity: int, kinds: str) -> None:
    def lower(*operands: Value) -> Value:
        require(len(operands) == arity, f"it takes {arity} inputs, not {len(operands)}")
        require(dtypes.kind(operands[0].dtype) in kinds, f"it is not defined for {operands[0].dtype}")
        return apply(operation, *operands)

    op(name, since=7 if arity == 2 else 1)(lower)


for _name in ("Add", "Sub", "Mul", "Div", "Less"):
    _direct(_name, _name.lower(), 2, "fiu")
for _name in ("Sqrt", "Exp", "Expm1", "Log", "Log1p", "Sin", "Cos", "Atan", "Tanh", "Erf"):
    _direct(_name, _name.lower(), 1, "f")
for _name in ("Floor", "Ceil", "Round", "IsNaN"):
    _direct(_name, _name.lower(), 1, "f")
for _name in ("And", "Or", "Xor", "Not"):
    _direct(_name, _name.lower(), 1 if _name == "Not" else 2, "b")
    _direct(f"Bitwise{_name}", _name.lower(), 1 if _name == "Not" else 2, "iu")
_direct("Neg", "neg", 1, "fi")
_direct("Abs", "abs", 1, "fiu")
_direct("Equal", "equal", 2, "fiubO")
_direct("LessOrEqual", "less_equal", 2, "fiu")
op("Where")(where)


@op("Greater", since=7)
def greater(a: Value, b: Value) -> Value:
    return a > b


@op("GreaterOrEqual")
def greater_or_equal(a: Value, b: Value) -> Value:
    return a >= b


@op("Sum")
def sum_(first: Value, *rest: Value) -> Value:
    return reduce(Value.__add__, rest, first)


@op("Mean")
def mean(first: Value, *rest: Value) -> Value:
    return sum_(first, *rest) / (1 + len(rest))


@op("Max")
def max_(first: Value, *rest: Value) -> Value:
    return reduce(Value.maximum, rest, first)


@op("Min")
def min_(first: Value, *rest: Value) -> Value:
    return reduce(Value.minimum, rest, first)


@op("Reciprocal")
def reciprocal(x: Value) -> Value:
    return 1 / x


@op("Sign")
def sign(x: Value) -> Value:
    positive = where(x > 0, full((), 1, x.dtype), x)
    return positive if dtypes.kind(x.dtype) == "u" else where(x < 0, -1, positive)


@op("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    one_of("fmod", fmod, (0, 1))
    divisor = fold.uniform_value(b.node) if b.size == 1 and b.rank <= a.rank and b.dtype == a.dtype else None
    if isinstance(a.node, graph.Sizes) and not fmod and divisor is not None and divisor > 0:
        # One expression serves for sizes of either sign, and for those that divide and those that do not.
        rests = [x - x // int(divisor) * int(divisor) for x in a.node.values]
        return Value(fold.sizes(rests, a.dtype)).reshape(*a.shape)
    rest = a.rem(b)
    if fmod or dtypes.kind(a.dtype) == "u":
        return rest
    return where(~rest.equal(0) & ((rest < 0) ^ (b < 0)), rest + b, rest)


def square_root(x: Value) -> Value:
    """That of an integer is rounded down. A step of Newton's makes it exact, which a float's is not."""
    if dtypes.is_float(x.dtype):
        return x.sqrt()
    guess = x.real().sqrt().cast(x.dtype).maximum(1)
    root = (guess + x / guess) / 2
    return where(root > x / root.maximum(1), root - 1, root).maximum(0)


def _integer_power(x: Value, exponent: Value) -> Value:
    """A whole exponent is taken as an integer, since in floats 5 ** 3 may come out as 124.99999."""
    whole = (exponent >= 0) & exponent.equal(exponent.floor())
    exact = apply("pow", x, where(whole, exponent, 0).cast(x.dtype))
    return where(whole, exact, apply("pow", x.cast(exponent.dtype), exponent).cast(x.dtype))


@op("Pow", since=7)
def power(x: Value, exponent: Value) -> Value:
    fixed = fold.uniform_value(exponent.node) if exponent.size == 1 and exponent.rank <= x.rank else None
    if fixed in (2, 3):
        return x * x if fixed == 2 else x * x * x
    if fixed == 0.5:
        return square_root(x)
    if fixed == -0.5 and dtypes.is_float(x.dtype):
        return 1 / x.sqrt()
    if dtypes.is_float(exponent.dtype) and not dtypes.is_float(x.dtype):
        return _integer_power(x, exponent.wide())
    return apply("pow", x, exponent.convert(dtypes.working(x.dtype))).convert(x.dtype)


@op("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    one_of("direction", direction, ("LEFT", "RIGHT"))
    return x << y if direction == "LEFT" else x >> y


@op("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    x = Value(build.before_float64(x.node))
    largest = float(dtypes.info(dtypes.working(x.dtype)).max)
    none = full(x.shape, False, dtypes.BOOL)
    return (x > largest if detect_positive else none) | (x < -largest if detect_negative else none)


@op("Clip")
def clip_by_attributes(x: Value, *, min: float = -_LARGEST, max: float = _LARGEST) -> Value:
    return x.clamp(min, max)


@op("Clip", since=11)
def clip(x: Value, low: Value | None = None, high: Value | None = None) -> Value:
    x = _without_infinity(x, -1) if low is None else x.maximum(low.reshape())
    return _without_infinity(x, 1) if high is None else x.minimum(high.reshape())


def _without_infinity(x: Value, sign: int) -> Value:
    """A bound that is left out is the type's largest number. A float16 that is still held wider keeps its range."""
    if not dtypes.is_float(x.dtype):
        return x
    return where(x.equal(sign * math.inf), sign * float(dtypes.info(x.dtype).max), x)


def _odd(x: Value, of_magnitude: Callable[[Value], Value]) -> Value:
    result = of_magnitude(abs(x))
    return where(x < 0, -result, result)


def _half_exp(x: Value) -> Value:
    """For where the whole would overflow."""
    return (x - 1).exp() * (math.e / 2)


_DERIVED: dict[str, Callable[[Value], Value]] = {
    "Tan": lambda x: x.sin() / x.cos(),
    "Asin": lambda x: 2 * (x / (1 + ((1 - x) * (1 + x)).sqrt())).atan(),
    "Acos": lambda x: 2 * ((1 - x) / (1 + x)).sqrt().atan(),
    "Sinh": lambda x: _odd(x, lambda a: where(a > 80, _half_exp(a), (a.expm1() - (-a).expm1()) / 2)),
    "Cosh": lambda x: where(abs(x) > 80, _half_exp(abs(x)), (x.exp() + (-x).exp()) / 2),
    "Asinh": lambda x: _odd(
        x, lambda a: where(a > 1e9, a.log() + math.log(2), (a + a * a / (1 + (1 + a * a).sqrt())).log1p())
    ),
    "Acosh": lambda x: where(x > 1e9, x.log() + math.log(2), (x - 1 + (x - 1).sqrt() * (x + 1).sqrt()).log1p()),
    "Atanh": lambda x: _odd(x, lambda a: (2 * a / (1 - a)).log1p() / 2),
}
for _name, _definition in _DERIVED.items():
    op(_name)(_definition)
