"""Pooling, as a reduction over a view of the input's windows."""

from __future__ import annotations

from typing import Any

from wgrt.frontend.ops.arithmetic import power
from wgrt.frontend.ops.window import Window, channels_last
from wgrt.frontend.registry import attributes_of, one_of, op, require
from wgrt.frontend.value import Value, constant, positions, where
from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym


def _windows(x: Value, kernel: list[int], geometry: dict[str, Any], fill: float) -> tuple[Window, Value]:
    pixels = channels_last(x)
    window = Window.of(x.shape[2:], kernel, **geometry)
    return window, window.by_channel(pixels, fill)


def _result(pooled: Value, window: Window, like: Value) -> Value:
    return pooled.convert(like.dtype).squeeze(window.kernel_axes).move(-1, 1)


@op("MaxPool")
@attributes_of(Window.of)
def max_pool(
    x: Value, *, kernel_shape: list[int], storage_order: int = 0, outputs: int, **geometry: Any
) -> list[Value]:
    one_of("storage_order", storage_order, (0, 1))
    window, windows = _windows(x, kernel_shape, geometry, dtypes.limits(x.dtype)[0])
    largest = windows.max(window.kernel_axes)
    if outputs == 1:
        return [_result(largest, window, x)]
    spatial, own, sources = x.shape[2:], graph.axes(windows.shape), window.sources(windows.shape)
    wins = windows.equal(largest)
    for source, length in zip(sources, spatial):
        wins = wins & (positions(windows.shape, source) >= 0) & (positions(windows.shape, source) < length)
    first = where(wins, positions(windows.shape, graph.flatten(sources, spatial)), sym.MAX_SIZE).min(window.kernel_axes)
    if storage_order:
        parts, first = first, constant(0, dtypes.I32)
        for length in reversed(spatial):
            parts, first = parts / length, first * length + parts.rem(length)
    plane = positions(first.shape, (own[0] * x.shape[1] + graph.axes(first.shape)[-1]) * sym.product(spatial))
    indices = (plane + first).cast(dtypes.I64)
    return [_result(largest, window, x), _result(indices, window, indices)]


@op("AveragePool")
@attributes_of(Window.of)
def average_pool(x: Value, *, kernel_shape: list[int], count_include_pad: int = 0, **geometry: Any) -> Value:
    window, windows = _windows(x, kernel_shape, geometry, 0)
    total = windows.sum(window.kernel_axes)
    own = graph.axes(total.shape)
    count: sym.Dim = 1
    for k, length in enumerate(x.shape[2:]):
        low, high = (-window.before[k], length + window.after[k]) if count_include_pad else (0, length)
        start, step = own[1 + k] * window.strides[k] - window.before[k], window.dilations[k]
        first, end = sym.ceildiv(low - start, step), sym.ceildiv(high - start, step)
        count *= sym.maximum(sym.minimum(end, window.kernel[k]) - sym.maximum(first, 0), 1)
    return _result(total / positions(total.shape, count).cast(total.dtype), window, x)


def _raised(x: Value, p: float) -> Value:
    return power(x, constant(p, dtypes.F32))


@op("LpPool", since=2)
@attributes_of(Window.of)
def lp_pool(x: Value, *, kernel_shape: list[int], p: int = 2, **geometry: Any) -> Value:
    require(p > 0, f"p is {p}")
    window, windows = _windows(x.wide(), kernel_shape, geometry, 0)
    return _result(_raised(_raised(abs(windows), p).sum(window.kernel_axes), 1 / p), window, x)


@op("GlobalAveragePool")
def global_average_pool(x: Value) -> Value:
    return x.mean(range(2, x.rank)).convert(x.dtype)


@op("GlobalMaxPool")
def global_max_pool(x: Value) -> Value:
    return x.max(range(2, x.rank)).convert(x.dtype)


@op("GlobalLpPool", since=2)
def global_lp_pool(x: Value, *, p: int = 2) -> Value:
    require(p > 0, f"p is {p}")
    return _raised(_raised(abs(x.wide()), p).sum(range(2, x.rank)), 1 / p).convert(x.dtype)
