"""A recurrent layer. Its cell is data: scalar expressions that give a unit's next states from its present ones."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wgrt.ir import dtypes, graph
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node


def variable(kind: str, number: int = 0, dtype: np.dtype = dtypes.F32) -> Node:
    """A scalar that a cell can read.

    For one unit at one step: a `state`, a gate's `input` or its `product`, a `parameter`, or the `direction`.
    """
    return graph.intern(graph.Input((), dtype, (), f"{kind}{number}"))


@dataclass(frozen=True)
class Phase:
    """Multiplies one state of all units by the weights of some gates, then replaces the states of each unit."""

    source: int
    gates: range
    states: tuple[Node, ...]


@dataclass(eq=False, repr=False)
class Recurrence(graph.Standalone):
    """Runs the phases at each step, and gives `[steps + states, directions, batch, units]`.

    That is state 0 after each step, or zero past the length of a sequence, and then every state's last value.
    The arguments are:

        inputs      [steps, batch, directions, gates, units]
        weights     [directions, units / 4, gates, units, 4], where the second and last axes run over the source
        parameters  [directions, parameters, units]
        lengths     [batch], from 0 to steps
        *initial    [directions, batch, units], one for each state
    """

    phases: tuple[Phase, ...]
    backwards: tuple[bool, ...]  # for each direction

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        real, lengths = self.dtype, args[3]
        inputs, weights, parameters, initial = (arg.astype(real) for arg in (*args[:3], np.stack(args[4:])))
        steps, batch, _, gates, units = inputs.shape
        result, rows = np.zeros((steps + len(initial), *initial.shape[1:]), real), np.arange(batch)
        for direction, backwards in enumerate(self.backwards):
            matrices = weights[direction].transpose(1, 0, 3, 2).reshape(gates, -1, units)[:, :units]
            states = list(initial[:, direction])
            known = {variable("parameter", k, real): value for k, value in enumerate(parameters[direction])}
            known[variable("direction", 0, real)] = np.asarray(direction, real)
            for step in range(int(lengths.max())):
                live = step < lengths
                time = np.where(live & backwards, lengths - 1 - step, step)
                known |= {variable("input", k, real): inputs[time, rows, direction, k] for k in range(gates)}
                for phase in self.phases:
                    known |= {variable("state", k, real): value for k, value in enumerate(states)}
                    known |= {variable("product", k, real): states[phase.source] @ matrices[k] for k in phase.gates}
                    states = [
                        np.where(live[:, None], evaluate(new, known), old) for new, old in zip(phase.states, states)
                    ]
                result[time[live], direction, rows[live]] = states[0][live]
            result[steps:, direction] = states
        return result
