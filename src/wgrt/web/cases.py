"""The runs that a plan would refuse: the other way of a branch, an empty tensor, and sizes that fail one guard.

A case gives hints only for what sets it apart, so every other question of the compiler gets its likely answer.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from wgrt.engine.reports import loop_numbers
from wgrt.frontend.model import Declared
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.program import Fetch, Repeat, leaves, number_name
from wgrt.ir.symbolic import Dim
from wgrt.plan.data import HostStep, Plan
from wgrt.web.rehearse import Run
from wgrt.web.solve import names_in, solve

TYPICAL = 8  # the value of a size that nothing constrains
MEMORY = 1 << 20  # a guard with this much to spare says that a tensor fits a binding, and only a sample crosses it

Numbers = dict[str, int]


@dataclass(frozen=True)
class Case:
    inputs: tuple[Declared, ...]
    hints: Numbers = field(default_factory=dict)
    witness: Numbers | None = None  # the numbers of a run that it is meant for
    cost: float = 0  # the cheapest case is compiled first
    turns: int = 0
    certain: bool = False  # it is no guess, so the limit does not apply to it


def input_name(number: int, axis: int | str) -> str:
    return f"in{number}_{axis}"


def expectations(plan: Plan) -> list[dict[str, Dim]]:
    """For each stage, the numbers that become known before it. Each must be a given number, or equal a size."""
    inputs: dict[str, Dim] = {}
    for number, tensor in enumerate(leaves(plan.inputs.values())):
        inputs[input_name(number, "rank")] = len(tensor.shape)
        inputs.update((input_name(number, axis), dim) for axis, dim in enumerate(tensor.shape))
    return [inputs, *({number_name(step.name, k): x for k, x in enumerate(step.expected)} for step in steps_of(plan))]


def steps_of(plan: Plan) -> list[HostStep]:
    return [stage.host for stage in plan.stages if stage.host]


def expected_of(plan: Plan) -> dict[str, Dim]:
    return {name: x for stage in expectations(plan) for name, x in stage.items()}


def guards_of(plan: Plan) -> list[Dim]:
    return [guard for stage in plan.stages for guard in stage.guards]


def accepts(plan: Plan, numbers: Numbers) -> bool:
    """Whether a run with these numbers may pass. It passes whatever is asked of the others."""
    for name, x in expected_of(plan).items():
        if name in numbers and names_in(x) <= numbers.keys():
            is_size = isinstance(x, int) or 1 <= numbers[name] <= sym.MAX_SIZE
            if not is_size or numbers[name] != sym.evaluate(x, numbers):
                return False
    known = dict(numbers)
    return all(sym.evaluate(guard, known) >= 0 for guard in guards_of(plan) if names_in(guard) <= numbers.keys())


def is_branch(step: HostStep) -> bool:
    return isinstance(step.task, Fetch) and step.args[0].dtype == dtypes.BOOL and len(step.expected) == 1


def _equated(guard: Dim) -> set[str]:
    """The sizes of a guard that says that two dimensions are equal."""
    atom = sym.as_atom(guard)
    return names_in(guard) if atom is not None and atom.kind == "min" and sum(atom.args) == 0 else set()


def static_dims(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


def unnamed(inputs: tuple[Declared, ...], names: set[str]) -> tuple[Declared, ...]:
    """With a size of its own for each dimension that has one of these names."""
    return tuple(replace(v, shape=tuple(None if dim in names else dim for dim in v.shape or ())) for v in inputs)


def sampled(inputs: tuple[Declared, ...], run: Run) -> Case:
    """Dimensions of one name stay one size only where they are equal in the run."""
    declared, numbers = [], dict(run.reported)
    for number, (v, shape) in enumerate(zip(inputs, run.shapes.values())):
        dims = v.shape if v.shape is not None and len(v.shape) == len(shape) else [None] * len(shape)
        own = (f"{dim}={n}" if isinstance(dim, str) else dim if dim == n else None for dim, n in zip(dims, shape))
        declared.append(replace(v, shape=tuple(own)))
        numbers[input_name(number, "rank")] = len(shape)
        numbers.update((input_name(number, axis), n) for axis, n in enumerate(shape))
    return Case(tuple(declared), numbers, numbers, cost=1.5, certain=True)


class Neighbours:
    """The cases that differ from a plan's own in one thing."""

    def __init__(self, case: Case, plan: Plan) -> None:
        self._case, self._plan, self._expected = case, plan, expected_of(plan)
        self._loops = [(k, step) for k, step in enumerate(steps_of(plan)) if isinstance(step.task, Repeat)]
        reported = {name for _, step in self._loops for x in step.expected for name in names_in(x)}
        self._fixed = reported & case.hints.keys()  # the dimensions that a loop's body settles
        start = {name: case.hints.get(name, TYPICAL) for x in self._expected.values() for name in names_in(x)}
        self._sizes = solve(guards_of(plan), start, self._fixed) or start

    def _with(
        self, stage: int, hints: Mapping[str, int], cost: float, turn: bool, sizes: Numbers | None = None
    ) -> Case:
        """The case with these hints for what is known before `stage`. Later loops may then give other results."""
        stale = tuple(number_name(step.name, 0)[:-1] for k, step in self._loops if k >= stage)
        sizes = {**(sizes or self._sizes), **hints}
        kept = {name: sizes.get(name, x) for name, x in self._case.hints.items() if not name.startswith(stale)}
        witness = {name: sym.evaluate(x, sizes) for name, x in self._expected.items() if not name.startswith(stale)}
        case = self._case
        return Case(case.inputs, kept | dict(hints), witness | dict(hints), case.cost + cost, case.turns + turn)

    def _after(self, step: HostStep) -> int:
        return steps_of(self._plan).index(step) + 1

    def branches(self, step: HostStep, cost: float) -> Iterator[Case]:
        for way in (1, 0):
            yield self._with(self._after(step), {number_name(step.name, 0): way}, cost, turn=False)

    def special_values(self, step: HostStep) -> Iterator[Case]:
        """A fetched integer cannot be a size if it is 0, as a count may be, or -1, as in a shape."""
        values = {"u": {0: 1}, "i": {0: 1, -1: 2}}.get(dtypes.kind(step.args[0].dtype), {})
        for name in sorted(name for x in step.expected for name in names_in(x)):
            for value, cost in values.items():
                yield self._with(self._after(step), {name: value}, cost, turn=True)

    def empty_inputs(self) -> Iterator[Case]:
        """Inputs that are declared alike, such as the layers of a cache, are empty together."""
        groups: dict[Hashable, set[str]] = {}
        conditions = guards_of(self._plan)
        for declared, tensor in zip(self._case.inputs, leaves(self._plan.inputs.values())):
            for axis, dim in enumerate(tensor.shape):
                if not isinstance(dim, int) and sym.equals(dim, sym.evaluate(dim, self._sizes)) not in conditions:
                    groups.setdefault((declared.shape, axis), set()).update(names_in(dim))
        for names in groups.values():
            yield self._with(0, dict.fromkeys(sorted(names), 0), cost=1, turn=True)

    def failing_guards(self, ones: set[str], cost: float) -> Iterator[Case]:
        conditions = guards_of(self._plan)
        stages = [k for k, stage in enumerate(self._plan.stages) for _ in stage.guards]
        for place, (stage, guard) in enumerate(zip(stages, conditions)):
            if sym.terms_of(guard).get((), 0) >= MEMORY:
                continue
            names, needed = sorted(names_in(guard)), [sym.negate(guard), *conditions[:place]]
            nearest = solve(needed + conditions[place + 1 :], self._sizes, self._fixed)
            solutions = [nearest or solve(needed, self._sizes, self._fixed)]
            # Dimensions that differ are mostly valid if one of them is 1, and is broadcast.
            for name in sorted(_equated(guard) - self._fixed):
                solutions.append(solve(needed, self._sizes | {name: 1}, self._fixed | {name}))
            for sizes in filter(None, solutions):
                hints = {name: sizes[name] for name in names}
                if any(hints.get(name) == 1 for name in ones):  # one token of one prompt has kernels of its own
                    yield self._with(stage, hints | dict.fromkeys(sorted(ones), 1), cost, True, sizes)
                yield self._with(stage, hints, cost, True, sizes)

    def loop_results(self, step: HostStep, body: Sequence[Plan], cost: float) -> Iterator[Case]:
        """What a loop may report: the results of each plan of its body, and those of no trips."""
        assert isinstance(step.task, Repeat)
        carried, outcomes = step.task.carried, []
        for plan in body:
            results = enumerate(leaves(plan.outputs or ())[1:])
            outcomes.append([(t.dtype, (None,) * (k >= carried) + static_dims(t.shape)) for k, t in results])
        outcomes.sort(key=lambda outcome: -sum(shape.count(None) for _, shape in outcome))
        unchanged = [(tensor.dtype, static_dims(tensor.shape)) for tensor in step.args[2 : 2 + carried]]
        unscanned = [(v.dtype or dtypes.F32, v.without_trips()) for v in step.task.body.body.outputs[1 + carried :]]
        for rank, outcome in enumerate([*outcomes, unchanged + unscanned] if outcomes else []):
            numbers = {number_name(step.name, k): number for k, number in enumerate(loop_numbers(outcome))}
            hints = {name: number for name, number in numbers.items() if number is not None}
            case = self._with(self._after(step) - 1, hints, cost or min(rank, 1), turn=False)
            yield replace(case, witness=dict.fromkeys(numbers, TYPICAL) | (case.witness or {}))
