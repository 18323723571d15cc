"""Scanning, sorting and selecting by a mask, and the operators that are little more than those."""

from __future__ import annotations

from wgrt.frontend import fetch
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, constant, full, iota, with_dim
from wgrt.ir import dtypes, fold, graph, guards, scan, scatter, sort
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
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
    ends = starts.pad(0, -1, 1, Value(fold.sizes(length, dtypes.I32)))
    first, inverse, counts = order.take(0, starts), _ranks(order, differs), ends - starts
    if not sorted:
        seen = argsort(first, below=length)
        first, counts = first.take(0, seen), counts.take(0, seen)
        inverse = first_place(seen, seen.size).take(0, inverse)
    return [x.take(axis, first), *(result.cast(dtypes.I64) for result in (first, inverse, counts))]
