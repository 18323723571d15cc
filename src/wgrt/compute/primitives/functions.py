"""Parallel primitives along the last axis.

Each takes NumPy arrays and gives arrays, or takes some device tensor and gives tensors. Inside a routine or a custom
operator it takes and gives what stands for tensors there.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgrt.compute.primitives import rows
from wgrt.compute.primitives.apply import apply
from wgrt.compute.primitives.operations import Operation, Order
from wgrt.compute.sizes import dimension, is_size
from wgrt.errors import InvalidArgument

OPERATIONS = ("add", "mul", "min", "max")


def reduce(x: Any, op: str | Operation = "add") -> Any:
    """The elements of each row, combined from left to right. An empty row gives the identity."""
    return apply(rows.reduce, {"x": x}, op=_operation(op))[0]


def scan(x: Any, exclusive: bool = False, op: str | Operation = "add") -> Any:
    """Running totals. Those that are `exclusive` start with the identity, and leave out their own element."""
    if not isinstance(exclusive, bool | np.bool_):  # NumPy has an axis here
        raise InvalidArgument(f"Argument 'exclusive' is {exclusive!r}, but must be True or False.")
    return apply(rows.scan, {"x": x}, op=_operation(op), exclusive=bool(exclusive))[0]


def histogram(x: Any, bins: int) -> Any:
    """How often each integer from 0 to `bins - 1` occurs, as uint32. Other integers are not counted."""
    return apply(rows.histogram, {"x": x}, bins=dimension(bins, "bins"))[0]


def merge(a: Any, b: Any, order: Order | None = None) -> Any:
    """Two sorted rows as one. Among equal elements, those of `a` come first."""
    return apply(rows.merge, {"a": a, "b": b}, order=_ordering(order, False, None)["order"])[0]


def sort(x: Any, order: Order | None = None, *, descending: bool = False, bits: int | None = None) -> Any:
    """A stable sort. NaN is greater than every number. With `bits`, only so many low bits of integer keys count."""
    return apply(rows.sort, {"x": x}, **_ordering(order, descending, bits))[0]


def argsort(x: Any, order: Order | None = None, *, descending: bool = False, bits: int | None = None) -> Any:
    """The int32 places from which `sort` takes its elements."""
    return apply(rows.argsort, {"x": x}, **_ordering(order, descending, bits))[0]


def sort_by_key(
    keys: Any, values: Any, order: Order | None = None, *, descending: bool = False, bits: int | None = None
) -> Sequence[Any]:
    """The sorted keys, and the values in the same order."""
    return apply(rows.sort, {"keys": keys, "values": values}, **_ordering(order, descending, bits))


def compact(x: Any, keep: Any) -> Sequence[Any]:
    """Each row with the elements that `keep` marks at its front and zeros after them, and their int32 number."""
    return apply(rows.compact, {"x": x, "keep": keep})


def _operation(op: Any) -> str | Operation:
    if not isinstance(op, Operation) and not (isinstance(op, str) and op in OPERATIONS):
        raise InvalidArgument(f"Argument 'op' is {op!r}, but must be an Operation or one of {', '.join(OPERATIONS)}.")
    return op


def _ordering(order: Any, descending: bool, bits: Any) -> dict[str, Any]:
    if order is not None and not isinstance(order, Order):
        raise InvalidArgument(f"Argument 'order' is {order!r}, but must be an Order.")
    if order is not None and (descending or bits is not None):
        raise InvalidArgument("Argument 'order' cannot go with 'descending' or 'bits'. Say that in the order itself.")
    if bits is not None and not (is_size(bits) and bits > 0):
        raise InvalidArgument(f"Argument 'bits' is {bits!r}, but must be a positive whole number.")
    return {"order": order, "descending": bool(descending), "bits": bits and int(bits)}
