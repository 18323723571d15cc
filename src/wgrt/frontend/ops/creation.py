"""Operators that make a tensor from attributes or from a shape."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.registry import op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, constant, iota, positions
from wgrt.ir import dtypes, graph, guards
from wgrt.ir import symbolic as sym

_CONSTANT_TYPES: dict[str, np.dtype] = {
    "value_float": dtypes.F32,
    "value_int": dtypes.I64,
    "value_string": dtypes.STRING,
}


@op("Constant")
def constant_(**attributes: Any) -> Value:
    require(len(attributes) == 1, "it must have exactly one attribute")
    ((name, value),) = attributes.items()
    if isinstance(value, Value):
        return value
    if name.removesuffix("s") not in _CONSTANT_TYPES:
        raise errors.NotImplemented(f"attribute {name} is not supported")
    return constant(value, _CONSTANT_TYPES[name.removesuffix("s")])


@op("ConstantOfShape")
def constant_of_shape(shape: Value, *, value: Value | None = None) -> Value:
    return (constant(0, dtypes.F32) if value is None else value).reshape().expand(*as_shape(fetch.dims(shape)))


@op("Range")
def range_(start: Value, limit: Value, delta: Value, *, stash_type: int = 1) -> Value:
    step = fetch.scalar(fetch.numbers(delta), "delta")
    require(step != 0, "delta is 0")
    if dtypes.is_float(start.dtype):
        span = (limit.wide() - start.wide()).div_exact(step)
        shape = (guards.extent(fetch.scalar(fetch.dims(span.ceil().cast(dtypes.I64)), "start and limit")),)
        return start.reshape() + iota(shape, 0).cast(dtypes.working(start.dtype)) * step
    first, last = fetch.scalar(fetch.dims(start), "start"), fetch.scalar(fetch.dims(limit), "limit")
    shape = (guards.extent(sym.ceildiv((last - first) * int(math.copysign(1, step)), abs(step))),)
    if all(guards.decide(sym.all_of(sym.MAX_SIZE - end, sym.MAX_SIZE + end)) for end in (first, last)):
        return positions(shape, first + graph.axes(shape)[0] * step, start.dtype)
    return start.reshape() + iota(shape, 0, start.dtype) * step


@op("EyeLike")
def eye_like(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    require(x.rank == 2, "the input must be a matrix")
    return (iota(x.shape, 1) - iota(x.shape, 0)).equal(k).cast(x.dtype if dtype is None else dtype_of(dtype))
