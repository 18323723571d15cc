"""Operators that put elements at indices. Updates to one element apply in their order, so the last one wins."""

from __future__ import annotations

from collections.abc import Sequence

from wgrt.frontend import fetch
from wgrt.frontend.ops.indexing import checked_position, element_coordinates
from wgrt.frontend.ops.ordering import argsort, first_place
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.ops.window import per_axis
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, full, iota, where, with_dim
from wgrt.ir import dtypes, fold, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.scatter import Accumulate
from wgrt.ir.symbolic import Shape


def _replaced(data: Value, targets: Value, updates: Value) -> Value:
    last = targets.size - 1
    winner = last - first_place(targets.narrow(0, last, targets.size, -1), data.shape[0])
    return where(winner.unsqueeze(1) < 0, data, updates.take(0, winner.maximum(0)))


def _accumulated(data: Value, targets: Value, updates: Value, reduction: str) -> Value:
    if data.dtype == dtypes.BOOL:
        reduction = {"add": "max", "mul": "min"}.get(reduction, reduction)
    order = argsort(targets, below=data.shape[0])
    ascending = targets.take(0, order)
    args = data, updates, order, ascending, first_place(ascending, data.shape[0])
    return Value(fold.finish(Accumulate(data.shape, data.dtype, tuple(arg.node for arg in args), reduction)))


def _mean(data: Value, targets: Value, updates: Value) -> Value:
    require(dtypes.kind(data.dtype) in "fiu", f"{data.dtype} has no mean")
    wide = dtypes.working(data.dtype) if dtypes.is_float(data.dtype) or dtypes.bits(data.dtype) == 64 else dtypes.I64
    total = _accumulated(data.convert(wide), targets, updates.convert(wide), "add")
    ones, more = (full((x.shape[0], 1), 1, dtypes.I32) for x in (data, updates))
    count = _accumulated(ones, targets, more, "add").cast(wide)
    mean = total / count
    return (mean if dtypes.is_float(wide) else mean - (mean * count > total).cast(wide)).convert(data.dtype)


def scatter(data: Value, coordinates: Sequence[Value], updates: Value, reduction: str = "none") -> Value:
    """`data[*coordinates] = updates`. The int32 coordinates are in range, have one shape, and name the first axes."""
    one_of("reduction", reduction, ("none", "add", "mul", "max", "min", "mean"))
    require(dtypes.working(data.dtype) == dtypes.working(updates.dtype), "the data and the updates differ in type")
    if updates.size == 0:
        return data
    if data.size == 0:
        raise ShapeError(f"there is nowhere to put updates in a tensor of shape {show(*data.shape)}")
    named, targets = len(coordinates), coordinates[0]
    for coordinate, extent in zip(coordinates[1:], data.shape[1:]):
        targets = targets * extent + coordinate
    width = sym.product(data.shape[named:])
    rows = data.reshape(sym.product(data.shape[:named]), width)
    args = rows, targets.reshape(targets.size), updates.reshape(targets.size, width)
    if reduction == "none":
        return _replaced(*args).reshape(*data.shape)
    return (_mean(*args) if reduction == "mean" else _accumulated(*args, reduction)).reshape(*data.shape)


def _fitted(updates: Value, shape: Shape) -> Value:
    if updates.rank != len(shape) or not all(map(guards.same, updates.shape, shape)):
        raise ShapeError(f"the updates have shape {show(*updates.shape)}, but must have {show(*shape)}")
    return updates.expand(*shape)


@op("Scatter", "ScatterElements")
def scatter_elements(data: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    updates, axis = _fitted(updates, indices.shape), data.axis(axis)
    # Indices that were expanded along the last axes move whole rows.
    named = max([axis, *views.used_axes(indices.node)]) + 1
    if indices.size != 0 and indices.shape[named:] == data.shape[named:]:
        for k in range(named, indices.rank):
            indices = indices.narrow(k, 0, 1)
        return scatter(data, element_coordinates(data, indices, axis)[:named], updates, reduction)
    return scatter(data, element_coordinates(data, indices, axis), updates, reduction)


@op("ScatterND")
def scatter_nd(data: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    require(indices.rank > 0, "the indices must have at least one dimension")
    named = guards.pin(indices.shape[-1])
    if named > data.rank:
        raise ShapeError(f"indices of shape {show(*indices.shape)} do not fit data of shape {show(*data.shape)}")
    updates = _fitted(updates, (*indices.shape[:-1], *data.shape[named:]))
    columns = [indices.at(-1, k).checked_index(data.shape[k]) for k in range(named)]
    whole = full(indices.shape[:-1], 0, dtypes.I32)  # so that an empty index names the whole tensor
    return scatter(data.unsqueeze(0), [whole, *columns], updates, reduction).squeeze(0)


@op("TensorScatter")
def tensor_scatter(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    one_of("mode", mode, ("linear", "circular"))
    axis = cache.axis(axis)
    require(axis > 0 and update.rank == cache.rank, "the axis must not be the batch's, and the ranks must be equal")
    room, length = cache.shape[axis], update.shape[axis]
    update = _fitted(update, with_dim(cache.shape, axis, length))
    if not guards.decide(room - length):
        raise ShapeError(f"an update of shape {show(*update.shape)} does not fit a cache of {show(*cache.shape)}")
    if update.size == 0:
        return cache
    step = iota((room,), 0).along(axis, cache.rank)
    if starts is not None:
        start = starts.reshape(cache.shape[0]).along(0, cache.rank)
        if mode == "circular":
            step = (step + room - start.rem(room).checked_index(room)).rem(room)
        else:
            step = step - checked_position(start, room - length + 1)
    source = step.clamp(0, length - 1)
    written = update.gather([source if k == axis else iota(cache.shape, k) for k in range(cache.rank)])
    return where(source.equal(step), written, cache)


@op("MaxUnpool")
def max_unpool(
    x: Value,
    indices: Value,
    output_shape: Value | None = None,
    *,
    kernel_shape: list[int],
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    count = len(kernel_shape)
    require(x.rank == count + 2, f"a kernel of {count} dimensions does not fit an input of rank {x.rank}")
    pads, strides = per_axis("pads", pads, 2 * count, 0), per_axis("strides", strides, count, 1)
    geometry = zip(x.shape[2:], strides, kernel_shape, pads, pads[count:])
    spatial = [(dim - 1) * stride + kernel - before - after for dim, stride, kernel, before, after in geometry]
    shape = as_shape([*x.shape[:2], *spatial] if output_shape is None else fetch.dims(output_shape))
    zeros = full((sym.product(shape),), 0, x.dtype)
    return scatter(zeros, [checked_position(indices, zeros.size)], _fitted(x, indices.shape)).reshape(*shape)
