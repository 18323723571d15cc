"""Normalisation. A variance is taken about the mean, so a large mean does not cancel it away."""

from __future__ import annotations

from collections.abc import Iterable

from wgrt.frontend.ops.window import Window
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, apply, constant, where
from wgrt.ir import dtypes, guards


def standardise(x: Value, axes: Iterable[int], epsilon: float) -> tuple[Value, Value, Value]:
    """`x` with a mean of 0 and a variance of 1 along the axes; its mean; and the factor that scaled it."""
    axes = list(axes)
    mean = x.mean(axes)
    centred = x - mean
    factor = 1 / ((centred * centred).mean(axes) + epsilon).sqrt()
    return centred * factor, mean, factor


def affine(x: Value, scale: Value | None, bias: Value | None) -> Value:
    scaled = x if scale is None else x * scale.expand(*x.shape)
    return (scaled if bias is None else scaled + bias.expand(*x.shape)).convert(x.dtype)


def _per_channel(x: Value, scale: Value, bias: Value) -> Value:
    return affine(x, scale.along(1, x.rank), bias.along(1, x.rank))


@op("LayerNormalization")
def layer_norm(
    x: Value, scale: Value, bias: Value | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> list[Value]:
    normal, mean, factor = standardise(x, range(x.axis(axis), x.rank), epsilon)
    return [affine(normal, scale, bias), mean.convert(dtypes.F32), factor.convert(dtypes.F32)]


@op("RMSNormalization", "SimplifiedLayerNormalization")
def rms_norm(x: Value, scale: Value, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1) -> list[Value]:
    factor = 1 / ((x * x).mean(range(x.axis(axis), x.rank)) + epsilon).sqrt()
    return [affine(x * factor, scale, None).convert(scale.dtype), factor.convert(dtypes.F32)]


@op("InstanceNormalization", since=6)
def instance_norm(x: Value, scale: Value, bias: Value, *, epsilon: float = 1e-5) -> Value:
    return _per_channel(standardise(x, range(2, x.rank), epsilon)[0], scale, bias)


@op("GroupNormalization")
def group_norm(
    x: Value, scale: Value, bias: Value, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1, opset: int
) -> Value:
    require(x.rank >= 2 and num_groups > 0, "it needs a channel axis and a positive num_groups")
    groups = x.reshape(x.shape[0], num_groups, guards.extent(x.shape[1] // num_groups), *x.shape[2:])
    normal = standardise(groups, range(2, groups.rank), epsilon)[0]
    if opset < 21:  # one scale for each group
        return _per_channel(normal, scale, bias).reshape(*x.shape)
    return _per_channel(normal.reshape(*x.shape), scale, bias)


@op("BatchNormalization", since=7)
def batch_norm(
    x: Value,
    scale: Value,
    bias: Value,
    mean: Value,
    variance: Value,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> list[Value]:
    wide = dtypes.working(x.dtype)
    running = []
    if training_mode:
        others = [0, *range(2, x.rank)]
        centred = x - x.mean(others)
        seen = x.mean(others, keepdims=False), (centred * centred).mean(others, keepdims=False)
        running = [old * momentum + new.convert(old.dtype) * (1 - momentum) for old, new in zip((mean, variance), seen)]
        mean, variance = seen
    factor = scale.convert(wide) / (variance.convert(wide) + epsilon).sqrt()
    factor, mean, bias = (v.along(min(1, x.rank - 1), x.rank) if spatial else v for v in (factor, mean, bias))
    return [affine(x - mean.convert(wide), factor, bias.convert(wide)), *running]


@op("MeanVarianceNormalization")
def mean_variance_norm(x: Value, *, axes: Iterable[int] = (0, 2, 3), epsilon: float = 1e-9) -> Value:
    listed = axes or None
    centred = x.wide() - x.mean(listed)
    return (centred / ((centred * centred).mean(listed).sqrt() + epsilon)).convert(x.dtype)


@op("LpNormalization")
def lp_norm(x: Value, *, axis: int = -1, p: int = 2) -> Value:
    one_of("p", p, (1, 2))
    length = abs(x).sum(axis) if p == 1 else (x * x).sum(axis).sqrt()
    return x / where(length.equal(0), 1, length)


@op("LRN")
def lrn(x: Value, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Value:
    require(size > 0 and x.rank >= 2, "it needs a channel axis and a positive size")
    squares = (x.wide() * x.wide()).move(1, -1).unsqueeze(-1)
    flat = squares.reshape(guards.extent(x.size // x.shape[1]), x.shape[1], 1)
    window = Window.of(flat.shape[1:2], [size], pads=[(size - 1) // 2, size // 2])
    total = window.slide(flat, 0).sum(2).reshape(*squares.shape[:-1]).move(-1, 1)
    return x / apply("pow", bias + alpha / size * total, constant(beta, total.dtype))
