"""Activation functions, and softmax."""

from __future__ import annotations

import math
from collections.abc import Callable

from wgrt.frontend.ops.reduction import arg_max
from wgrt.frontend.ops.shape import flatten
from wgrt.frontend.registry import one_of, op
from wgrt.frontend.value import Value, iota, where
from wgrt.ir import dtypes


@op("Relu")
def relu(x: Value) -> Value:
    return x.maximum(0)


@op("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.01) -> Value:
    return where(x < 0, x * alpha, x)


@op("PRelu", since=7)
def prelu(x: Value, slope: Value) -> Value:
    return where(x < 0, x * slope, x)


@op("ThresholdedRelu")
def thresholded_relu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x > alpha, x, 0)


@op("Sigmoid")
def sigmoid(x: Value) -> Value:
    # WGSL leaves an overflow undefined, so the exponent is bounded; the result there is below the normal floats.
    return 1 / (1 + where(x < -88, 88, -x).exp())


@op("HardSigmoid")
def hard_sigmoid(x: Value, *, alpha: float = 0.2, beta: float = 0.5) -> Value:
    return (x * alpha + beta).clamp(0, 1)


@op("HardSwish")
def hard_swish(x: Value) -> Value:
    return x * hard_sigmoid(x, alpha=1 / 6)


@op("Elu")
def elu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x < 0, alpha * x.expm1(), x)


@op("Selu")
def selu(x: Value, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Value:
    return gamma * elu(x, alpha=alpha)


@op("Celu")
def celu(x: Value, *, alpha: float = 1.0) -> Value:
    return where(x < 0, alpha * (x / alpha).expm1(), x)


@op("Softplus")
def softplus(x: Value) -> Value:
    return x.maximum(0) + (-abs(x)).exp().log1p()


@op("Softsign")
def softsign(x: Value) -> Value:
    return x / (1 + abs(x))


@op("Shrink")
def shrink(x: Value, *, bias: float = 0.0, lambd: float = 0.5) -> Value:
    real = x.real()
    return where(real < -lambd, real + bias, where(real > lambd, real - bias, 0)).convert(x.dtype)


@op("Gelu")
def gelu(x: Value, *, approximate: str = "none") -> Value:
    one_of("approximate", approximate, ("none", "tanh"))
    if approximate == "tanh":
        return x * 0.5 * (1 + (x * math.sqrt(2 / math.pi) * (1 + 0.044715 * x * x)).tanh())
    return x * 0.5 * (1 + (x * math.sqrt(0.5)).erf())


@op("Softmax", since=13)
def softmax(x: Value, *, axis: int = -1) -> Value:
    powers = (x - x.max(axis)).exp()
    return powers / powers.sum(axis)


@op("LogSoftmax", since=13)
def log_softmax(x: Value, *, axis: int = -1) -> Value:
    # The largest terms are 1, and are counted apart: in one sum with them, small terms would be rounded away.
    shifted = x.wide() - x.max(axis)
    largest = shifted.equal(0)
    count, rest = largest.cast(shifted.dtype).sum(axis), where(largest, 0, shifted.exp()).sum(axis)
    return (shifted - (count.log() + (rest / count).log1p())).convert(x.dtype)


@op("Hardmax", since=13)
def hardmax(x: Value, *, axis: int = -1) -> Value:
    if x.shape[x.axis(axis)] == 0:
        return x
    return iota(x.shape, x.axis(axis)).equal(arg_max(x, axis=axis).cast(dtypes.I32)).cast(x.dtype)


def _on_flattened(name: str, along_axis: Callable[..., Value]) -> None:
    @op(name)
    def lower(x: Value, *, axis: int = 1) -> Value:
        if x.axis(axis) == x.rank - 1:
            return along_axis(x)
        return along_axis(flatten(x, axis=axis)).reshape(*x.shape)


_on_flattened("Softmax", softmax)
_on_flattened("LogSoftmax", log_softmax)
_on_flattened("Hardmax", hardmax)
