"""Find a model's plans ahead of time, since a browser cannot compile one when a run fails its guards.

The search starts from the likely plan and from the caller's samples. From each plan it goes on to its neighbours, the
cases that it would refuse. A plan that stops short of the outputs is not kept, but says what compiling waits for.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from heapq import heappop, heappush
from itertools import count

from wgrt import errors
from wgrt.engine.compiler import compile_model
from wgrt.frontend.model import Model
from wgrt.ir import guards
from wgrt.ir.graph import Node
from wgrt.ir.program import Fetch, Repeat, leaves, number_name
from wgrt.plan.data import HostStep, Plan
from wgrt.web import support
from wgrt.web.cases import (
    Case,
    Neighbours,
    accepts,
    expected_of,
    guards_of,
    is_branch,
    sampled,
    static_dims,
    steps_of,
    unnamed,
)
from wgrt.web.rehearse import Run
from wgrt.wgsl.capabilities import Capabilities

MAX_TURNS = 3  # unlikely sizes in one case
ATTEMPTS = 8  # cases that are compiled for each plan that is allowed, since many turn out to be invalid


@dataclass(frozen=True, eq=False)
class Found:
    plan: Plan
    weights: dict[int, Node]
    bodies: dict[HostStep, Search]


def _is_dead_end(plan: Plan) -> bool:
    """An empty input that gives an empty output, unlike an empty cache. It is kept, but not counted or followed."""
    sides = leaves(plan.inputs.values()), leaves(plan.outputs or ())
    return all(any(0 in tensor.shape for tensor in side) for side in sides)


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
        self.misfits: list[str] = []  # why samples are beyond the adapter's limits
        self._ones: set[str] = set()
        self._bodies: dict[Hashable, Search] = {}
        self._queue: list[tuple[float, int, Case]] = []
        self._order = count()
        inputs = tuple(v for v in model.body.inputs if v.name not in model.body.initializers)
        if unknown := [v.name for v in inputs if v.shape is None]:
            self.obstacles[f"input {unknown[0]!r} has no rank"] = None
        else:
            self._add(Case(unnamed(inputs, {"?"}), certain=True))  # which is how Paddle writes no name
            names = Counter(dim for v in inputs for dim in v.shape or () if isinstance(dim, str) and dim != "?")
            if max(names.values(), default=0) > 1:  # exporters give one name to dimensions that may differ
                self._add(Case(unnamed(inputs, {"?", *names}), cost=2.5, turns=MAX_TURNS))
        for run in runs:
            if run.loops == tuple(step.name for step in loop) and list(run.shapes) == [v.name for v in inputs]:
                self._add(sampled(inputs, run))
        self._explore()

    @property
    def plans(self) -> list[Plan]:
        return [found.plan for found in self.found]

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
            if key in tried or (witness is not None and any(accepts(plan, witness) for plan in self.plans)):
                continue
            full = sum(not _is_dead_end(plan) for plan in self.plans) >= self._limit
            if not case.certain and (full or len(tried) >= ATTEMPTS * self._limit):
                self.cut_short = True
                continue
            tried.add(key)
            if (found := self._compile(case)) is None:
                continue
            if found.plan.outputs is None:
                self._go_on(case, found)
                continue
            signature = tuple(expected_of(found.plan).items()), frozenset(guards_of(found.plan))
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
        except errors.Error as error:
            if case.certain and case.witness is not None and isinstance(error, errors.DeviceError):
                self.misfits.append(str(error))
            elif case.certain and not self._loop:
                raise
            return None
        support.check_plan(plan, self._loop[-1] if self._loop else None)
        loops = (step for step in steps_of(plan) if isinstance(step.task, Repeat))
        return Found(plan, weights, {step: self._body(step) for step in loops})

    def _body(self, step: HostStep) -> Search:
        assert isinstance(step.task, Repeat)
        model = step.task.body
        key = step.name, model.body.inputs, tuple(model.body.initializers.items())
        if key not in self._bodies:
            self._bodies[key] = Search(model, self._caps, self._runs, self._limit, [*self._loop, step])
        return self._bodies[key]

    def _go_on(self, case: Case, found: Found) -> None:
        """Give what a plan that stopped short is waiting for."""
        steps, near = steps_of(found.plan), Neighbours(case, found.plan)
        open_ = [step for step in steps if is_branch(step) and number_name(step.name, 0) not in case.hints]
        if steps and steps[-1] in found.bodies and not steps[-1].expected:
            body = found.bodies[steps[-1]]
            self.obstacles |= body.obstacles
            cases = list(near.loop_results(steps[-1], body.plans, cost=0))
        elif open_:
            cases = list(near.branches(open_[-1], cost=0))
        else:
            if not case.turns:
                pinned = [step for step in steps if not is_branch(step) and isinstance(step.task, Fetch)]
                reason = f"{pinned[-1].origin} takes values from the inputs" if pinned else "it needs exact shapes"
                self.obstacles[reason] = None
            cases = list(near.failing_guards(self._ones, cost=2))
        for other in cases:
            self._add(other)

    def _branch_out(self, case: Case, found: Found) -> None:
        near = Neighbours(case, found.plan)
        cases = list(self._next_trip(case, found.plan))
        for step in steps_of(found.plan):
            if step in found.bodies:
                cases += near.loop_results(step, found.bodies[step].plans, cost=1)
            elif is_branch(step):
                cases += near.branches(step, cost=1)
            elif isinstance(step.task, Fetch):
                cases += near.special_values(step)
        cases += near.failing_guards(self._ones, cost=1)
        for other in cases if self._loop else [*cases, *near.empty_inputs()]:
            self._add(other)

    def _next_trip(self, case: Case, plan: Plan) -> Iterator[Case]:
        """A body's inputs once this plan has run. A dimension that changes from trip to trip becomes a size."""
        if self._loop and isinstance(task := self._loop[-1].task, Repeat):
            inputs, carried = list(case.inputs), task.carried
            for k, result in enumerate(leaves(plan.outputs or ())[1 : 1 + carried], 2):
                before = inputs[k].shape or ()
                kept = before if len(before) == len(result.shape) else [None] * len(result.shape)
                shape = [dim if dim in (0, old) else None for dim, old in zip(static_dims(result.shape), kept)]
                inputs[k] = replace(inputs[k], shape=tuple(shape))
            yield Case(tuple(inputs), cost=case.cost)
