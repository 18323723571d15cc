"""The steps that the host takes between the stages of a run."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Protocol
from weakref import WeakKeyDictionary

import numpy as np

from wgrt.device.tensor import Array, to_host
from wgrt.engine import loops
from wgrt.engine.reports import fetched_numbers, loop_numbers
from wgrt.frontend.model import Model
from wgrt.ir.evaluate import evaluate
from wgrt.ir.program import Evaluate, Fetch, Repeat
from wgrt.plan.data import HostStep

_REASONS = {
    Fetch: "its values decide a shape or a branch, so they are read back",
    Evaluate: "computed in NumPy, since a GPU has no float64 or strings",
    Repeat: "its trips are counted on the host, and its body runs on the GPU",
}


class Body(Protocol):
    """The plans of a loop's body."""

    @property
    def run(self) -> loops.RunBody: ...

    def host_steps(self) -> list[str]: ...


class Host:
    def __init__(self, open_body: Callable[[Model], Body]) -> None:
        self._open_body = open_body
        self._bodies: WeakKeyDictionary[HostStep, Body] = WeakKeyDictionary()

    def perform(
        self, seed: int, step: HostStep, args: Sequence[Array], sizes: Mapping[str, int]
    ) -> tuple[list[Array], list[int]]:
        """The results of a step, and the numbers that it reports."""
        match step.task:
            case Fetch():
                return [], fetched_numbers(to_host(args[0]))
            case Evaluate(root, leaves):
                return [evaluate(root, dict(zip(leaves, map(to_host, args))), sizes)], []
            case Repeat(body):
                if step not in self._bodies:
                    self._bodies[step] = self._open_body(body)
                results = loops.repeat(step.task, args, self._bodies[step].run, step.origin)
                return results, loop_numbers((x.dtype, x.shape) for x in results)
        return [np.array(seed, np.int32)], []

    def describe(self, step: HostStep) -> Iterator[str]:
        """Why the step is taken, and those of its body."""
        if type(step.task) in _REASONS:
            yield f"{step.origin}: {_REASONS[type(step.task)]}"
        if step in self._bodies:
            yield from self._bodies[step].host_steps()
