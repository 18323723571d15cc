"""What operators take besides tensors: sequences, absent optionals and graphs. They exist only while compiling."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from wgrt.frontend.model import Body, Model
from wgrt.frontend.value import Value


@dataclass(frozen=True)
class Tensors:
    """A sequence. A plan is specific to its length."""

    items: tuple[Value, ...]


@dataclass(frozen=True)
class Absent:
    """An optional that holds nothing. One that holds something is just that thing."""


Anything: TypeAlias = Value | Tensors | Absent


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, with what it captures from the graphs around it."""

    body: Body
    captured: Mapping[str, Anything]
    model: Model
    inline: Callable[..., list[Anything]]  # takes a body, its scope and, if it is not 1, `times`

    def __call__(self, *arguments: Anything, times: int = 1) -> list[Anything]:
        """Lower the graph in place. This is one of at least `times` such calls."""
        names = (declared.name for declared in self.body.inputs)
        return self.inline(self.body, {**self.captured, **dict(zip(names, arguments))}, times)
