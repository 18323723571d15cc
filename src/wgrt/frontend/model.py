"""An ONNX model as plain Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wgrt.frontend.registry import Operator, find
from wgrt.frontend.source import Source
from wgrt.ir.graph import Node
from wgrt.ir.program import Nested

Shapes = Mapping[str, Nested[tuple[Any, ...]]]  # of a run's inputs: numbers, or None for a size that is left open


@dataclass(frozen=True)
class Declared:
    """An input or an output as the file describes it. A dimension is a number, a name or None."""

    name: str
    dtype: np.dtype | None
    shape: tuple[int | str | None, ...] | None
    sequence: bool = False  # of such tensors
    optional: bool = False

    def without_trips(self) -> tuple[int, ...]:
        """The shape that a loop's scanned output has after no trips."""
        return (0, *(dim if isinstance(dim, int) else 0 for dim in self.shape or ()))


@dataclass(frozen=True)
class Reference:
    """Inside a function, an attribute that the caller gives."""

    name: str


@dataclass(frozen=True)
class Operation:
    domain: str
    op_type: str
    label: str  # for messages
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # a tensor is a constant node, and a graph is a Body
    operator: Operator | None = None  # a lowering that is not looked up by name

    def bodies(self) -> Iterator[Body]:
        return (value for value in self.attributes.values() if isinstance(value, Body))


@dataclass(frozen=True)
class Body:
    """A graph, a branch, a loop's body or a function."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    initializers: dict[str, Node]
    operations: tuple[Operation, ...]  # in an order in which they can run
    captured: frozenset[str]  # the names that it reads from the enclosing graphs
    given: dict[str, Any] = field(default_factory=dict)  # the attributes of the function that it is, or lies in


@dataclass(frozen=True)
class Interface:
    """What a caller sees of a model."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    initializers: tuple[str, ...]  # the inputs that have a value of their own
    metadata: dict[str, Any]


@dataclass(frozen=True)
class Model:
    body: Body
    opsets: dict[str, int]
    functions: dict[tuple[str, str], Body]
    metadata: dict[str, Any]
    source: Source
    operators: Mapping[tuple[str, str], Operator] = field(default_factory=dict)  # the user's own

    def operator(self, domain: str, op_type: str) -> Operator | None:
        return self.operators.get((domain, op_type)) or find(domain, op_type, self.opsets.get(domain, 1))

    def interface(self) -> Interface:
        body = self.body
        defaults = tuple(declared.name for declared in body.inputs if declared.name in body.initializers)
        return Interface(body.inputs, body.outputs, defaults, self.metadata)

    def with_dimensions(self, numbers: Mapping[Any, int]) -> Model:
        """With numbers in the place of some named dimensions."""

        def fixed(values: tuple[Declared, ...]) -> tuple[Declared, ...]:
            return tuple(replace(x, shape=x.shape and tuple(numbers.get(d, d) for d in x.shape)) for x in values)

        return replace(self, body=replace(self.body, inputs=fixed(self.body.inputs), outputs=fixed(self.body.outputs)))
