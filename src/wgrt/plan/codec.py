"""Plans as JSON, for the disk cache. The form may change with the compiler, so exports have one of their own.

A value is written as a table, whose last row it is. A number, a boolean, a string or null stands for itself. Any other
row is `[kind, part, ...]`, with the number of an earlier row for each part. A record's parts are its fields, in order.
Layers repeat, so what is immutable has one row however often it occurs.

Reading makes only the kinds that the caller lists, and runs no code from the file.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from wgrt.ir import dtypes, graph, program
from wgrt.ir import symbolic as sym
from wgrt.plan import data

RECORDS: tuple[type, ...] = (
    *(data.Plan, data.Stage, data.Dispatch, data.Bound, data.Need, data.Tensor, data.HostStep),
    *(program.Fetch, program.Seed, program.Evaluate, program.Repeat),
)
MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)  # what `read` raises

Row = tuple[str, Iterable[Any]]  # a kind and its parts


class Unwritable(Exception):
    """A value has no form in JSON."""


def write(value: Any, records: Collection[type], other: Callable[[Any], Row]) -> list[Any]:
    """`other` takes what is neither plain nor one of the records, such as an array, or raises Unwritable."""
    table: list[Any] = []
    by_content: dict[Any, int] = {}
    by_id: dict[int, int] = {}
    alive = []  # so that no id is used twice

    def number(x: Any) -> int:
        if (found := by_id.get(id(x))) is not None:
            return found
        kind: Any = type(x)
        key: Any
        if x is None or kind in (int, bool, str, float):
            row, key = x, (kind, repr(x) if kind is float else x)
        else:
            if isinstance(x, graph.Node) and kind in records:
                # Arguments first, since a graph can be deeper than Python's stack.
                for node in graph.walk(x.args, stop=lambda n: id(n) in by_id or type(n) not in records):
                    number(node)
            name, parts = _record(x) if kind in records else _plain(x) or other(x)
            row = name, *map(number, parts)
            key = id(x) if kind.__hash__ in (None, object.__hash__) else row
        found = by_id[id(x)] = by_content.setdefault(key, len(table))
        if found == len(table):
            table.append(row)
        alive.append(x)
        return found

    number(value)
    return table


def _record(x: Any) -> Row:
    origin = [x.origin] if isinstance(x, graph.Node) else []
    return type(x).__name__, [*origin, *(getattr(x, name) for name in x.__match_args__)]


def _plain(x: Any) -> Row | None:
    match x:
        case tuple() | list():
            return type(x).__name__, x
        case sym.Sym():
            return "sum", chain(*x.terms.items())
        case sym.Atom():
            return "atom", (x.kind, x.name, x.args, x.low, x.high)
        case np.dtype():
            return "dtype", [x.name]
        case dict():
            return "dict", chain(*x.items())
        case frozenset():
            return "frozenset", sorted(x)
    return None


def _paired(*parts: Any) -> dict[Any, Any]:
    return dict(zip(parts[::2], parts[1::2], strict=True))


def _node(kind: type[graph.Node], origin: str, *fields: Any) -> graph.Node:
    with graph.originating(origin):
        node = kind(*fields)
    return graph.intern(node) if node.constant else node


_PLAIN: dict[str, Callable[..., Any]] = {
    "tuple": lambda *parts: parts,
    "list": lambda *parts: list(parts),
    "sum": lambda *parts: sym.from_terms(_paired(*parts)),
    "atom": sym.atom_again,
    "dtype": dtypes.named,
    "dict": _paired,
    "frozenset": lambda *parts: frozenset(parts),
}


def read(table: Sequence[Any], records: Iterable[type], others: Mapping[str, Callable[..., Any]]) -> Any:
    """The inverse of `write`. `others` makes a value from the parts of each kind of row that `other` gave."""
    makers = {**_PLAIN, **others}
    makers.update((kind.__name__, partial(_node, kind) if issubclass(kind, graph.Node) else kind) for kind in records)
    values: list[Any] = []
    for row in table:
        values.append(makers[row[0]](*map(values.__getitem__, row[1:])) if type(row) is list else row)
    return values[-1]
