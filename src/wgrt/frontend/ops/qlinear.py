"""The operators of ONNX Runtime's quantiser. Most dequantise, apply an ordinary operator, and quantise."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from wgrt.frontend.ops.activation import leaky_relu, sigmoid
from wgrt.frontend.ops.fused import embed_layer_norm, plus
from wgrt.frontend.ops.linear import transposed
from wgrt.frontend.ops.pool import average_pool, global_average_pool
from wgrt.frontend.ops.quantise import (
    dequantise,
    dynamic_quantise,
    matmul_integer,
    quantise,
    requantise,
    saturated,
)
from wgrt.frontend.registry import MICROSOFT, attributes_of, op, present, require, standard
from wgrt.frontend.value import Value, concat, constant, where

Inputs = Sequence[Value | None]


@op("MatMulIntegerToFloat", domain=MICROSOFT)
def matmul_integer_to_float(
    a: Value,
    b: Value,
    a_scale: Value,
    b_scale: Value,
    a_zero: Value | None = None,
    b_zero: Value | None = None,
    bias: Value | None = None,
) -> Value:
    product = matmul_integer(a, b, a_zero, b_zero).real() * (a_scale.wide() * b_scale.wide())
    return plus(product, bias).convert(b_scale.dtype)


@op("DynamicQuantizeMatMul", domain=MICROSOFT)
def dynamic_quantise_matmul(
    a: Value, b: Value, b_scale: Value, b_zero: Value | None = None, bias: Value | None = None
) -> Value:
    quantised, scale, zero = dynamic_quantise(a)
    return matmul_integer_to_float(quantised, b, scale, b_scale, zero, b_zero, bias)


@op("QGemm", domain=MICROSOFT)
def quantised_gemm(
    a: Value,
    a_scale: Value,
    a_zero: Value,
    b: Value,
    b_scale: Value,
    b_zero: Value | None = None,
    c: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    total = plus(matmul_integer(transposed(a, transA), transposed(b, transB), a_zero, b_zero), c)
    scale = a_scale * alpha * b_scale
    return (
        total.real() * scale if y_scale is None else requantise(total, scale, y_scale, present(y_zero, "y_zero_point"))
    )


def _between(inputs: Inputs, count: int, lower: Callable[..., Value]) -> Value:
    """The inputs are `count` tensors, each followed by its scale and zero point, and then those of the result."""
    require(len(inputs) - 3 * count in (1, 2), f"it takes {3 * count + 2} inputs, not {len(inputs)}")
    tensors = [present(x, "tensor") for x in inputs[: 3 * count : 3]]
    scales = [present(x, "scale").reshape() for x in (*inputs[1 : 3 * count : 3], inputs[3 * count])]
    y = lower(*map(dequantise, tensors, scales, inputs[2::3]))
    zero = inputs[-1] if len(inputs) == 3 * count + 2 else None
    return quantise(y, scales[-1], constant(0, tensors[0].dtype) if zero is None else zero)


def _register(name: str, count: int, lower: Callable[..., Value]) -> None:
    @op(f"QLinear{name}", domain=MICROSOFT)
    @attributes_of(lower)
    def quantised(*inputs: Value | None, **attributes: Any) -> Value:
        return _between(inputs, count, lambda *operands: lower(*operands, **attributes))


@attributes_of(average_pool)
def _average_pool(x: Value, *, channels_last: int = 0, **attributes: Any) -> Value:
    axis = -1 if channels_last else 1
    return average_pool(x.move(axis, 1), **attributes).move(1, axis)


def _global_average_pool(x: Value, *, channels_last: int = 0) -> Value:
    axis = -1 if channels_last else 1
    return global_average_pool(x.move(axis, 1)).move(1, axis)


_register("Add", 2, Value.__add__)
_register("Mul", 2, Value.__mul__)
_register("Sigmoid", 1, sigmoid)
_register("LeakyRelu", 1, leaky_relu)
_register("GlobalAveragePool", 1, _global_average_pool)
_register("AveragePool", 1, _average_pool)


@op("QLinearSoftmax", domain=MICROSOFT)
def qlinear_softmax(
    x: Value,
    x_scale: Value,
    x_zero: Value | None = None,
    y_scale: Value | None = None,
    y_zero: Value | None = None,
    *,
    axis: int = -1,
    **attributes: Any,
) -> Value:
    """Its attribute `opset` says which Softmax it was made from."""
    require(attributes.keys() == {"opset"}, "its attributes are axis and opset")
    weights = standard("Softmax", attributes["opset"]).lower(dequantise(x, x_scale, x_zero), axis=axis)
    steps = (
        constant(1, x_scale.dtype).div_exact(present(y_scale, "y_scale").reshape()).floor()
    )  # ONNX Runtime rounds this down
    return saturated(weights * steps, present(y_zero, "y_zero_point").reshape(), x.dtype)


@op("QLinearWhere", domain=MICROSOFT)
def qlinear_where(condition: Value, *inputs: Value | None) -> Value:
    return _between(inputs, 2, lambda a, b: where(condition, a, b))


@op("QLinearConcat", domain=MICROSOFT)
def qlinear_concat(y_scale: Value, y_zero: Value, *inputs: Value | None, axis: int) -> Value:
    return _between([*inputs, y_scale, y_zero], max(len(inputs) // 3, 1), lambda *parts: concat(parts, axis))


@op("QEmbedLayerNormalization", domain=MICROSOFT)
def quantised_embed_layer_norm(ids: Value, *inputs: Value | None, epsilon: float = 1e-12) -> list[Value]:
    require(len(inputs) == 17, f"it takes 18 inputs, not {1 + len(inputs)}")
    words, places, segments, gamma, beta = (
        None if table is None else dequantise(table, present(scale, "scale"), zero)
        for table, scale, zero in zip(inputs[1:6], inputs[7:12], inputs[12:])
    )
    return embed_layer_norm(ids, inputs[0], words, places, segments, gamma, beta, inputs[6], epsilon=epsilon)[:2]
