"""Operators that move elements without changing them. All but Concat are views."""

from __future__ import annotations

from collections.abc import Sequence

from wgrt.frontend import fetch, value
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Operand, Value, broadcast_shapes, with_dim
from wgrt.ir import fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, decide, extent, show
from wgrt.ir.symbolic import Dim


@op("Identity")
def identity(x: Value) -> Value:
    return x


@op("Shape")
def shape(x: Value, *, start: int = 0, end: int | None = None) -> Value:
    return Value(fold.sizes(x.shape[start:end]))


@op("Size")
def size(x: Value) -> Value:
    return Value(fold.sizes(x.size))


def as_shape(dims: Sequence[Dim]) -> tuple[Dim, ...]:
    if not all(map(decide, dims)):
        raise ShapeError(f"shape {show(*dims)} has a negative dimension")
    return tuple(map(extent, dims))


@op("Reshape", since=5)
def reshape(x: Value, shape: Value, *, allowzero: int = 0) -> Value:
    asked = fetch.dims(shape)
    dims = [dim if isinstance(dim, int) or decide(dim - 1) else guards.pin(dim) for dim in asked]
    if dims.count(-1) > 1 or (not allowzero and 0 in dims[x.rank :]):
        raise ShapeError(f"shape {show(*x.shape)} cannot be reshaped to {show(*asked)}")
    dims = [x.shape[k] if dim == 0 and not allowzero else dim for k, dim in enumerate(dims)]
    if -1 in dims:
        others = sym.product(as_shape([dim for dim in dims if dim != -1]))
        if others == 0:  # a dimension that was copied is left out on both sides
            others = sym.product(as_shape([dim for dim in dims if dim not in (0, -1)]))
            dims[dims.index(-1)] = sym.product(dim for dim in x.shape if dim != 0) // others
        else:
            dims[dims.index(-1)] = x.size // others
    return x.reshape(*as_shape(dims))


@op("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    require(-x.rank <= axis <= x.rank, f"axis {axis} is out of range for rank {x.rank}")
    return x.reshape(sym.product(x.shape[:axis]), sym.product(x.shape[axis:]))


@op("Squeeze")
def squeeze(x: Value, listed: Value | None = None, *, axes: list[int] | None = None) -> Value:
    axes = axes if listed is None else fetch.ints(listed)
    return x.squeeze(axes or [k for k, dim in enumerate(x.shape) if guards.same(dim, 1, likely=False)])


@op("Unsqueeze")
def unsqueeze_by_attribute(x: Value, *, axes: list[int]) -> Value:
    return x.unsqueeze(*axes)


@op("Unsqueeze", since=13)
def unsqueeze(x: Value, axes: Value) -> Value:
    return x.unsqueeze(*fetch.ints(axes))


@op("Transpose")
def transpose(x: Value, *, perm: list[int] | None = None) -> Value:
    order = x.axes(range(x.rank)[::-1] if perm is None else perm)
    require(sorted(order) == list(range(x.rank)), f"perm {perm} is not a permutation of {x.rank} axes")
    return x.transpose(*order)


@op("Expand")
def expand(x: Value, shape: Value) -> Value:
    return x.expand(*broadcast_shapes(x.shape, as_shape(fetch.dims(shape))))


@op("Tile", since=6)
def tile(x: Value, repeats: Value) -> Value:
    counts = as_shape(fetch.dims(repeats))
    require(len(counts) == x.rank, f"there are {len(counts)} repeats for rank {x.rank}")
    shape = tuple(dim * count for dim, count in zip(x.shape, counts))
    return x.view(shape, [0 if dim == 0 else at % dim for at, dim in zip(graph.axes(shape), x.shape)])


@op("Concat", since=4)
def concat(first: Value, *rest: Value, axis: int) -> Value:
    return value.concat([first, *rest], axis)


@op("Split", since=2)
def split(
    x: Value,
    sizes: Value | None = None,
    *,
    axis: int = 0,
    split: list[int] | None = None,
    num_outputs: int | None = None,
    outputs: int,
) -> list[Value]:
    require(num_outputs in (None, outputs), f"num_outputs is {num_outputs}, but it has {outputs} outputs")
    given = split if sizes is None else fetch.dims(sizes)
    if given:
        require(len(given) == outputs, f"there are {len(given)} sizes for {outputs} outputs")
        return x.split(axis, as_shape(given))
    length = x.shape[x.axis(axis)]
    if decide(-(length % outputs)):
        return x.chunks(axis, outputs)
    each = sym.ceildiv(length, outputs)
    return x.split(axis, as_shape([*[each] * (outputs - 1), length - each * (outputs - 1)]))


def _place(position: Dim, length: Dim, low: int, high: Dim) -> Dim:
    """A position that may count from the end, clamped. It is assumed to be inside unless it is a far constant."""
    position = position if decide(position) else position + length
    if not decide(position - low, likely=sym.estimate(position) > -(2**24)):
        return low
    return position if decide(high - position, likely=sym.estimate(position) < 2**24) else high


def _slice(x: Value, starts: Sequence[Dim], ends: Sequence[Dim], axes: Sequence[int], steps: Sequence[int]) -> Value:
    require(len(starts) == len(ends) == len(axes) == len(steps), "starts, ends, axes and steps differ in length")
    for start, end, axis, step in zip(starts, ends, x.distinct_axes(axes), steps):
        require(step != 0, "a step is 0")
        length, back = x.shape[axis], int(step < 0)
        if length != 0:
            start, end = _place(start, length, 0, length - back), _place(end, length, -back, length - back)
            count = extent(sym.ceildiv(start - end if back else end - start, abs(step)))
            x = x.narrow(axis, start, count, step)
    return x


@op("Slice")
def slice_by_attributes(x: Value, *, starts: list[int], ends: list[int], axes: list[int] | None = None) -> Value:
    return _slice(x, starts, ends, axes or range(len(starts)), [1] * len(starts))


@op("Slice", since=10)
def slice_(x: Value, starts: Value, ends: Value, axes: Value | None = None, steps: Value | None = None) -> Value:
    first, last = fetch.dims(starts), fetch.dims(ends)
    listed = range(len(first)) if axes is None else fetch.ints(axes)
    return _slice(x, first, last, listed, [1] * len(first) if steps is None else fetch.ints(steps))


def pad_axes(x: Value, pads: Sequence[Dim], axes: Sequence[int], mode: str, fill: Operand = 0) -> Value:
    one_of("mode", mode, ("constant", "reflect", "edge", "wrap"))
    require(len(pads) == 2 * len(axes), f"there are {len(pads)} pads for {len(axes)} axes")
    for axis, before, after in zip(x.distinct_axes(axes), pads, pads[len(axes) :]):
        if before == 0 and after == 0:
            continue
        (total,) = as_shape([x.shape[axis] + before + after])
        if mode == "constant" or total == 0:
            x = x.pad(axis, before, after, fill)
            continue
        cut, cut_after = (0 if decide(amount) else -amount for amount in (before, after))
        length = extent(x.shape[axis] - cut - cut_after)
        if length == 0:
            raise ShapeError(f"axis {axis} is empty, so it cannot be padded in {mode} mode")
        shape = with_dim(x.shape, axis, total)
        own = graph.axes(shape)
        at = own[axis] - before - cut
        if mode == "edge":
            at = sym.clamp(at, 0, length - 1)
        elif mode == "wrap":
            at = at % length
        else:
            period = sym.maximum(2 * length - 2, 1)
            at = sym.minimum(at % period, period - at % period)
        x = x.view(shape, with_dim(own, axis, at + cut))
    return x


@op("Pad", since=2)
def pad_by_attributes(x: Value, *, pads: list[int], mode: str = "constant", value: float = 0.0) -> Value:
    return pad_axes(x, pads, range(x.rank), mode, value)


@op("Pad", since=11)
def pad(
    x: Value, pads: Value, fill: Value | None = None, axes: Value | None = None, *, mode: str = "constant"
) -> Value:
    listed = range(x.rank) if axes is None else fetch.ints(axes)
    return pad_axes(x, fetch.dims(pads), listed, mode, 0 if fill is None or fill.size == 0 else fill)


@op("DepthToSpace")
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    one_of("mode", mode, ("DCR", "CRD"))
    require(x.rank == 4 and blocksize > 0, "it needs four dimensions and a positive blocksize")
    (n, c, h, w), b = x.shape, blocksize
    c = extent(c // (b * b))
    if mode == "DCR":
        return x.reshape(n, b, b, c, h, w).transpose(0, 3, 4, 1, 5, 2).reshape(n, c, h * b, w * b)
    return x.reshape(n, c, b, b, h, w).transpose(0, 1, 4, 2, 5, 3).reshape(n, c, h * b, w * b)


@op("SpaceToDepth")
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    one_of("mode", mode, ("DCR", "CRD"))
    require(x.rank == 4 and blocksize > 0, "it needs four dimensions and a positive blocksize")
    (n, c, h, w), b = x.shape, blocksize
    h, w = extent(h // b), extent(w // b)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return x.reshape(n, c, h, b, w, b).transpose(*order).reshape(n, c * b * b, h, w)
