"""Random tensors. An element is a hash of its position and a key, so it needs no state and fuses like any other.

A node with a seed gives the same tensor in every run. One without gives a new tensor each time.
"""

from __future__ import annotations

import math

import numpy as np

from wgrt.frontend import fetch
from wgrt.frontend.ops.ordering import running
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, constant, full, iota, positions, where
from wgrt.ir import dtypes, fold, graph
from wgrt.ir.guards import ShapeError
from wgrt.ir.symbolic import Shape


def _mix(x: Value) -> Value:
    """A permutation of the 32-bit words in which each bit of the input changes half of the output: MurmurHash3's."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


def uniform(shape: Shape, seed: float | None, stream: int = 0) -> Value:
    """Float32 multiples of 2^-24 from 0 up to, but not including, 1. The streams of one seed are independent."""
    word = fetch.run_seed() if seed is None else constant(np.float32(seed).view(np.int32))
    key = _mix(_mix(word.cast(dtypes.U32)) + (1 + stream))
    counter = positions(shape, graph.flatten(graph.axes(shape), shape), dtypes.U32)
    return (_mix(_mix(counter ^ key) + key) >> 8).cast(dtypes.F32) * 2.0**-24


def _floats(x: Value, dtype: np.dtype) -> Value:
    require(dtypes.is_float(dtype), f"it cannot make numbers of type {dtype}")
    return x.cast(dtype)


@op("RandomUniformLike")
def random_uniform_like(
    x: Value, *, dtype: int | None = None, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Value:
    return _floats(low + uniform(x.shape, seed) * (high - low), x.dtype if dtype is None else dtype_of(dtype))


@op("RandomNormalLike")
def random_normal_like(
    x: Value, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    radius = abs(2 * (1 - uniform(x.shape, seed)).log()).sqrt()  # Box and Muller
    normal = radius * (2 * math.pi * uniform(x.shape, seed, stream=1)).cos()
    return _floats(mean + normal * scale, x.dtype if dtype is None else dtype_of(dtype))


@op("RandomUniform")
def random_uniform(
    *, shape: list[int], dtype: int = 1, high: float = 1.0, low: float = 0.0, seed: float | None = None
) -> Value:
    return random_uniform_like(full(as_shape(shape), 0, dtype_of(dtype)), high=high, low=low, seed=seed)


@op("RandomNormal")
def random_normal(
    *, shape: list[int], dtype: int = 1, mean: float = 0.0, scale: float = 1.0, seed: float | None = None
) -> Value:
    return random_normal_like(full(as_shape(shape), 0, dtype_of(dtype)), mean=mean, scale=scale, seed=seed)


@op("Bernoulli")
def bernoulli(chance: Value, *, dtype: int | None = None, seed: float | None = None) -> Value:
    drawn = uniform(chance.shape, seed).convert(dtypes.working(chance.dtype))
    return (drawn < chance).cast(chance.dtype if dtype is None else dtype_of(dtype))


@op("Dropout", since=7)
def dropout(
    x: Value,
    rate: Value | None = None,
    training: Value | None = None,
    *,
    ratio: float = 0.5,
    seed: int | None = None,
    opset: int,
) -> list[Value]:
    if training is None or fold.uniform_value(training.node) == 0:
        return [x, full(x.shape, 1, dtypes.BOOL if opset >= 10 else x.dtype)]
    chance = where(training.reshape(), ratio if rate is None else rate.reshape().cast(dtypes.F32), 0)
    kept = uniform(x.shape, seed) >= chance
    return [where(kept, x / (1 - chance).convert(dtypes.working(x.dtype)), 0), kept]


@op("Multinomial")
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    one_of("dtype", dtype_of(dtype).name, ("int32", "int64"))
    require(logits.rank == 2 and sample_size > 0, "the input must be a matrix, and sample_size must be positive")
    if logits.shape[1] == 0:
        raise ShapeError("there are no classes to draw from")
    weights = (logits.wide() - logits.max(1)).exp()
    ends = running("add", weights, 1)
    total = ends.at(1, ends.shape[1] - 1).unsqueeze(1, 2)
    drawn = uniform((logits.shape[0], sample_size, 1), seed).convert(ends.dtype) * total
    # The last class that starts at or before the draw. Rounding can then never pick a class that has no weight.
    reached = (ends.pad(1, 1, -1).unsqueeze(1) <= drawn) & (weights > 0).unsqueeze(1)
    return where(reached, iota(reached.shape, 2), 0).max(2, False).cast(dtype_of(dtype))
