"""Resize, one axis at a time. Source positions are exact fractions, so a tie between two pixels falls the right way."""

from __future__ import annotations

import math
import operator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce

import numpy as np

from wgrt.frontend import fetch
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, constant, iota, positions, where, with_dim
from wgrt.ir import dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim

MAX_DENOMINATOR = 4096
_TRANSFORMS = (
    *("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"),
    *("tf_half_pixel_for_nn", "tf_crop_and_resize"),
)
# Those that are `(i + before) / scale - after`.
_DIVIDED = {
    "half_pixel": (0.5, 0.5),
    "pytorch_half_pixel": (0.5, 0.5),
    "asymmetric": (0, 0),
    "tf_half_pixel_for_nn": (0.5, 0),
}


def _fraction(x: float) -> Fraction:
    """The simple fraction that a float32 stands for: 0.6 means 3/5."""
    require(math.isfinite(x), f"{x} is not a usable scale or region")
    return Fraction(x).limit_denominator(max(MAX_DENOMINATOR, math.ceil(4 / abs(x or 1))))


@dataclass(frozen=True)
class _Axis:
    """Element `i` of `count` comes from position `(slope * i + offset) / unit` of `length`."""

    axis: int
    length: Dim
    count: Dim
    slope: Dim
    offset: Dim
    unit: Dim

    def _fits(self) -> bool:
        ends = (self.offset, self.slope * self.count + self.offset)
        return all(guards.decide(sym.all_of(2**30 - end, 2**30 + end)) for end in ends)

    def numerators(self, rank: int) -> Value:
        if self._fits():
            line = positions((self.count,), self.slope * graph.axes((self.count,))[0] + self.offset)
        else:
            line = iota((self.count,), 0, dtypes.I64) * self.slope + self.offset
        return line.along(self.axis, rank)

    def floors(self, rank: int) -> Value:
        lifted = self.numerators(rank) + self.unit  # never negative inside the input, so truncation rounds down
        return lifted / self.unit - 1

    def tap(self, x: Value, shift: int) -> Value:
        """`x` at the floor of each position plus `shift`, held to the edges."""
        if not self._fits():
            at = (self.floors(1) + shift).clamp(0, self.length - 1)
            return x.take(self.axis, at.cast(dtypes.I32))
        shape = with_dim(x.shape, self.axis, self.count)
        own = graph.axes(shape)
        place = (self.slope * own[self.axis] + self.offset) // self.unit + shift
        return x.view(shape, with_dim(own, self.axis, sym.clamp(place, 0, self.length - 1)))


def _map_axis(axis: int, length: Dim, count: Dim, p: Dim, q: Dim, transform: str, region: tuple[float, float]) -> _Axis:
    """The scale is `p / q`."""
    single = transform in ("pytorch_half_pixel", "align_corners", "tf_crop_and_resize") and guards.same(count, 1, False)
    if transform == "tf_crop_and_resize":
        start, end = map(_fraction, region)
        start, span = ((start + end) / 2, Fraction(0)) if single else (start, end - start)
        whole, steps = math.lcm(start.denominator, span.denominator), 1 if single else guards.extent(count - 1)
        line = int(span * whole) * (length - 1), int(start * whole) * (length - 1) * steps, whole * steps
    elif single:
        line = 0, 0, 1
    elif transform == "align_corners":
        line = length - 1, 0, guards.extent(count - 1)
    elif transform == "asymmetric":
        line = q, 0, p
    else:
        shift = {"half_pixel_symmetric": length * p - count * q, "tf_half_pixel_for_nn": p}.get(transform, 0)
        line = 2 * q, q - p + shift, 2 * p
    return _Axis(axis, length, count, *line)


def _nearest(x: Value, along: _Axis, mode: str) -> Value:
    bias = {
        "floor": 0,
        "ceil": 2 * along.unit - 1,
        "round_prefer_ceil": along.unit,
        "round_prefer_floor": along.unit - 1,
    }
    doubled = replace(along, slope=2 * along.slope, offset=2 * along.offset + bias[mode], unit=2 * along.unit)
    return doubled.tap(x, 0)


def _nearest_in_floats(x: Value, along: _Axis, p: Dim, q: Dim, transform: str, mode: str) -> Value:
    """Where float32 cannot hold the scale, its rounding decides the ties, and models were trained with those."""
    before, after = _DIVIDED[transform]
    scale = Value(fold.sizes(p)).cast(dtypes.F32).div_exact(q)
    at = (iota((along.count,), 0).cast(dtypes.F32) + before).div_exact(scale) - after
    below = at.floor()
    # ONNX Runtime takes anything within a millionth of a half for a tie.
    threshold = {"floor": 1, "ceil": 0, "round_prefer_ceil": 0.5 - 1e-6, "round_prefer_floor": 0.5 + 1e-6}[mode]
    up = at - below > threshold
    return x.take(along.axis, (below.cast(dtypes.I32) + up.cast(dtypes.I32)).clamp(0, along.length - 1))


def filter_weight(d: Value, cubic: float | None) -> Value:
    """The weight of a pixel at distance `d`: linear, or cubic with this coefficient."""
    if cubic is None:
        return (1 - d).maximum(0)
    near, far = ((cubic + 2) * d - (cubic + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * cubic
    return where(d <= 1, near, where(d < 2, far, 0))


def _interpolate(x: Value, along: _Axis, cubic: float | None, squeeze: float, exclude_outside: int) -> Value:
    """`squeeze` is below 1 where the filter is widened against aliasing."""
    floors = along.floors(x.rank)
    fraction = (along.numerators(x.rank) - floors * along.unit).cast(dtypes.working(x.dtype)) / along.unit
    reach = math.ceil((1 if cubic is None else 2) / squeeze)
    weights = {}
    for shift in range(1 - reach, reach + 1):
        weight = filter_weight(abs(fraction - shift) * squeeze, cubic)
        inside = (floors + shift >= 0) & (floors + shift < along.length)
        weights[shift] = where(inside, weight, 0) if exclude_outside else weight
    total = reduce(Value.__add__, (along.tap(x, shift) * weight for shift, weight in weights.items()))
    return total / reduce(Value.__add__, weights.values()) if exclude_outside or squeeze < 1 else total


def _rounds_alike(length: Dim, scale: float, simple: Fraction) -> bool:
    """Whether `length * scale`, rounded to float32, has the whole part of `length * simple`."""
    shortfall = simple - Fraction(scale)
    longest = int(1 / (simple.denominator * (abs(shortfall) + simple / 2**23)))  # which errs by less than one step
    # A product that should be whole is rounded up to that only from within half of a float's spacing.
    return guards.decide(longest - length) and (
        shortfall < simple / 2**25 or guards.decide(length % simple.denominator - 1)
    )


def _targets(lengths: list[Dim], scales: Value | None, sizes: Value | None, policy: str) -> list[tuple[Dim, Dim, Dim]]:
    """For each axis: its new length, and the numerator and denominator of its scale."""
    one_of("keep_aspect_ratio_policy", policy, ("stretch", "not_larger", "not_smaller"))
    given = [value for value in (scales, sizes) if value is not None and value.size != 0]
    require(len(given) == 1, "exactly one of scales and sizes must be given")
    require(guards.same(given[0].size, len(lengths)), f"there must be a scale or size for each of {len(lengths)} axes")
    if given[0] is scales:
        targets: list[tuple[Dim, Dim, Dim]] = []
        for length, scale in zip(lengths, fetch.numbers(given[0])):
            require(scale > 0, f"a scale is {scale}")
            p, q = _fraction(scale).as_integer_ratio()
            exact = q == 1 or (p / q == scale and q < 256) or _rounds_alike(length, scale, Fraction(p, q))
            count = length * p // q if exact else int(np.float32(guards.pin(length)) * np.float32(scale))
            targets.append((guards.extent(count), p, q))
        return targets
    counts = as_shape(fetch.dims(given[0]))
    if policy != "stretch":
        ratios = [Fraction(guards.pin(count), guards.pin(length)) for count, length in zip(counts, lengths)]
        p, q = (min if policy == "not_larger" else max)(ratios).as_integer_ratio()
        return [((2 * length * p + q) // (2 * q), p, q) for length in lengths]
    return [(count, *_lowest_terms(count, length)) for count, length in zip(counts, lengths)]


def _lowest_terms(p: Dim, q: Dim) -> tuple[Dim, Dim]:
    if isinstance(p, int) and isinstance(q, int):
        return Fraction(p, q or 1).as_integer_ratio()
    return (p // q, 1) if q != 0 and p % q == 0 else (p, q)


@op("Resize", since=11)
def resize(
    x: Value,
    roi: Value | None = None,
    scales: Value | None = None,
    sizes: Value | None = None,
    *,
    antialias: int = 0,
    axes: list[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Value:
    transform, listed = coordinate_transformation_mode, x.distinct_axes(axes or None)
    one_of("mode", mode, ("nearest", "linear", "cubic"))
    one_of("nearest_mode", nearest_mode, ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"))
    one_of("coordinate_transformation_mode", transform, _TRANSFORMS)
    crops = transform == "tf_crop_and_resize"
    corners = fetch.numbers(roi) if crops and roi is not None else [0] * len(listed) + [1] * len(listed)
    require(len(corners) == 2 * len(listed), "roi must have a start and an end for each axis")
    targets = _targets([x.shape[k] for k in listed], scales, sizes, keep_aspect_ratio_policy)
    y = x if mode == "nearest" or dtypes.is_float(x.dtype) else x.cast(dtypes.F32)
    outside = []
    for axis, (count, p, q), region in zip(listed, targets, zip(corners, corners[len(listed) :])):
        if y.size == 0 or count == 0:
            y = y.view(with_dim(y.shape, axis, count), [0] * y.rank, fill=0)
        elif region != (0, 1) or p != q:
            along = _map_axis(axis, x.shape[axis], count, p, q, transform, region)
            if (
                mode == "nearest"
                and transform in _DIVIDED
                and along.slope != 0
                and not (isinstance(q, int) and q.bit_count() == 1)
            ):
                y = _nearest_in_floats(y, along, p, q, transform, nearest_mode)
            elif mode == "nearest":
                y = _nearest(y, along, nearest_mode)
            else:
                squeeze = min(1.0, guards.pin(p) / guards.pin(q)) if antialias else 1.0
                y = _interpolate(y, along, cubic_coeff_a if mode == "cubic" else None, squeeze, exclude_outside)
            if crops:
                at = along.numerators(x.rank)
                outside.append((at < 0) | (at > (along.length - 1) * along.unit))
    if outside:
        y = where(reduce(operator.or_, outside), extrapolation_value, y)
    return y.convert(x.dtype)


@op("Upsample", since=7)
def upsample_by_attribute(x: Value, *, scales: list[float], mode: str = "nearest") -> Value:
    return upsample(x, constant(scales, dtypes.F32), mode=mode)


@op("Resize", since=10)
@op("Upsample", since=9)
def upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    """The nearest pixel is the next one along an axis that shrinks, and the previous one along an axis that grows."""
    factors = np.array(fetch.numbers(scales), dtypes.F32)
    for part, rounding in ((factors.clip(max=1), "ceil"), (factors.clip(min=1), "floor")):
        x = resize(
            x, None, constant(part), mode=mode, coordinate_transformation_mode="asymmetric", nearest_mode=rounding
        )
    return x
