"""Operators that read an image at places that the data give. The pixels around a place lie along extra axes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from wgrt.frontend import fetch
from wgrt.frontend.ops.conv import checked_kernel
from wgrt.frontend.ops.resize import filter_weight
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.ops.window import Window, per_axis
from wgrt.frontend.registry import MICROSOFT, one_of, op, require
from wgrt.frontend.value import Value, iota, matmul, positions, where
from wgrt.ir import dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.symbolic import Dim

_TAPS = {"nearest": 1, "linear": 2, "cubic": 4}


def _counting(count: Dim, axis: int, rank: int) -> Value:
    return iota((count,), 0).along(axis, rank)


def _integer(x: Value) -> Value:
    return x.clamp(-(2**30), 2**30).cast(dtypes.I32)


def _reflected(at: Value, length: Dim, about_centres: int) -> Value:
    edge = 0 if about_centres else 1
    period = sym.maximum(2 * (length - 1 + edge), 1)
    at = where(at < 0, -edge - at, at).rem(period)
    return at.minimum(period - edge - at)


def _weighted_pixels(
    x: Value, leading: Sequence[Value], places: Sequence[Value], mode: str, padding: str, align_corners: int = 0
) -> tuple[Value, range]:
    """The terms of an interpolation, and their axes. `leading` are the coordinates before `places`."""
    count, taps = len(places), _TAPS[mode]
    coordinates, weights = [at.unsqueeze(*range(-count, 0)) for at in leading], []
    for axis, place in enumerate(places, -count):
        place = place.unsqueeze(*range(-count, 0))
        base = place.round() if taps == 1 else place.floor()
        shift = _counting(taps, axis, count) - (taps - 1) // 2
        at = _integer(base) + shift
        if taps > 1:
            weights.append(filter_weight(abs(place - base - shift.cast(place.dtype)), -0.75 if taps == 4 else None))
        if padding == "zeros":
            x, at = x.pad(axis, 1, 1), at + 1
        elif padding == "reflection":
            at = _reflected(at, x.shape[axis], align_corners)
        coordinates.append(at.clamp(0, x.shape[axis] - 1))
    pixels = x.gather(coordinates)
    return reduce(Value.__mul__, weights, pixels.real() if weights else pixels), range(-count, 0)


@op("GridSample")
@op("GridSample", domain=MICROSOFT)
def grid_sample(
    x: Value, grid: Value, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Value:
    mode = mode.removeprefix("bi")
    one_of("mode", mode, _TAPS)
    one_of("padding_mode", padding_mode, ("zeros", "border", "reflection"))
    require(x.rank == grid.rank >= 3, f"the input has rank {x.rank} and the grid {grid.rank}; both need 3 or more")
    grid = grid.expand(x.shape[0], *grid.shape[1:-1], x.rank - 2).wide().unsqueeze(1)
    places = []
    for k, length in enumerate(x.shape[2:]):
        at = grid.at(-1, x.rank - 3 - k) + 1
        places.append(at / 2 * (length - 1) if align_corners else (at * length - 1) / 2)
    leading = [_counting(x.shape[k], k, x.rank) for k in (0, 1)]
    terms, axes = _weighted_pixels(x, leading, places, mode, padding_mode, align_corners)
    return (terms.squeeze(axes) if mode == "nearest" else terms.sum(axes, keepdims=False)).convert(x.dtype)


@op("AffineGrid")
def affine_grid(theta: Value, size: Value, *, align_corners: int = 0) -> Value:
    dims = as_shape(fetch.dims(size))
    require(len(dims) in (4, 5), f"size has {len(dims)} elements, but needs 4 or 5")
    rank = len(dims) - 2
    columns = theta.wide().expand(dims[0], rank, rank + 1).unsqueeze(*range(1, 1 + rank))
    grid = columns.at(-1, rank)
    for k, length in enumerate(dims[2:]):
        at = _counting(length, 1 + k, grid.rank).cast(grid.dtype)
        at = 2 * at / sym.maximum(length - 1, 1) if align_corners else (2 * at + 1) / length
        grid += columns.at(-1, rank - 1 - k) * (at - 1)
    return grid.convert(theta.dtype)


@op("DeformConv")
def deform_conv(
    x: Value,
    w: Value,
    offset: Value,
    bias: Value | None = None,
    mask: Value | None = None,
    *,
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    offset_group: int = 1,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    require(offset_group > 0, f"offset_group is {offset_group}")
    kernel = checked_kernel(x, w, w.shape[1] * group, group, kernel_shape)
    window = Window.of(x.shape[2:], kernel, strides=strides, dilations=dilations, pads=pads)
    batch, channels, rank = x.shape[0], w.shape[1] * group, len(kernel)
    shape = (batch, offset_group, 1, *kernel, *window.result)  # the third axis is for the channels of a group
    shifts = offset.wide().reshape(*shape[: 3 + rank], rank, *window.result)
    own, places = graph.axes(shape), []
    for k in range(rank):
        regular = own[3 + k] * window.dilations[k] + own[3 + rank + k] * window.strides[k] - window.before[k]
        places.append(positions(shape, regular).cast(shifts.dtype) + shifts.at(3 + rank, k))
    grouped = x.reshape(batch, offset_group, guards.extent(channels // offset_group), *x.shape[2:])
    leading = [_counting(grouped.shape[k], k, len(shape)) for k in range(3)]
    terms, axes = _weighted_pixels(grouped, leading, places, "linear", "zeros")
    columns = terms.sum(axes, keepdims=False) * (1 if mask is None else mask.reshape(*shape))
    depth = sym.product(w.shape[1:])
    columns = columns.convert(x.dtype).reshape(batch, group, depth, sym.product(window.result))
    y = matmul(w.reshape(group, w.shape[0] // group, depth), columns).reshape(batch, w.shape[0], *window.result)
    return y if bias is None else y + bias.along(1, y.rank)


# Regions are pooled in a tensor of [region, channel, row, column, sample's row, sample's column].


def _corners(x: Value, regions: Value, width: int) -> list[Value]:
    if x.rank != 4 or regions.rank != 2 or not guards.same(regions.shape[1], width):
        raise ShapeError(f"it needs an image and regions of [n, {width}], not {show(*x.shape)}, {show(*regions.shape)}")
    return [regions.wide().at(1, k).along(0, 6) for k in range(width)]


def _samples(counts: Value, axis: int) -> Value:
    """Counts along an axis that is long enough for every region. The run waits to learn that length."""
    (most,) = fetch.dims(counts.max().maximum(1))
    return _counting(most, axis, 6)


@op("RoiAlign")
def roi_align(
    x: Value,
    regions: Value,
    images: Value,
    *,
    coordinate_transformation_mode: str = "",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
    opset: int,
) -> Value:
    transform = coordinate_transformation_mode or ("half_pixel" if opset >= 16 else "output_half_pixel")
    one_of("coordinate_transformation_mode", transform, ("half_pixel", "output_half_pixel"))
    one_of("mode", mode, ("avg", "max"))
    require(sampling_ratio >= 0, f"sampling_ratio is {sampling_ratio}")
    corners = [at * spatial_scale - 0.5 * (transform == "half_pixel") for at in _corners(x, regions, 4)]
    places, inside, taken = [], [], []
    for k, bins in enumerate(per_axis("the output size", [output_height, output_width], 2, 1)):
        start, span, length = corners[1 - k], corners[3 - k] - corners[1 - k], x.shape[2 + k]
        size = (span if transform == "half_pixel" else span.maximum(1)).div_exact(bins)
        count = sampling_ratio or size.ceil()
        sample = _samples(_integer(count), 4 + k) if isinstance(count, Value) else _counting(count, 4 + k, 6)
        sample = sample.cast(size.dtype)
        place = start + (_counting(bins, 2 + k, 6).cast(size.dtype) + (sample + 0.5) / count) * size
        places.append(place.clamp(0, length - 1))
        inside.append((place >= -1) & (place <= length))
        taken.append(sample < count)
    leading = [images.checked_index(x.shape[0]).along(0, 6), _counting(x.shape[1], 1, 6)]
    terms, axes = _weighted_pixels(x, leading, places, "linear", "border")
    counted = (taken[0] & taken[1]).unsqueeze(*axes)
    terms = where(counted & (inside[0] & inside[1]).unsqueeze(*axes), terms, 0)
    counts = counted.cast(terms.dtype).sum(range(4, 8), keepdims=False)
    if mode == "avg":
        return (terms.sum(range(4, 8), keepdims=False) / counts.maximum(1)).convert(x.dtype)
    largest = where(counted, terms, dtypes.limits(terms.dtype)[0]).max(range(4, 8), keepdims=False)
    return where(counts > 0, largest, 0).convert(x.dtype)


@op("MaxRoiPool")
def max_roi_pool(x: Value, regions: Value, *, pooled_shape: list[int], spatial_scale: float = 1.0) -> Value:
    images, *corners = _corners(x, regions, 5)
    corners = [at * spatial_scale for at in corners]
    corners = [where(at < 0, (at - 0.5).ceil(), (at + 0.5).floor()) for at in corners]
    coordinates, filled = [_integer(images).checked_index(x.shape[0]), _counting(x.shape[1], 1, 6)], []
    for k, bins in enumerate(per_axis("pooled_shape", pooled_shape, 2, 1)):
        start, length, number = corners[1 - k], x.shape[2 + k], _counting(bins, 2 + k, 6).cast(images.dtype)
        size = (corners[3 - k] - start + 1).maximum(1).div_exact(bins)
        edges = (number * size).floor(), ((number + 1) * size).ceil()
        first, end = (_integer(start + edge).clamp(0, length) for edge in edges)
        at = first + _samples(end - first, 4 + k)
        coordinates.append(at.minimum(end - 1).maximum(0))  # past its end, a bin repeats its last pixel
        filled.append(first < end)
    return where(filled[0] & filled[1], x.gather(coordinates).max([4, 5]), 0).squeeze([4, 5]).convert(x.dtype)
