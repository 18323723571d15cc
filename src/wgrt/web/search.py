"""Find a model's plans ahead of time, since a browser cannot compile one when a run fails its guards.

The search starts from the likely plan and from the caller's sample runs. From each plan it goes on to the runs that
the plan would refuse: the other way of a branch, an empty tensor, and sizes that fail one guard. A case gives hints
only for what sets it apart, so every other question gets its likely answer.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from heapq import heappop, heappush
from itertools import count
from typing import Any

from wgrt import errors
from wgrt.frontend.model import Declared, Model
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.program import Fetch, Repeat, leaves, number_name
from wgrt.ir.symbolic import Dim
from wgrt.plan.data import HostStep, Plan
from wgrt.session.compiler import compile_model
from wgrt.session.reports import loop_numbers
from wgrt.web import support
from wgrt.web.rehearse import Run
from wgrt.web.solve import names_in, solve
from wgrt.wgsl.capabilities import Capabilities

MAX_TURNS = 3  # unlikely sizes in one case
ATTEMPTS = 8  # cases that are compiled for each plan that is allowed, since many turn out to be invalid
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


@dataclass(frozen=True, eq=False)
class Found:
    plan: Plan
    weights: dict[int, Node]
    bodies: dict[HostStep, Search]


def input_name(number: int, axis: int | str) -> str:
    return f"in{number}_{axis}"


def expectations(plan: Plan) -> list[dict[str, Dim]]:
    """For each stage, the numbers that become known before it. Each must be a given number, or equal a size."""
    inputs: dict[str, Dim] = {}
    for number, tensor in enumerate(leaves(plan.inputs.values())):
        inputs[input_name(number, "rank")] = len(tensor.shape)
        inputs.update((input_name(number, axis), dim) for axis, dim in enumerate(tensor.shape))
    return [inputs, *({number_name(step.name, k): x for k, x in enumerate(step.expected)} for step in _steps(plan))]


def _steps(plan: Plan) -> list[HostStep]:
    return [stage.host for stage in plan.stages if stage.host]


def _expected(plan: Plan) -> dict[str, Dim]:
    return {name: x for stage in expectations(plan) for name, x in stage.items()}


def _guards(plan: Plan) -> list[Dim]:
    return [guard for stage in plan.stages for guard in stage.guards]


def _accepts(plan: Plan, numbers: Numbers) -> bool:
    """Whether a run with these numbers may pass. It passes whatever is asked of the others."""
    for name, x in _expected(plan).items():
        if name in numbers and names_in(x) <= numbers.keys():
            is_size = isinstance(x, int) or 1 <= numbers[name] <= sym.MAX_SIZE
            if not is_size or numbers[name] != sym.evaluate(x, numbers):
                return False
    known = dict(numbers)
    return all(sym.evaluate(guard, known) >= 0 for guard in _guards(plan) if names_in(guard) <= numbers.keys())


def _is_dead_end(plan: Plan) -> bool:
    """An empty input that gives an empty output, unlike an empty cache. It is kept, but not counted or followed."""
    sides = leaves(plan.inputs.values()), leaves(plan.outputs or ())
    return all(any(0 in tensor.shape for tensor in side) for side in sides)


def _is_branch(step: HostStep) -> bool:
    return isinstance(step.task, Fetch) and step.args[0].dtype == dtypes.BOOL and len(step.expected) == 1


def _equated(guard: Dim) -> set[str]:
    """The sizes of a guard that says that two dimensions are equal."""
    atom = sym.as_atom(guard)
    return names_in(guard) if atom is not None and atom.kind == "min" and sum(atom.args) == 0 else set()


def _static(shape: Sequence[Any]) -> tuple[int | None, ...]:
    return tuple(dim if isinstance(dim, int) else None for dim in shape)


class Search:
    """The plans of a model, or of a loop's body, for one kind of adapter. The first that fits a run is the best."""

    def __init__(
        self, model: Model, caps: Capabilities, runs: Sequence[Run], limit: int, loop: Sequence[HostStep] = ()
    ) -> None:
        """`loop` holds the host steps that a body lies in, from the outermost."""
        self._model, self._caps, self._runs, self._limit, self._loop = model, caps, runs, limit, loop
        self.found: list[Found] = []
        self.cut_short = False  # by the limit
        self.obstacles: dict[str, None] = {}  # what could not be got past without a sample
        self._ones: set[str] = set()
        self._bodies: dict[Hashable, Search] = {}
        self._queue: list[tuple[float, int, Case]] = []
        self._order = count()
        inputs = tuple(v for v in model.body.inputs if v.name not in model.body.initializers)
        if unknown := [v.name for v in inputs if v.shape is None]:
            self.obstacles[f"input {unknown[0]!r} has no rank"] = None
        else:
            self._add(Case(inputs, certain=True))
        for run in runs:
            if run.loops == tuple(step.name for step in loop) and list(run.shapes) == [v.name for v in inputs]:
                self._add(_sampled(inputs, run))
        self._explore()

    def everything(self) -> list[Search]:
        """This search, and those of the bodies that its plans run."""
        bodies = dict.fromkeys(body for found in self.found for body in found.bodies.values())
        return [self, *(inner for body in bodies for inner in body.everything())]

    def _add(self, case: Case) -> None:
        if case.turns <= MAX_TURNS:
            heappush(self._queue, (case.cost, next(self._order), case))

    def _explore(self) -> None:
        tried: set[Hashable] = set()
        signatures: set[Hashable] = set()
        while self._queue:
            case = heappop(self._queue)[-1]
            key, witness = (case.inputs, frozenset(case.hints.items())), case.witness
            if key in tried or (witness is not None and any(_accepts(found.plan, witness) for found in self.found)):
                continue
            full = sum(not _is_dead_end(found.plan) for found in self.found) >= self._limit
            if not case.certain and (full or len(tried) >= ATTEMPTS * self._limit):
                self.cut_short = True
                continue
            tried.add(key)
            if (found := self._compile(case)) is None:
                continue
            if found.plan.outputs is None:
                self._go_on(case, found)
                continue
            signature = tuple(_expected(found.plan).items()), frozenset(_guards(found.plan))
            if signature not in signatures:
                signatures.add(signature)
                self.found.append(found)
                if self._loop or not case.turns or not _is_dead_end(found.plan):
                    self._branch_out(case, found)

    def _compile(self, case: Case) -> Found | None:
        """None if the case is a guess that the model refuses. The plan may stop short of the outputs."""
        model = replace(self._model, body=replace(self._model.body, inputs=case.inputs))
        ranks = {v.name: (None,) * len(v.shape or ()) for v in case.inputs}
        try:
            plan, weights = compile_model(model, self._caps, ranks, case.hints, self._ones)
        except guards.NeedsHints:
            return None
        except errors.Error:
            if case.certain and not self._loop:
                raise
            return None
        support.check_plan(plan, self._loop[-1] if self._loop else None)
        return Found(plan, weights, {step: self._body(step) for step in _steps(plan) if isinstance(step.task, Repeat)})

    def _body(self, step: HostStep) -> Search:
        model = step.task.body  # type: ignore[union-attr]
        key = step.name, model.body.inputs, tuple(model.body.initializers.items())
        if key not in self._bodies:
            self._bodies[key] = Search(model, self._caps, self._runs, self._limit, [*self._loop, step])
        return self._bodies[key]

    def _go_on(self, case: Case, found: Found) -> None:
        """Give what a plan that stopped short is waiting for."""
        steps, near = _steps(found.plan), _Neighbours(case, found.plan)
        open_ = [step for step in steps if _is_branch(step) and number_name(step.name, 0) not in case.hints]
        if steps and steps[-1] in found.bodies and not steps[-1].expected:
            body = found.bodies[steps[-1]]
            self.obstacles |= body.obstacles
            cases = list(near.loop_results(steps[-1], body, cost=0))
        elif open_:
            cases = list(near.branches(open_[-1], cost=0))
        else:
            if not case.turns:
                pinned = [step for step in steps if not _is_branch(step) and isinstance(step.task, Fetch)]
                reason = f"{pinned[-1].origin} takes values from the inputs" if pinned else "it needs exact shapes"
                self.obstacles[reason] = None
            cases = list(near.failing_guards(self._ones, cost=2))
        for other in cases:
            self._add(other)

    def _branch_out(self, case: Case, found: Found) -> None:
        near = _Neighbours(case, found.plan)
        cases = list(self._next_trip(case, found.plan))
        for step in _steps(found.plan):
            if step in found.bodies:
                cases += near.loop_results(step, found.bodies[step], cost=1)
            elif _is_branch(step):
                cases += near.branches(step, cost=1)
            elif isinstance(step.task, Fetch):
                cases += near.special_values(step)
        cases += near.failing_guards(self._ones, cost=1)
        for other in cases if self._loop else [*cases, *near.empty_inputs()]:
            self._add(other)

    def _next_trip(self, case: Case, plan: Plan) -> Iterator[Case]:
        """A body's inputs once this plan has run. A dimension that changes from trip to trip becomes a size."""
        if self._loop:
            inputs, carried = list(case.inputs), self._loop[-1].task.carried  # type: ignore[union-attr]
            for k, result in enumerate(leaves(plan.outputs or ())[1 : 1 + carried], 2):
                before = inputs[k].shape or ()
                kept = before if len(before) == len(result.shape) else [None] * len(result.shape)
                shape = [dim if dim in (0, old) else None for dim, old in zip(_static(result.shape), kept)]
                inputs[k] = replace(inputs[k], shape=tuple(shape))
            yield Case(tuple(inputs), cost=case.cost)


def _sampled(inputs: tuple[Declared, ...], run: Run) -> Case:
    """Dimensions of one name stay one size only where they are equal in the run."""
    declared, numbers = [], dict(run.reported)
    for number, (v, shape) in enumerate(zip(inputs, run.shapes.values())):
        dims = v.shape if v.shape is not None and len(v.shape) == len(shape) else [None] * len(shape)
        own = (f"{dim}={n}" if isinstance(dim, str) else dim if dim == n else None for dim, n in zip(dims, shape))
        declared.append(replace(v, shape=tuple(own)))
        numbers[input_name(number, "rank")] = len(shape)
        numbers.update((input_name(number, axis), n) for axis, n in enumerate(shape))
    return Case(tuple(declared), numbers, numbers, cost=1.5, certain=True)


class _Neighbours:
    """The cases that differ from a plan's own in one thing."""

    def __init__(self, case: Case, plan: Plan) -> None:
        self._case, self._plan, self._expected = case, plan, _expected(plan)
        self._loops = [(k, step) for k, step in enumerate(_steps(plan)) if isinstance(step.task, Repeat)]
        reported = {name for _, step in self._loops for x in step.expected for name in names_in(x)}
        self._fixed = reported & case.hints.keys()  # the dimensions that a loop's body settles
        start = {name: case.hints.get(name, TYPICAL) for x in self._expected.values() for name in names_in(x)}
        self._sizes = solve(_guards(plan), start, self._fixed) or start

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
        return _steps(self._plan).index(step) + 1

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
        conditions = _guards(self._plan)
        for declared, tensor in zip(self._case.inputs, leaves(self._plan.inputs.values())):
            for axis, dim in enumerate(tensor.shape):
                if not isinstance(dim, int) and sym.equals(dim, sym.evaluate(dim, self._sizes)) not in conditions:
                    groups.setdefault((declared.shape, axis), set()).update(names_in(dim))
        for names in groups.values():
            yield self._with(0, dict.fromkeys(sorted(names), 0), cost=1, turn=True)

    def failing_guards(self, ones: set[str], cost: float) -> Iterator[Case]:
        conditions = _guards(self._plan)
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

    def loop_results(self, step: HostStep, body: Search, cost: float) -> Iterator[Case]:
        """What a loop may report: the results of each plan of its body, and those of no trips."""
        assert isinstance(step.task, Repeat)
        carried, outcomes = step.task.carried, []
        for found in body.found:
            results = enumerate(leaves(found.plan.outputs or ())[1:])
            outcomes.append([(t.dtype, (None,) * (k >= carried) + _static(t.shape)) for k, t in results])
        outcomes.sort(key=lambda outcome: -sum(shape.count(None) for _, shape in outcome))
        unchanged = [(tensor.dtype, _static(tensor.shape)) for tensor in step.args[2 : 2 + carried]]
        unscanned = [(v.dtype or dtypes.F32, v.without_trips()) for v in step.task.body.body.outputs[1 + carried :]]
        for rank, outcome in enumerate([*outcomes, unchanged + unscanned] if outcomes else []):
            numbers = {number_name(step.name, k): number for k, number in enumerate(loop_numbers(outcome))}
            hints = {name: number for name, number in numbers.items() if number is not None}
            case = self._with(self._after(step) - 1, hints, cost or min(rank, 1), turn=False)
            yield replace(case, witness=dict.fromkeys(numbers, TYPICAL) | (case.witness or {}))
