"""A whole model as a graph, with the places where a run supplies its sizes."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wgrt.ir.graph import Input, Node
from wgrt.ir.symbolic import Dim


@dataclass(frozen=True)
class Unknown:
    """A number that a run supplies. The plan needs it to equal `expected`, or binds it if that is a new size."""

    name: str
    expected: Dim


@dataclass(frozen=True)
class Fetch:
    """A small tensor whose values decide shapes or branches. The run waits for it."""

    tensor: Node
    elements: tuple[Unknown, ...]  # floats are given by their bits


@dataclass(frozen=True)
class Program:
    inputs: dict[Input, tuple[Unknown, ...]]
    fetches: tuple[Fetch, ...]
    outputs: dict[str, Node] | None  # None if lowering stopped, and needs the values of the fetches to go on

    def roots(self) -> list[Node]:
        return [*(fetch.tensor for fetch in self.fetches), *(self.outputs or {}).values()]

    def with_roots(self, roots: list[Node]) -> Program:
        fetches = tuple(replace(fetch, tensor=root) for fetch, root in zip(self.fetches, roots))
        outputs = None if self.outputs is None else dict(zip(self.outputs, roots[len(fetches) :]))
        return Program(self.inputs, fetches, outputs)
