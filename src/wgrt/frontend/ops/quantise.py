"""Linear quantisation. Products are taken in int32 and quotients are correctly rounded, so the results are exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgrt.frontend.ops.cast import cast_to
from wgrt.frontend.ops.conv import conv
from wgrt.frontend.registry import MICROSOFT, attributes_of, op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, constant, matmul, where, with_dim
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym


def _spread(parameter: Value, x: Value, axis: int, block_size: int = 0) -> Value:
    """A scale or a zero point, shaped to broadcast over `x`: for the tensor, for each slice or for each block."""
    require(block_size >= 0, f"block_size is {block_size}")
    if parameter.size == 1:
        return parameter.reshape()
    axis = x.axis(axis)
    if not block_size:
        require(parameter.rank == 1, f"a scale or zero point has rank {parameter.rank}, but there is no block_size")
        return parameter.expand(x.shape[axis]).along(axis, x.rank)
    blocks = parameter.expand(*with_dim(x.shape, axis, guards.extent(sym.ceildiv(x.shape[axis], block_size))))
    return blocks.repeat(axis, block_size).narrow(axis, 0, x.shape[axis])


def centred(x: Value, zero: Value | None) -> Value:
    """Quantised values less their zero point, as int32 or float32."""
    dtype = dtypes.F32 if dtypes.is_float(x.dtype) else dtypes.I32
    require(zero is None or zero.dtype == x.dtype, f"the zero point must be {x.dtype}, as its tensor is")
    return x.cast(dtype) if zero is None else x.cast(dtype) - zero.cast(dtype)


def saturated(steps: Value, zero: Value | None, dtype: np.dtype, saturate: int = 1) -> Value:
    """A real number of steps from the zero point, as the nearest value of a quantised type."""
    offset = 0 if zero is None else zero.cast(steps.dtype)
    if dtypes.is_float(dtype):
        return cast_to(steps + offset, dtype, saturate)
    return (steps.round() + offset).clamp(*dtypes.limits(dtype)).cast(dtype)


@op("QuantizeLinear")
@op("QuantizeLinear", domain=MICROSOFT)
def quantise(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    dtype = dtype_of(output_dtype) if output_dtype else dtypes.U8 if zero is None else zero.dtype
    require(zero is None or zero.dtype == dtype, f"output_dtype is {dtype}, which is not the type of the zero point")
    require(dtypes.bits(dtype) <= (8 if dtypes.is_float(dtype) else 32), f"{dtype} is not a quantised type")
    steps = x.real().div_exact(_spread(scale, x, axis, block_size).real())
    rounding = dtype_of(precision) if precision else x.dtype if x.dtype == scale.dtype else steps.dtype
    steps = steps.cast(rounding).wide() if dtypes.is_float(rounding) else steps
    return saturated(steps, None if zero is None else _spread(zero, x, axis, block_size), dtype, saturate)


@op("DequantizeLinear")
@op("DequantizeLinear", domain=MICROSOFT)
def dequantise(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    steps = centred(x, None if zero is None else _spread(zero, x, axis, block_size)).real()
    dtype = dtype_of(output_dtype) if output_dtype else dtypes.F32 if scale.dtype.name == dtypes.E8M0 else scale.dtype
    return (steps * _spread(scale, x, axis, block_size).wide()).convert(dtype)


@op("DynamicQuantizeLinear")
def dynamic_quantise(x: Value) -> list[Value]:
    ends = (x.reshape(1, x.size) * constant([[-1], [1]], dtypes.F32)).max(1).maximum(0)  # both in one reduction
    low, high = -ends.at(0, 0).reshape(), ends.at(0, 1).reshape()
    scale = where(high.equal(low), 1, (high - low).div_exact(255))
    zero = saturated(-low.div_exact(scale), None, dtypes.U8)
    return [quantise(x, scale, zero), scale, zero]


def for_rows(parameter: Value) -> Value:
    """A vector for the left operand of a product has one element for each row."""
    return parameter.reshape() if parameter.size == 1 else parameter.unsqueeze(1) if parameter.rank == 1 else parameter


@op("MatMulInteger")
@op("MatMulInteger16", domain=MICROSOFT)
def matmul_integer(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    return matmul(centred(a, None if a_zero is None else for_rows(a_zero)), centred(b, b_zero))


@op("ConvInteger")
@attributes_of(conv)
def conv_integer(
    x: Value, w: Value, x_zero: Value | None = None, w_zero: Value | None = None, **geometry: Any
) -> Value:
    x = centred(x, None if x_zero is None else x_zero.reshape())
    return conv(x, centred(w, None if w_zero is None else _spread(w_zero, w, 0)), **geometry)


def requantise(total: Value, scale: Value, y_scale: Value, y_zero: Value) -> Value:
    """An int32 sum whose steps are `scale`, in the steps of the result."""
    return saturated(total.real() * scale.div_exact(y_scale.reshape().wide()), y_zero.reshape(), y_zero.dtype)


@op("QLinearMatMul")
def qlinear_matmul(
    a: Value, a_scale: Value, a_zero: Value, b: Value, b_scale: Value, b_zero: Value, y_scale: Value, y_zero: Value
) -> Value:
    return requantise(matmul_integer(a, b, a_zero, b_zero), for_rows(a_scale).wide() * b_scale.wide(), y_scale, y_zero)


@op("QLinearConv")
@op("QLinearConv", domain=MICROSOFT)
@attributes_of(conv)
def qlinear_conv(
    x: Value,
    x_scale: Value,
    x_zero: Value,
    w: Value,
    w_scale: Value,
    w_zero: Value,
    y_scale: Value,
    y_zero: Value,
    bias: Value | None = None,
    *,
    channels_last: int = 0,
    **geometry: Any,
) -> Value:
    total = conv_integer(x.move(-1, 1) if channels_last else x, w, x_zero, w_zero, **geometry)
    total = total if bias is None else total + _spread(bias, total, 1)
    y = requantise(total, x_scale.reshape() * _spread(w_scale, total, 1), y_scale, y_zero)
    return y.move(1, -1) if channels_last else y
