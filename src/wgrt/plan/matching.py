"""Whether a plan is one for a run: the run's shapes and reported numbers bind its sizes, and must pass its guards."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from wgrt.ir import symbolic as sym
from wgrt.ir.program import Nested, leaves, number_name
from wgrt.ir.symbolic import Dim
from wgrt.plan.data import Dispatch, Plan


def pattern(expected: Iterable[Dim]) -> tuple[Any, ...]:
    """A number for each value that must be that, and a name for each that is a size."""
    return tuple(x if (atom := sym.as_atom(x)) is None else atom.name for x in expected)


def matches(wanted: Sequence[Any], values: Sequence[int], sizes: dict[str, int]) -> bool:
    """Check numbers against a pattern, and bind the sizes that are new."""
    for expected, value in zip(wanted, values):
        if value != expected and not (
            isinstance(expected, str) and sizes.setdefault(expected, value) == value and 1 <= value <= sym.MAX_SIZE
        ):
            return False
    return len(values) == len(wanted)


def structure(values: Mapping[str, Nested[Any]]) -> list[tuple[str, int | bool]]:
    return [(name, len(x) + 2 if isinstance(x, list) else x is None) for name, x in values.items()]


def sizes_of(plan: Plan, shapes: Mapping[str, Nested[Any]]) -> dict[str, int] | None:
    """None if the shapes do not fit the plan's inputs."""
    sizes: dict[str, int] = {}
    given = zip(leaves(plan.inputs.values()), leaves(shapes.values()))
    fits = structure(shapes) == structure(plan.inputs) and all(matches(pattern(t.shape), s, sizes) for t, s in given)
    return sizes if fits else None


def foreseen(plan: Plan, shapes: Mapping[str, Nested[Any]]) -> list[Dispatch]:
    """The dispatches that every run needs, and those of the first stage that a run with these shapes would choose."""
    certain = [dispatch for stage in plan.stages for dispatch in stage.dispatches if dispatch.when == 0]
    sizes, first = sizes_of(plan, shapes), plan.stages[0]
    if sizes is None or any(sym.evaluate(guard, sizes) < 0 for guard in first.guards):
        return certain
    return certain + [dispatch for dispatch in first.dispatches if sym.evaluate(dispatch.when, sizes) >= 0]


def admits(plan: Plan, shapes: Mapping[str, Nested[Any]], reported: Mapping[str, int]) -> bool:
    """Whether a run would get further on this plan: to its end, or to a host step that has not yet reported."""
    if (sizes := sizes_of(plan, shapes)) is None:
        return False
    for stage in plan.stages:
        if any(sym.evaluate(guard, dict(sizes)) < 0 for guard in stage.guards):
            return False
        if stage.host is not None:
            names = [number_name(stage.host.name, k) for k in range(len(stage.host.expected))]
            if not all(name in reported for name in names):
                return True
            if not matches(pattern(stage.host.expected), [reported[name] for name in names], sizes):
                return False
    return plan.outputs is not None
