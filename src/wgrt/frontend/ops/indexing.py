"""Operators that pick elements by index."""

from __future__ import annotations

from wgrt.frontend import fetch
from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, iota, where
from wgrt.ir import dtypes, fold, guards
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.symbolic import Dim


def checked_position(x: Value, extent: Dim) -> Value:
    """Like `Value.checked_index`, for numbers that may not count from the end."""
    return where(x < 0, extent, x).checked_index(extent)


@op("Gather")
def gather(x: Value, indices: Value, *, axis: int = 0) -> Value:
    axis = x.axis(axis)
    length = x.shape[axis]
    if indices.size == 1 and (known := fold.elements(indices.node)) is not None:  # one slice, which is a view
        at = known.item()
        at = at if guards.decide(at) else at + length
        if not (guards.decide(at) and guards.decide(length - 1 - at)):
            raise ShapeError(f"index {show(known.item())} is out of range for axis {axis} of shape {show(*x.shape)}")
        return x.narrow(axis, at, 1).reshape(*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    return x.take(axis, indices.checked_index(length))


def element_coordinates(x: Value, indices: Value, axis: int) -> list[Value]:
    """For each element of `indices`, its own position with the index in the place of `axis`."""
    axis = x.axis(axis)
    require(indices.rank == x.rank, f"the indices have rank {indices.rank}, and the data {x.rank}")
    if not all(k == axis or guards.decide(x.shape[k] - indices.shape[k]) for k in range(x.rank)):
        raise ShapeError(f"indices of shape {show(*indices.shape)} reach outside data of shape {show(*x.shape)}")
    return [indices.checked_index(x.shape[k]) if k == axis else iota(indices.shape, k) for k in range(x.rank)]


@op("GatherElements")
def gather_elements(x: Value, indices: Value, *, axis: int = 0) -> Value:
    return x.gather(element_coordinates(x, indices, axis))


def tuple_coordinates(x: Value, indices: Value, batch_dims: int = 0) -> list[Value]:
    """The position in `x` of each element of the slices that the rows of `indices` name."""
    require(0 <= batch_dims < indices.rank, f"batch_dims is {batch_dims} for indices of rank {indices.rank}")
    named = batch_dims + guards.pin(indices.shape[-1])
    if named > x.rank or not all(map(guards.same, x.shape[:batch_dims], indices.shape)):
        raise ShapeError(f"indices of shape {show(*indices.shape)} do not fit data of shape {show(*x.shape)}")
    shape = (*indices.shape[:-1], *x.shape[named:])
    own = [iota(shape, k) for k in range(len(shape))]
    columns = (indices.at(-1, k - batch_dims).checked_index(x.shape[k]) for k in range(batch_dims, named))
    given = [column.reshape(*column.shape, *[1] * (x.rank - named)).expand(*shape) for column in columns]
    return [*own[:batch_dims], *given, *own[indices.rank - 1 :]]


@op("GatherND")
def gather_nd(x: Value, indices: Value, *, batch_dims: int = 0) -> Value:
    return x.gather(tuple_coordinates(x, indices, batch_dims))


@op("OneHot")
def one_hot(indices: Value, depth: Value, values: Value, *, axis: int = -1) -> Value:
    count = guards.extent(fetch.scalar(fetch.dims(depth.cast(dtypes.I64)), "depth"))
    hot = indices.cast(dtypes.I64).unsqueeze(axis)
    classes = iota((count,), 0, dtypes.I64).along(axis, hot.rank)
    off, on = values.reshape(2).chunks(0, 2)
    return where(where(hot < 0, hot + count, hot).equal(classes), on, off)


@op("Trilu")
def trilu(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    require(x.rank >= 2, "the input must have at least two dimensions")
    diagonal = iota(x.shape[-2:], 1, dtypes.I64) - iota(x.shape[-2:], 0, dtypes.I64)
    edge = 0 if k is None else k.reshape()
    return where(diagonal >= edge if upper else diagonal <= edge, x, 0)


@op("ReverseSequence")
def reverse_sequence(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    require({batch_axis, time_axis} == {0, 1} and x.rank >= 2, "the batch and time axes must be 0 and 1")
    time, ends = iota(x.shape, time_axis, dtypes.I64), lengths.along(batch_axis, x.rank)
    return gather_elements(x, where(time < ends, ends - 1 - time, time), axis=time_axis)
