"""The values of tensors that decide shapes and branches.

Most are constants, or expressions in the sizes of the inputs, and cost nothing. The rest become fetches: the run reads
them back, and they are sizes from then on.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.frontend.registry import require
from wgrt.frontend.value import Value
from wgrt.ir import dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.ir.program import Fetch, Unknown
from wgrt.ir.symbolic import Dim

MAX_FETCHED = 1 << 16  # elements of one tensor


@dataclass
class Fetches:
    assumptions: guards.Assumptions
    made: dict[Node, Fetch] = field(default_factory=dict)
    place: str = ""  # names the node being lowered, the same way each time that the model is compiled
    count: int = 0  # of the values that it has asked for

    def unknowns(self, node: Node, guess: int | None = None) -> list[Dim]:
        self.count += 1
        if node not in self.made:
            length = guards.pin(node.size)
            if length > MAX_FETCHED:
                raise errors.NotImplemented(f"{length} values decide a shape, and the limit is {MAX_FETCHED}")
            names = [f"{self.place}.{self.count}.{k}" for k in range(length)]
            literal = dtypes.kind(node.dtype) in "fb"
            self.made[node] = Fetch(node, tuple(unknown(name, self.assumptions, literal, guess) for name in names))
        return [element.expected for element in self.made[node].elements]


def unknown(name: str, assumptions: guards.Assumptions, literal: bool = False, guess: int | None = None) -> Unknown:
    """A new size, unless the run has shown a value that a size cannot take, which is then baked in."""
    hint = assumptions.hints.get(name, guess)
    assumptions.guessed |= name not in assumptions.hints and guess is not None
    baked = hint is not None and (literal or not 1 <= hint <= sym.MAX_SIZE)
    return Unknown(name, hint if baked and hint is not None else sym.size(name))


_current: ContextVar[Fetches] = ContextVar("fetches")


@contextmanager
def recording(fetches: Fetches) -> Iterator[None]:
    token = _current.set(fetches)
    try:
        yield
    finally:
        _current.reset(token)


def _known(node: Node) -> np.ndarray | None:
    """The elements, if they do not depend on the data of any input."""
    if isinstance(node, graph.Sizes):
        return fold.elements(node)
    if node.constant:
        return evaluate(node)
    nodes = graph.walk([node])
    if any(isinstance(n, graph.Input) for n in nodes):
        return None
    expressions = (x for n in nodes for x in (*n.shape, *n.expressions()))
    atoms = {atom for x in expressions for atom in sym.variables(x) if not atom.indexed}
    if dtypes.kind(node.dtype) in "iu" and atoms:
        return None  # such as a size scaled in floats: fetching it keeps the plan good for every size
    return evaluate(node, sizes={atom.name: guards.pin(sym.size(atom.name)) for atom in atoms})


def dims(value: Value) -> list[Dim]:
    """The elements of an integer tensor."""
    require(dtypes.kind(value.dtype) in "iu", f"sizes and axes must be integers, not {value.dtype}")
    known = _known(value.node)
    return _current.get().unknowns(value.node) if known is None else known.reshape(-1).tolist()


def ints(value: Value) -> list[int]:
    """The elements of an integer tensor, for a use that cannot be symbolic."""
    return [guards.pin(x) for x in dims(value)]


def numbers(value: Value) -> list[Any]:
    """The elements of any tensor. The plan is specific to them."""
    if dtypes.kind(value.dtype) in "iu":
        return ints(value)
    known = _known(value.node)
    if known is None:
        words = [guards.pin(x) for x in _current.get().unknowns(value.node)]
        known = np.array(words, f"u{value.dtype.itemsize}").view(value.dtype)
    return known.reshape(-1).tolist()


def condition(value: Value) -> bool:
    """Which way a branch goes. The plan holds only that branch."""
    require(value.dtype == dtypes.BOOL and guards.same(value.size, 1), "the condition must be one bool")
    known = _known(value.node)
    return bool(_current.get().unknowns(value.node, guess=1)[0] if known is None else known.item())


def scalar(values: list[Any], name: str) -> Any:
    require(len(values) == 1, f"{name} must have one element, not {len(values)}")
    return values[0]
