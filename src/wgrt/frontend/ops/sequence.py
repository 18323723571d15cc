"""Sequences and optionals."""

from __future__ import annotations

from typing import Any

from wgrt.frontend import fetch
from wgrt.frontend.containers import Absent, Anything, Subgraph, Tensors
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, concat, constant, stack
from wgrt.ir import dtypes, guards
from wgrt.ir.guards import ShapeError


def _items(sequence: Anything) -> list[Value]:
    require(isinstance(sequence, Tensors), "its input is not a sequence")
    return list(sequence.items)  # type: ignore[union-attr]


def _position(position: Value | None, length: int, last: int) -> int:
    at = last if position is None else fetch.scalar(fetch.ints(position), "the position")
    if not -length <= at <= last or last < 0:
        raise ShapeError(f"position {at} is out of range for a sequence of {length}")
    return at + length * (at < 0)


@op("SequenceEmpty")
def sequence_empty(*, dtype: int = 1) -> Tensors:
    return Tensors(())


@op("SequenceConstruct")
def sequence_construct(first: Value, *rest: Value) -> Tensors:
    return Tensors((first, *rest))


@op("SequenceLength")
def sequence_length(sequence: Anything) -> Value:
    return constant(len(_items(sequence)), dtypes.I64)


@op("SequenceAt")
def sequence_at(sequence: Anything, position: Value) -> Value:
    items = _items(sequence)
    return items[_position(position, len(items), len(items) - 1)]


@op("SequenceInsert")
def sequence_insert(sequence: Anything, tensor: Value, position: Value | None = None) -> Tensors:
    items = _items(sequence)
    items.insert(_position(position, len(items), len(items)), tensor)
    return Tensors(tuple(items))


@op("SequenceErase")
def sequence_erase(sequence: Anything, position: Value | None = None) -> Tensors:
    items = _items(sequence)
    del items[_position(position, len(items), len(items) - 1)]
    return Tensors(tuple(items))


@op("SplitToSequence")
def split_to_sequence(x: Value, split: Value | None = None, *, axis: int = 0, keepdims: int = 1) -> Tensors:
    if split is not None and split.rank > 0:
        return Tensors(tuple(x.split(axis, as_shape(fetch.dims(split)))))
    length, each = guards.pin(x.shape[x.axis(axis)]), 1 if split is None else fetch.ints(split)[0]
    require(each > 0, f"split is {each}")
    parts = (x.narrow(axis, start, min(each, length - start)) for start in range(0, length, each))
    return Tensors(tuple(part if keepdims or split is not None else part.squeeze(axis) for part in parts))


@op("ConcatFromSequence")
def concat_from_sequence(sequence: Anything, *, axis: int, new_axis: int = 0) -> Value:
    if not _items(sequence):
        raise ShapeError("the sequence is empty")
    return (stack if new_axis else concat)(_items(sequence), axis)


@op("SequenceMap")
def sequence_map(sequence: Anything, *others: Anything, body: Subgraph) -> list[Tensors]:
    length = len(_items(sequence))
    columns = [_items(x) if isinstance(x, Tensors) else [x] * length for x in (sequence, *others)]
    if any(len(column) != length for column in columns):
        raise ShapeError("the sequences differ in length")
    rows: list[list[Any]] = [body(*arguments, times=length) for arguments in zip(*columns)]
    return [Tensors(tuple(row[k] for row in rows)) for k in range(len(body.body.outputs))]


@op("Optional")
def optional(x: Anything | None = None, *, type: Any = None) -> Anything:
    return Absent() if x is None else x


@op("OptionalHasElement")
def optional_has_element(x: Anything | None = None) -> Value:
    return constant(x is not None and not isinstance(x, Absent), dtypes.BOOL)


@op("OptionalGetElement")
def optional_get_element(x: Anything) -> Anything:
    if isinstance(x, Absent):
        raise ShapeError("the optional is empty")
    return x
