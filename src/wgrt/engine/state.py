"""`State`: a tensor that a custom operator keeps between runs, while its model is lowered. See `engine.memory`."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any

from wgrt import errors
from wgrt.engine.memory import Memory, current_memory
from wgrt.frontend import fetch
from wgrt.frontend.lower import lower
from wgrt.frontend.model import Model, Shapes
from wgrt.frontend.value import Value, constant
from wgrt.ir import graph, guards
from wgrt.ir.dtypes import F32
from wgrt.ir.program import Program, number_name
from wgrt.ir.symbolic import Shape
from wgrt.scopes import setting


@dataclass
class _Lowering:
    memory: Memory
    assumptions: guards.Assumptions
    inputs: dict[str, graph.Input] = field(default_factory=dict)
    changed: dict[str, Value] = field(default_factory=dict)

    def kept(self, key: str, likely: Shape = ()) -> graph.Input:
        """What the last run left. A dimension that is not the `likely` number is a size of its own."""
        if key not in self.inputs:
            array, prefix = self.memory.arrays[key], f"state{self.memory.places[key]}"
            names = [number_name(prefix, axis) for axis in range(len(array.shape))]
            self.assumptions.hints.update(zip(names, array.shape))
            shape = tuple(
                dim if likely[axis : axis + 1] == (dim,) else fetch.unknown(names[axis], self.assumptions)
                for axis, dim in enumerate(array.shape)
            )
            self.inputs[key] = graph.Input(shape, array.dtype, (), key)
        return self.inputs[key]


_current: ContextVar[_Lowering | None] = ContextVar("lowering", default=None)


def lower_with_states(model: Model, shapes: Shapes | None, assumptions: guards.Assumptions) -> Program:
    """`lower`, with the kept tensors after the model's own inputs and outputs."""
    if (memory := current_memory()) is None:
        return lower(model, shapes, assumptions)
    with setting(_current, lowering := _Lowering(memory, assumptions)):
        program = lower(model, shapes, assumptions)
    for key in lowering.changed:
        memory.places.setdefault(key, len(model.body.outputs) + len(memory.places))
    changed = [lowering.changed[key].node if key in lowering.changed else None for key in memory.places]
    return replace(
        program,
        inputs=program.inputs | {key: lowering.kept(key) for key in memory.arrays},
        outputs=None if program.outputs is None else [*program.outputs, *changed],
    )


class State:
    """Its `value` is `initial` in the first run, and then what the run before set. Each node has its own."""

    def __init__(self, name: str, initial: Any) -> None:
        lowering, place = _current.get(), fetch.operator_place()
        if not place:
            raise errors.InvalidArgument(f"State {name!r} must be made inside a custom operator.")
        if lowering is None or "b" in place:  # the place of a node in a `body`
            raise errors.NotImplemented(f"state {name!r} can be kept only by a session, and not in the body of a loop")
        self._name, self._key, self._changed = name, f"wgrt state {place} {name}", lowering.changed
        self._initial = (
            initial if isinstance(initial, Value) else constant(initial, F32 if type(initial) is float else None)
        )
        if self._key in lowering.memory.arrays:
            self._initial = fetch.arrived(lowering.kept(self._key, self._initial.shape))
        else:
            self._changed.setdefault(self._key, self._initial)

    @property
    def value(self) -> Value:
        return self._changed.get(self._key, self._initial)

    @value.setter
    def value(self, value: Value) -> None:
        if not isinstance(value, Value) or value.dtype != self._initial.dtype:
            raise errors.InvalidArgument(
                f"State {self._name!r} takes a tensor of the operator, of {self._initial.dtype}."
            )
        self._changed[self._key] = value
