"""Questions about sizes that cannot be answered at compile time.

The compiler takes an answer and records it as a guard; a plan is valid for the runs whose sizes pass its guards. At
load the answer is the likely one. When a run fails a guard, the model is compiled again with that run's sizes as hints.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

from wgrt.errors import InvalidArgument
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim
from wgrt.scopes import setting


class NeedsHints(Exception):
    """Compiling can go on only once a run has shown the value of some size."""


class ShapeError(InvalidArgument):
    """Tensors do not fit together."""


@dataclass
class Assumptions:
    hints: dict[str, int] = field(default_factory=dict)
    guards: dict[Dim, None] = field(default_factory=dict)  # conditions, in the order that they were taken
    ones: frozenset[str] = frozenset()  # sizes that are baked in when they are 1
    guessed: bool = False  # whether an answer was taken that no hint backs

    def hinted(self, x: Dim) -> int | None:
        names = [atom.name for atom in sym.variables(x)]
        if all(name in self.hints for name in names):
            return sym.evaluate(x, {name: self.hints[name] for name in names})
        return None


_current: ContextVar[Assumptions] = ContextVar("assumptions")


@contextmanager
def assuming(assumptions: Assumptions) -> Iterator[None]:
    with setting(_current, assumptions):
        yield


def decide(condition: Dim, likely: bool = True) -> bool:
    """Whether `condition >= 0`, in every run that this plan will accept."""
    opposite = sym.negate(condition)
    if sym.proves(condition) or sym.proves(opposite):
        return sym.proves(condition)
    assumptions = _current.get()
    if condition in assumptions.guards or opposite in assumptions.guards:
        return condition in assumptions.guards
    value = assumptions.hinted(condition)
    answer = likely if value is None else value >= 0
    assumptions.guessed |= value is None
    assumptions.guards[condition if answer else opposite] = None
    return answer


def at_most(x: Dim, limit: int) -> bool:
    """For a limit that sane runs are far from. Taking it to hold explains no other failure, so it is not a guess."""
    if sym.proves(limit - x) or isinstance(x, int):
        return sym.proves(limit - x)
    assumptions = _current.get()
    guessed, holds = assumptions.guessed, decide(limit - x)
    assumptions.guessed = guessed
    return holds


def same(a: Dim, b: Dim, likely: bool = True) -> bool:
    return a == b or decide(sym.equals(a, b), likely)


def pin(x: Dim) -> int:
    """The value of `x`, which makes the plan specific to it."""
    if isinstance(x, int):
        return x
    value = _current.get().hinted(x)
    if value is None:
        raise NeedsHints
    same(x, value)
    return value


def extent(x: Dim) -> Dim:
    """`max(x, 0)` as a dimension. Every dimension is the number 0 or provably positive, so that it can divide."""
    return sym.maximum(x, 1) if decide(x - 1) else 0


def show(*shape: Dim) -> str:
    """A shape for a message, with this run's numbers where they are known."""
    values = (dim if isinstance(dim, int) else _current.get().hinted(dim) for dim in shape)
    return "[" + ", ".join(str(dim if value is None else value) for dim, value in zip(shape, values)) + "]"
