"""Operators that stand on scanning and sorting."""

from __future__ import annotations

import math

from wgrt.frontend import fetch
from wgrt.frontend.ops.random import uniform
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, concat, constant, full, iota, stack, where, with_dim
from wgrt.ir import dtypes, fold, graph, guards, scan, scatter, sort
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.suppress import Suppress
from wgrt.ir.symbolic import Dim


def running(operation: str, x: Value, axis: int) -> Value:
    """An inclusive scan. Floats come out as float32."""
    return Value(scan.scan(operation, x.node, x.axis(axis)))


def argsort(x: Value, count: Dim | None = None, *, descending: bool = False, below: Dim | None = None) -> Value:
    return Value(sort.argsort(x.node, count, descending=descending, below=below))


def first_place(targets: Value, slots: Dim) -> Value:
    """Where each number below `slots` first occurs, or the number of targets. It inverts a permutation."""
    return Value(scatter.first_place(targets.node, slots))


def selected(mask: Value) -> Value:
    """The row-major offsets at which a mask is true. The run waits for their number."""
    if mask.size == 0:
        return full((0,), 0, dtypes.I32)
    # A mask and its negation share one partition and one wait.
    negated = isinstance(mask.node, graph.Map) and mask.node.op == "not"
    flags = Value(mask.node.args[0]) if negated else mask
    places, length = Value(scan.partition(flags.cast(dtypes.U32).node)), mask.size
    (ones,) = fetch.dims(places.at(0, length))
    if negated:
        guards.decide(length - ones - 1, likely=False)  # a negated mask tends to pick out rare exceptions
    start, count, step = (length - 1, length - ones, -1) if negated else (0, ones, 1)
    # Two launches may compute the mask, so the offsets stay in range even if they rounded it differently.
    return places.narrow(0, start, guards.extent(count), step).minimum(length - 1).cast(dtypes.I32)


def _cumulative(name: str, operation: str, identity: int) -> None:
    @op(name)
    def lower(x: Value, axis: Value, *, exclusive: int = 0, reverse: int = 0) -> Value:
        one_of("exclusive", exclusive, (0, 1))
        one_of("reverse", reverse, (0, 1))
        along = x.axis(fetch.scalar(fetch.ints(axis), "axis"))
        length = x.shape[along]
        start, step = (length - 1, -1) if reverse else (0, 1)
        terms = x.narrow(along, start, length, step)
        totals = running(operation, terms.pad(along, 1, -1, identity) if exclusive else terms, along)
        return totals.narrow(along, start, length, step).convert(x.dtype)


_cumulative("CumSum", "add", 0)
_cumulative("CumProd", "mul", 1)


def _top(x: Value, k: Dim, axis: int, largest: int) -> tuple[Value, Value]:
    if not (guards.decide(k) and guards.decide(x.shape[x.axis(axis)] - k)):
        raise ShapeError(f"k is {show(k)}, which does not fit axis {axis} of shape {show(*x.shape)}")
    places = argsort(x.move(axis, -1), guards.extent(k), descending=bool(largest)).move(-1, axis)
    values = x.gather([places if own == x.axis(axis) else iota(places.shape, own) for own in range(x.rank)])
    return values, places.cast(dtypes.I64)


@op("TopK")
def top_k_by_attribute(x: Value, *, k: int, axis: int = -1) -> tuple[Value, Value]:
    return _top(x, k, axis, largest=1)


@op("TopK", since=10)
def top_k(x: Value, k: Value, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    return _top(x, fetch.scalar(fetch.dims(k), "k"), axis, largest)


@op("NonZero")
def non_zero(x: Value) -> Value:
    offsets = selected(x.cast(dtypes.BOOL) if dtypes.kind(x.dtype) != "O" else ~x.equal(constant("", x.dtype)))
    if x.rank == 0 or offsets.size == 0:
        return full((x.rank, offsets.size), 0, dtypes.I64)
    strides = [sym.product(x.shape[k + 1 :]) for k in range(x.rank)]
    stride, extent = (Value(fold.sizes(dims, dtypes.I32)).unsqueeze(1) for dims in (strides, x.shape))
    return (offsets.unsqueeze(0) if x.rank == 1 else (offsets / stride).rem(extent)).cast(dtypes.I64)


@op("Compress")
def compress(x: Value, condition: Value, *, axis: int | None = None) -> Value:
    require(condition.dtype == dtypes.BOOL and condition.rank == 1, "the condition must be a vector of bool")
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    return x.take(axis, selected(condition.narrow(0, 0, sym.minimum(condition.size, x.shape[axis]))))


def _runs(keys: Value) -> tuple[Value, Value]:
    """The order that sorts a vector, and whether each key in that order differs from the one before it."""
    order = argsort(keys)
    own = keys.take(0, order)
    before = own.view(own.shape, [sym.maximum(*graph.axes(own.shape), 1) - 1])
    same = own.equal(before) | (own.isnan() & before.isnan()) if dtypes.is_float(keys.dtype) else own.equal(before)
    return order, ~same | iota(own.shape, 0).equal(0)


def _ranks(order: Value, differs: Value) -> Value:
    """For each key, the number of distinct keys below it."""
    return running("add", differs.cast(dtypes.I32), 0).take(0, first_place(order, order.size)) - 1


def _row_keys(rows: Value) -> Value:
    """One key for each row of a matrix, in the rows' lexicographic order. Each round joins neighbouring columns."""
    count, width = rows.shape[0], guards.pin(rows.shape[1])
    while width > 1:
        ranks = _ranks(*_runs(rows.reshape(rows.size))).reshape(count, width).pad(1, 0, width % 2).cast(dtypes.I64)
        width = -(-width // 2)
        rows = (ranks.narrow(1, 0, width, 2) << 32) | ranks.narrow(1, 1, width, 2)
    return rows.reshape(count) if width else full((count,), 0, dtypes.I32)


@op("Unique")
def unique(x: Value, *, axis: int | None = None, sorted: int = 1) -> list[Value]:
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    length = x.shape[axis]
    if length == 0:
        return [x, *[full((0,), 0, dtypes.I64)] * 3]
    order, differs = _runs(_row_keys(x.move(axis, 0).reshape(length, sym.product(with_dim(x.shape, axis, 1)))))
    starts = selected(differs)
    first, inverse, counts = order.take(0, starts), _ranks(order, differs), starts.pad(0, -1, 1, _int(length)) - starts
    if not sorted:
        seen = argsort(first, below=length)
        first, inverse, counts = (
            first.take(0, seen),
            first_place(seen, seen.size).take(0, inverse),
            counts.take(0, seen),
        )
    return [x.take(axis, first), *(result.cast(dtypes.I64) for result in (first, inverse, counts))]


def _int(x: Dim) -> Value:
    return Value(fold.sizes(x, dtypes.I32))


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    one_of("center_point_box", center_point_box, (0, 1))
    require(boxes.rank == scores.rank == 3, "the boxes and the scores must have three dimensions")
    batches, classes, length = scores.shape
    if not all(map(guards.same, boxes.shape, (batches, length, 4))):
        raise ShapeError(f"boxes of shape {show(*boxes.shape)} do not fit scores of shape {show(*scores.shape)}")
    most = 0 if most_per_class is None else fetch.scalar(fetch.dims(most_per_class), "max_output_boxes_per_class")
    limit = guards.extent(sym.minimum(most, length))
    if batches * classes * limit == 0:
        return full((0, 3), 0, dtypes.I64)
    a, b = boxes.expand(batches, length, 4).chunks(2, 2)
    corners = concat([a - b / 2, a + b / 2] if center_point_box else [a.minimum(b), a.maximum(b)], 2)
    passing = ~scores.isnan() if score_threshold is None else scores > score_threshold.reshape()
    order = argsort(where(passing, scores, -math.inf), descending=True)
    threshold = constant(0, dtypes.F32) if iou_threshold is None else iou_threshold.reshape()
    args = corners, order, passing.cast(dtypes.I32).sum(2, False), threshold, _int(limit)
    kept = Value(fold.finish(Suppress((batches, classes, limit), dtypes.I32, tuple(arg.node for arg in args))))
    offsets = selected(kept >= 0)
    rows = offsets / limit
    return stack([rows / classes, rows.rem(classes), kept.reshape(kept.size).take(0, offsets)], 1).cast(dtypes.I64)


@op("Multinomial")
def multinomial(logits: Value, *, dtype: int = 6, sample_size: int = 1, seed: float | None = None) -> Value:
    one_of("dtype", dtype_of(dtype).name, ("int32", "int64"))
    require(logits.rank == 2 and sample_size > 0, "the input must be a matrix, and sample_size must be positive")
    if logits.shape[1] == 0:
        raise ShapeError("there are no classes to draw from")
    weights = (logits.convert(dtypes.working(logits.dtype)) - logits.max(1)).exp()
    ends = running("add", weights, 1)
    total = ends.at(1, ends.shape[1] - 1).unsqueeze(1, 2)
    drawn = uniform((logits.shape[0], sample_size, 1), seed).convert(ends.dtype) * total
    # The last class that starts at or before the draw. Rounding can then never pick a class that has no weight.
    reached = (ends.pad(1, 1, -1).unsqueeze(1) <= drawn) & (weights > 0).unsqueeze(1)
    return where(reached, iota(reached.shape, 2), 0).max(2, False).cast(dtype_of(dtype))
