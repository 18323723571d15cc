"""Learn what the host steps of a run would report, with no GPU: NumPy computes the tensors that they need."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.engine import loops
from wgrt.engine.reports import fetched_numbers, loop_numbers
from wgrt.frontend.lower import lower
from wgrt.frontend.model import Model
from wgrt.ir import guards
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.ir.program import Fetch, Pause, Repeat, leaves, number_name


@dataclass(frozen=True)
class Run:
    """One run of the model, or one trip of a loop's body."""

    loops: tuple[str, ...]  # the names of the host steps that it lies in
    shapes: dict[str, tuple[int, ...]]
    reported: dict[str, int]


def rehearse(model: Model, feeds: Mapping[str, Any]) -> list[Run]:
    runs: list[Run] = []
    _run(model, feeds, (), runs)
    return runs


def _run(model: Model, feeds: Mapping[str, Any], place: tuple[str, ...], runs: list[Run]) -> dict[int, np.ndarray]:
    """A body's outputs. Those of the model decide nothing, so they are not computed."""
    run = Run(place, {name: array.shape for name, array in feeds.items()}, {})
    performed: dict[str, list[Any]] = {}

    def perform(pause: Pause, args: list[np.ndarray]) -> tuple[list[Any], list[int]]:
        match pause.task:
            case Fetch():
                return [], fetched_numbers(args[0])
            case Repeat(body):
                inner = (*place, pause.name)
                results = loops.repeat(pause.task, args, lambda feeds, _: _run(body, feeds, inner, runs), pause.origin)
                return results, loop_numbers((x.dtype, x.shape) for x in results)
        return [np.array(0, np.int32)], []  # a seed

    while True:
        assumptions = guards.Assumptions(dict(run.reported))
        with guards.assuming(assumptions):
            program = lower(model, run.shapes, assumptions)
        known: dict[Node, np.ndarray] = dict(zip(leaves(program.inputs.values()), feeds.values()))
        known.update(pair for pause in program.pauses for pair in zip(pause.results, performed.get(pause.name, ())))
        # What follows the first step that is still open rests on a guess, so the model is lowered again after each.
        pause = next((pause for pause in program.pauses if pause.name not in performed), None)
        if pause is None:
            break
        performed[pause.name], numbers = perform(pause, [evaluate(x, known, assumptions.hints) for x in pause.args])
        run.reported.update((number_name(pause.name, k), number) for k, number in enumerate(numbers))
    if run not in runs:
        runs.append(run)
    outputs = leaves(program.outputs or ()) if place else []
    return {number: evaluate(node, known, assumptions.hints) for number, node in enumerate(outputs)}
