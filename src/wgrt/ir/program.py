"""A whole model as a graph, with the places where a run supplies its sizes or hands work to the host."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, TypeAlias, TypeVar

from wgrt.ir.graph import Input, Node
from wgrt.ir.symbolic import Dim

T = TypeVar("T")
U = TypeVar("U")

# What an input or an output can be: a tensor, a sequence of them, or an optional that is absent.
Nested: TypeAlias = T | list[T] | None


def leaves(values: Iterable[Nested[T]]) -> list[T]:
    return [leaf for value in values for leaf in (value if isinstance(value, list) else [value]) if leaf is not None]


def map_nested(function: Callable[[T], U], value: Nested[T]) -> Nested[U]:
    return None if value is None else list(map(function, value)) if isinstance(value, list) else function(value)


def number_name(prefix: str, position: int) -> str:
    """The name of a number that a run reports: a dimension of an input, or something that a pause found."""
    return f"{prefix}_{position}"


@dataclass(frozen=True)
class Fetch:
    """Report the elements of a small tensor that decides shapes or branches. Floats are given by their bits."""


@dataclass(frozen=True)
class Seed:
    """Give an int32 that is new in each run."""


@dataclass(frozen=True)
class Evaluate:
    """Compute `root` in NumPy, where the pause's arguments are the values of `leaves`."""

    root: Node
    leaves: tuple[Node, ...]


@dataclass(frozen=True)
class Repeat:
    """Run a Loop's body as a model of its own. Report the ONNX type, the rank and the dimensions of each result.

    The arguments are the trip count, the condition, the carried values, and the values that the body captures.
    """

    body: Any  # a frontend.model.Model
    carried: int
    tests_condition: bool


@dataclass(frozen=True)
class Pause:
    """A step that the host takes between two stages."""

    name: str
    origin: str
    task: Fetch | Seed | Evaluate | Repeat
    args: tuple[Node, ...] = ()
    results: tuple[Input, ...] = ()
    expected: tuple[Dim, ...] = ()  # each number that it reports must equal this, or binds it if it is a new size


@dataclass(frozen=True)
class Program:
    inputs: dict[str, Nested[Input]]
    pauses: tuple[Pause, ...]
    outputs: list[Nested[Node]] | None  # None if lowering stopped, and needs what the pauses report to go on

    def roots(self) -> list[Node]:
        return [*(arg for pause in self.pauses for arg in pause.args), *leaves(self.outputs or ())]

    def with_roots(self, roots: list[Node]) -> Program:
        new = iter(roots)
        pauses = tuple(replace(pause, args=tuple(next(new) for _ in pause.args)) for pause in self.pauses)
        outputs = None if self.outputs is None else [map_nested(lambda _: next(new), x) for x in self.outputs]
        return Program(self.inputs, pauses, outputs)
