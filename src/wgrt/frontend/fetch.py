"""The values of tensors that decide shapes and branches.

Most are constants, or expressions in the sizes of the inputs, and cost nothing. The rest become fetches: the run reads
them back, and they are sizes from then on.
"""

from __future__ import annotations

import zlib
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.frontend.registry import require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value
from wgrt.ir import dtypes, fold, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.ir.program import Fetch, Pause, Repeat, Seed, number_name
from wgrt.ir.symbolic import Dim
from wgrt.scopes import setting

MAX_FETCHED = 1 << 16  # elements of one tensor


@dataclass
class Pauses:
    assumptions: guards.Assumptions
    made: dict[Hashable, Pause] = field(default_factory=dict)
    place: str = ""  # names the node being lowered, the same way each time that the model is compiled
    count: int = 0  # of the pauses that it has asked for

    def next_name(self) -> str:
        self.count += 1
        return f"{self.place}.{self.count}"

    def fetch(self, node: Node, guess: int | None = None) -> list[Dim]:
        name = self.next_name()
        if node not in self.made:
            length = guards.pin(node.size)
            if length > MAX_FETCHED:
                raise errors.NotImplemented(f"{length} values decide a shape, and the limit is {MAX_FETCHED}")
            names, literal = [number_name(name, k) for k in range(length)], dtypes.kind(node.dtype) in "fb"
            self.assumptions.guessed |= not all(name in self.assumptions.hints for name in names)
            expected = tuple(unknown(name, self.assumptions, literal, guess) for name in names)
            self.made[node] = Pause(name, graph.current_origin(), Fetch(), (node,), (), expected)
        return list(self.made[node].expected)


def operator_place() -> str:
    """What names the node that is being lowered, or nothing outside a model."""
    pauses = _current.get(None)
    return pauses.place if pauses else ""


def unknown(name: str, assumptions: guards.Assumptions, literal: bool = False, guess: int | None = None) -> Dim:
    """A new size, unless the run has shown a value that a size cannot take, which is then baked in."""
    hint = assumptions.hints.get(name, guess)
    least = 2 if name in assumptions.ones else 1
    return hint if hint is not None and (literal or not least <= hint <= sym.MAX_SIZE) else sym.size(name)


def arrived(node: graph.Input) -> Value:
    return Value(fold.finish(node) if node.size == 0 else node)


_current: ContextVar[Pauses] = ContextVar("pauses")


@contextmanager
def recording(pauses: Pauses) -> Iterator[None]:
    with setting(_current, pauses):
        yield


def run_seed() -> Value:
    """An int32 that is new in each run, and different for each call."""
    pauses = _current.get()
    seed = Pause("seed", graph.current_origin(), Seed(), results=(graph.Input((), dtypes.I32, (), ""),))
    return Value(pauses.made.setdefault("seed", seed).results[0]) ^ (zlib.crc32(pauses.next_name().encode()) >> 1)


def repeat(task: Repeat, args: Sequence[Value]) -> list[Value]:
    """The results of a loop. Their types and ranks are learnt from its first run."""
    pauses = _current.get()
    name, hints = pauses.next_name(), pauses.assumptions.hints
    pause = pauses.made[name] = Pause(name, graph.current_origin(), task, tuple(arg.node for arg in args))
    expected: list[Dim] = []

    def reported(literal: bool) -> Any:
        if number_name(name, len(expected)) not in hints:
            if literal:
                raise guards.NeedsHints
            pauses.assumptions.guessed = True
        expected.append(unknown(number_name(name, len(expected)), pauses.assumptions, literal))
        return expected[-1]

    results = []
    for _ in task.body.body.outputs[1:]:
        dtype, rank = dtype_of(reported(literal=True)), reported(literal=True)
        results.append(graph.Input(tuple(reported(literal=False) for _ in range(rank)), dtype, (), ""))
    pauses.made[name] = replace(pause, results=tuple(results), expected=tuple(expected))
    return list(map(arrived, results))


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
    return _current.get().fetch(value.node) if known is None else known.reshape(-1).tolist()


def ints(value: Value) -> list[int]:
    """The elements of an integer tensor, for a use that cannot be symbolic."""
    return [guards.pin(x) for x in dims(value)]


def numbers(value: Value) -> list[Any]:
    """The elements of any tensor. The plan is specific to them."""
    if dtypes.kind(value.dtype) in "iu":
        return ints(value)
    known = _known(value.node)
    if known is None:
        words = [guards.pin(x) for x in _current.get().fetch(value.node)]
        known = np.array(words, f"u{value.dtype.itemsize}").view(value.dtype)
    return known.reshape(-1).tolist()


def condition(value: Value, guess: int | None = 1) -> bool:
    """Which way a branch goes. The plan holds only that branch."""
    require(value.dtype == dtypes.BOOL and guards.same(value.size, 1), "the condition must be one bool")
    known = _known(value.node)
    return bool(guards.pin(_current.get().fetch(value.node, guess)[0]) if known is None else known.item())


def condition_is_certain(value: Value) -> None:
    """Raise NeedsHints if the way that a branch goes was only guessed."""
    pauses = _current.get()
    if value.node in pauses.made and number_name(pauses.made[value.node].name, 0) not in pauses.assumptions.hints:
        raise guards.NeedsHints


def scalar(values: list[Any], name: str) -> Any:
    require(len(values) == 1, f"{name} must have one element, not {len(values)}")
    return values[0]
