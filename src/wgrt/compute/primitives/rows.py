"""Each primitive as a graph, on a batch of rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wgrt.compute.elements import Element, element
from wgrt.compute.primitives.operations import Operation, Order
from wgrt.errors import InvalidArgument
from wgrt.frontend.ops import ordering
from wgrt.frontend.value import Value, concat, constant, full, iota, where
from wgrt.ir import build, dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.scan import CodedScan
from wgrt.ir.scatter import Histogram
from wgrt.ir.sort import ArgSort, MergeOrder, Sort
from wgrt.ir.symbolic import Dim

LONG_ROW = 1 << 15  # from which a reduction is cut into pieces
PIECES = 4096


@dataclass(frozen=True)
class Rows:
    """`value` is `[rows, length, words]`. A struct takes several words, and a float64 is held as its bits."""

    value: Value
    dtype: np.dtype
    name: str = ""  # of the argument
    single: bool = False  # a result of one element for each row, which has no axis of its own

    @property
    def count(self) -> Dim:
        return self.value.shape[0]

    @property
    def length(self) -> Dim:
        return self.value.shape[1]

    @property
    def element(self) -> Element:
        return element(self.dtype, f"Argument {self.name!r}")

    def matrix(self, kinds: str, needs: str) -> Value:
        if self.dtype.names or dtypes.kind(self.dtype) not in kinds:
            raise InvalidArgument(f"Argument {self.name!r} has type {self.dtype}, but needs {needs}.")
        return self.value.reshape(self.count, self.length)

    def taken(self, places: Value) -> Rows:
        shape = (*places.shape, self.value.shape[2])
        if 0 in shape:
            return replace(self, value=full(shape, 0, self.value.dtype))
        return replace(self, value=self.value.gather([iota(shape, 0), places.unsqueeze(2), iota(shape, 2)]))


def storage(dtype: np.dtype) -> tuple[np.dtype, int]:
    """The type of the words of an element, and their number."""
    return (dtypes.U32, dtype.itemsize // 4) if dtype.names else (dtypes.U64 if dtype == dtypes.F64 else dtype, 1)


def _plain(matrix: Value, single: bool = False) -> Rows:
    return Rows(matrix.unsqueeze(2), matrix.dtype, single=single)


def _numbers(x: Rows) -> Value:
    """Booleans are counted."""
    numbers = x.matrix("fiub", "an Operation as 'op'")
    return numbers.cast(dtypes.U32 if x.dtype == dtypes.BOOL else x.element.dtype)


def _identity(x: Rows, op: Operation) -> Value:
    return constant(x.element.array(op.identity, "Argument 'identity'"))


def reduce(x: Rows, *, op: str | Operation) -> list[Rows]:
    is_long = x.count != 0 and guards.decide(x.length - LONG_ROW)
    piece = sym.maximum(sym.ceildiv(x.length, 4 * PIECES) * 4, 1024)
    parts = sym.maximum(sym.ceildiv(x.length, piece), 1)
    if isinstance(op, str):
        value = numbers = _numbers(x)
        if is_long:
            shape = (x.count, parts, piece)
            row, part, step = graph.axes(shape)
            value = value.view(shape, [row, part * piece + step], build.identity(op, value.dtype)).reduce(op, 2, False)
        return [_plain(value.reduce(op, 1).convert(numbers.dtype), single=True)]
    value, words = x.value, x.value.shape[2]
    if value.size == 0:
        return [Rows(_identity(x, op).expand(x.count, 1, words), x.dtype, single=True)]
    for count, length in [(parts, piece), (1, parts)] if is_long else [(1, x.length)]:
        value = Value(CodedScan((x.count, count, words), value.dtype, (value.node,), op.code(x.element), length))
    return [Rows(value, x.dtype, single=True)]


def scan(x: Rows, *, op: str | Operation, exclusive: bool) -> list[Rows]:
    if isinstance(op, str):
        numbers = _numbers(x)
        terms = numbers.pad(1, 1, -1, build.identity(op, numbers.dtype)) if exclusive else numbers
        return [_plain(ordering.running(op, terms, 1).convert(numbers.dtype))]
    terms = where(iota(x.value.shape, 1).equal(0), _identity(x, op), x.value.pad(1, 1, -1)) if exclusive else x.value
    node = CodedScan(terms.shape, terms.dtype, (terms.node,), op.code(x.element), None)
    return [Rows(Value(fold.finish(node)), x.dtype)]


def histogram(x: Rows, *, bins: Dim) -> list[Rows]:
    numbers = x.matrix("iub", "integers")
    if dtypes.bits(x.dtype) == 64:
        numbers = numbers.cast(dtypes.U64).minimum(bins)
    if numbers.size == 0:
        return [_plain(full((x.count, bins), 0, dtypes.U32))]
    args = numbers.cast(dtypes.U32).node, fold.sizes(bins)
    return [_plain(Value(fold.finish(Histogram((x.count, bins), dtypes.U32, args))))]


def _keys(x: Rows, bits: int | None = None) -> Value:
    keys = x.matrix("fiub", "an Order as 'order'") if bits is None else x.matrix("iu", "integers, to go with 'bits'")
    if bits is not None and bits > dtypes.bits(x.dtype):
        raise InvalidArgument(f"Argument 'bits' is {bits}, but {x.dtype} has only {dtypes.bits(x.dtype)}.")
    if x.dtype != dtypes.F64:
        return keys
    half, infinity = 1 << 63, 0x7FF << 52
    size = keys & (half - 1)
    return where(size > infinity, 2 * half - 1, where(keys >= half, half - size, half + size))


def _merged(x: Rows, order: Order | None, split: Dim | None) -> Value:
    keys, code = (x.value, order.code(x.element)) if order else (_keys(x).unsqueeze(2), None)
    return Value(fold.finish(MergeOrder((x.count, x.length), dtypes.I32, (keys.node,), code, split)))


def _places(x: Rows, order: Order | None, descending: bool, bits: int | None) -> Value:
    if order:
        return _merged(x, order, None)
    keys = _keys(x, bits)
    return Value(fold.finish(ArgSort(keys.shape, dtypes.I32, (keys.node, fold.sizes(x.length)), descending, bits)))


def argsort(x: Rows, *, order: Order | None, descending: bool, bits: int | None) -> list[Rows]:
    return [_plain(_places(x, order, descending, bits))]


def sort(keys: Rows, *values: Rows, order: Order | None, descending: bool, bits: int | None) -> list[Rows]:
    if not order and not values and dtypes.bits(keys.dtype) == 32:
        args = _keys(keys, bits).node, fold.sizes(keys.length)
        return [_plain(Value(fold.finish(Sort(args[0].shape, keys.dtype, args, descending, bits))))]
    places = _places(keys, order, descending, bits)
    return [x.taken(places) for x in (keys, *values)]


def merge(a: Rows, b: Rows, *, order: Order | None) -> list[Rows]:
    if a.dtype != b.dtype:
        raise InvalidArgument(f"Argument 'b' has type {b.dtype}, but 'a' has {a.dtype}.")
    if a.count == 0:
        return [replace(a, value=full((0, a.length + b.length, a.value.shape[2]), 0, a.value.dtype))]
    both = replace(a, value=concat([a.value, b.value], 1))
    return [both if 0 in (a.length, b.length) else both.taken(_merged(both, order, a.length))]


def compact(x: Rows, keep: Rows) -> list[Rows]:
    flags = keep.matrix("b", "booleans").cast(dtypes.I32)
    if flags.size == 0:
        return [x, _plain(full((x.count, 1), 0, dtypes.I32), single=True)]
    # A kept element is where the running count first reaches its value. Each row counts in a range of its own.
    counts, room = ordering.running("add", flags, 1), x.length + 1
    row = iota(counts.shape, 0)
    first = ordering.first_place((counts + row * room).reshape(counts.size), x.count * room).reshape(x.count, room)
    places, count = first.narrow(1, 1, x.length) - row * x.length, counts.narrow(1, x.length - 1, 1)
    kept = where((places < x.length).unsqueeze(2), x.taken(places.minimum(x.length - 1)).value, 0)
    return [replace(x, value=kept), _plain(count, single=True)]
