"""Plans as JSON, for the disk cache. The form may change with the compiler, so exports have one of their own.

Numbers, booleans, null, short strings and lists stand for themselves; a list is a tuple unless it is `{"list": [...]}`.
A record is `{"is": class, field: value, ...}`, and a dictionary is `{"map": [[key, value], ...]}`. What can be shared
is `{"ref": row}` into one table, whose rows refer only to earlier ones: long strings, records that have an identity,
and expressions. An expression is `{"sum": [[coefficient, atom, ...], ...]}`, a sum of products, and an atom is
`{"atom": kind, "name": ..., "args": [...], "range": [least, greatest]}`.

Reading makes only the classes that the caller lists, and runs no code from the file.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np

from wgrt.ir import dtypes, graph, program
from wgrt.ir import symbolic as sym
from wgrt.plan import data

LONG = 24  # characters, above which a string is shared

RECORDS: tuple[type, ...] = (
    *(data.Plan, data.Stage, data.Dispatch, data.Bound, data.Need, data.Tensor, data.HostStep),
    *(program.Fetch, program.Seed, program.Evaluate, program.Repeat),
)


class Unwritable(Exception):
    """A value has no form in JSON."""


class Writer:
    """`other` gives the JSON of a value that this does not know, such as an array, or raises Unwritable."""

    def __init__(self, other: Callable[[Any], Any], records: Iterable[type]) -> None:
        self.table: list[Any] = []
        self._other, self._records = other, frozenset(records)
        self._rows: dict[Any, int] = {}

    def write(self, value: Any) -> Any:
        kind = type(value)
        if value is None or kind in (int, bool, float) or (kind is str and len(value) <= LONG):
            return value
        if kind is tuple:
            return list(map(self.write, value))
        if kind is list:
            return {"list": list(map(self.write, value))}
        if kind is dict:
            return {"map": [[self.write(key), self.write(item)] for key, item in value.items()]}
        if isinstance(value, np.dtype):
            return {"dtype": value.name}
        if kind in self._records and "__eq__" in vars(kind):
            return self._record(value)
        if kind not in self._records and not isinstance(value, str | sym.Sym | sym.Atom | graph.Node):
            return {"other": self._other(value)}
        if value not in self._rows:
            if isinstance(value, graph.Node) and kind in self._records:
                # Arguments first, since a graph can be deeper than Python's stack.
                for node in graph.walk(value.args, stop=self._rows.__contains__):
                    self.write(node)
            row = self._row(value)
            self._rows[value] = len(self.table)
            self.table.append(row)
        return {"ref": self._rows[value]}

    def _row(self, value: Any) -> Any:
        if isinstance(value, sym.Sym):
            return {"sum": [[c, *map(self.write, atoms)] for atoms, c in value.terms.items()]}
        if isinstance(value, sym.Atom):
            return {
                "atom": value.kind,
                "name": value.name,
                "args": self.write(value.args),
                "range": self.write((value.low, value.high)),
            }
        if type(value) in self._records:
            return self._record(value)
        return value if isinstance(value, str) else {"other": self._other(value)}

    def _record(self, value: Any) -> dict[str, Any]:
        record = {field.name: self.write(getattr(value, field.name)) for field in fields(value)}
        origin = {"origin": self.write(value.origin)} if isinstance(value, graph.Node) else {}
        return {"is": type(value).__name__, **record, **origin}


class Reader:
    """The inverse of a Writer with this table. A malformed value raises one of `MALFORMED`."""

    MALFORMED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError)

    def __init__(self, table: Sequence[Any], other: Callable[[Any], Any], records: Iterable[type]) -> None:
        self._other, self._records = other, {kind.__name__: kind for kind in records}
        self._rows: list[Any] = []
        for row in table:
            self._rows.append(self.read(row))

    def read(self, value: Any) -> Any:
        if type(value) is list:
            return tuple(map(self.read, value))
        if type(value) is not dict:
            return value
        if "ref" in value:
            return self._rows[value["ref"]]
        if "is" in value:
            return self._record(value)
        match value:
            case {"dtype": str(name)}:
                return dtypes.named(name)
            case {"list": items}:
                return list(self.read(items))
            case {"map": pairs}:
                return dict(self.read(pairs))
            case {"sum": terms}:
                return sym.from_terms({term[1:]: term[0] for term in self.read(terms)})
            case {"atom": kind, "name": name, "args": args, "range": ends}:
                return sym.atom_again(kind, name, self.read(args), *self.read(ends))
        return self._other(value["other"])

    def _record(self, value: Mapping[str, Any]) -> Any:
        kind, given = self._records[value["is"]], {name: self.read(x) for name, x in value.items() if name != "is"}
        if not issubclass(kind, graph.Node):
            return kind(**given)
        with graph.originating(given.pop("origin")):
            node = kind(**given)
        return graph.intern(node) if node.constant else node
