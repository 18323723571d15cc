"""RNN, GRU and LSTM. One product projects the inputs of all steps, and a Recurrence runs the cell over them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any

from wgrt.frontend.ops import activation
from wgrt.frontend.ops.indexing import checked_position
from wgrt.frontend.registry import MICROSOFT, attributes_of, one_of, op, require
from wgrt.frontend.value import Value, full, matmul, where
from wgrt.ir import dtypes, fold, guards
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.recurrence import Phase, Recurrence, variable
from wgrt.ir.symbolic import Dim

Function = Callable[[Value], Value]


def _affine(x: Value, *, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return alpha * x + beta


def _scaled_tanh(x: Value, *, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return alpha * (beta * x).tanh()


_BACKWARDS = {"forward": (False,), "reverse": (True,), "bidirectional": (False, True)}
# Each function, and which of alpha and beta it takes.
_ACTIVATIONS: dict[str, tuple[Callable[..., Value], tuple[str, ...]]] = {
    "relu": (activation.relu, ()),
    "tanh": (Value.tanh, ()),
    "sigmoid": (activation.sigmoid, ()),
    "affine": (_affine, ("alpha", "beta")),
    "leakyrelu": (activation.leaky_relu, ("alpha",)),
    "thresholdedrelu": (activation.thresholded_relu, ("alpha",)),
    "scaledtanh": (_scaled_tanh, ("alpha", "beta")),
    "hardsigmoid": (activation.hard_sigmoid, ("alpha", "beta")),
    "elu": (activation.elu, ("alpha",)),
    "softsign": (activation.softsign, ()),
    "softplus": (activation.softplus, ()),
}


def _phase(source: int, gates: range, *states: Value) -> Phase:
    return Phase(source, gates, tuple(state.node for state in states))


@dataclass
class _Layer:
    """What the three operators share: their first inputs, and their attributes."""

    gates: int
    x: Value
    w: Value
    r: Value
    lengths: Value | None
    _: KW_ONLY
    hidden_size: int | None = None
    direction: str = "forward"
    layout: int = 0
    clip: float | None = None
    activations: list[str] | None = None
    activation_alpha: list[float] | None = None
    activation_beta: list[float] | None = None

    def __post_init__(self) -> None:
        one_of("direction", self.direction, _BACKWARDS)
        one_of("layout", self.layout, (0, 1))
        require(self.clip is None or self.clip > 0, f"clip is {self.clip}, but must be positive")
        require(self.x.rank == self.w.rank == self.r.rank == 3, "X, W and R must have three dimensions")
        self.x = self.x.move(0, 1) if self.layout else self.x
        self.units = guards.pin(self.r.shape[2]) if self.hidden_size is None else self.hidden_size
        require(self.units > 0, f"hidden_size is {self.units}, but must be positive")
        self.directions = len(_BACKWARDS[self.direction])

    def _shaped(self, name: str, value: Value | None, *shape: Dim) -> Value:
        """An input whose default is zeros."""
        if value is None:
            return full(shape, 0, self.x.dtype)
        expected = dtypes.working(self.x.dtype)
        require(name == "sequence_lens" or dtypes.working(value.dtype) == expected, f"{name} and X differ in type")
        if value.rank != len(shape) or not all(map(guards.same, value.shape, shape)):
            raise ShapeError(f"{name} has shape {show(*value.shape)}, but must have {show(*shape)}")
        return value.expand(*shape)

    def vectors(self, name: str, value: Value | None, count: int) -> Value:
        """An input that holds `count` numbers for each unit, as `[directions, count, units]`."""
        joined = self._shaped(name, value, self.directions, count * self.units)
        return joined.wide().reshape(self.directions, count, self.units)

    def functions(self, *defaults: str) -> list[Function]:
        """The activations of the cell. Each takes the next alpha and beta, if it has any."""
        names, count = self.activations or defaults * self.directions, len(defaults)
        require(len(names) in (count * self.directions, 2 * count), f"it needs {count} activations for each direction")
        given = {"alpha": list(self.activation_alpha or ()), "beta": list(self.activation_beta or ())}
        functions: list[Function] = []
        for name in names[: count * self.directions]:
            one_of("an activation", name.lower(), _ACTIVATIONS)
            function, takes = _ACTIVATIONS[name.lower()]
            functions.append(partial(function, **{key: given[key].pop(0) for key in takes if given[key]}))
        return [partial(self._by_direction, *pair) for pair in zip(functions[:count], functions[-count:])]

    def variable(self, kind: str, number: int = 0) -> Value:
        return Value(variable(kind, number, dtypes.working(self.x.dtype)))

    def total(self, gate: int) -> Value:
        """What a gate gets from the input and from the state."""
        return self.variable("input", gate) + self.variable("product", gate)

    def _by_direction(self, first: Function, second: Function, x: Value) -> Value:
        a, b = first(x), second(x)
        return a if a.node is b.node else where(self.variable("direction") > 0, b, a)

    def clipped(self, x: Value) -> Value:
        return x if self.clip is None else x.clamp(-self.clip, self.clip)

    def run(
        self, phases: Sequence[Phase], bias: Value, initial: dict[str, Value | None], parameters: Value | None = None
    ) -> list[Value]:
        """Y, and the last value of each state that has an entry in `initial`. Further states start at zero."""
        (steps, batch, features), directions, gates, units = self.x.shape, self.directions, self.gates, self.units
        real, count = dtypes.working(self.x.dtype), len(phases[0].states)
        w = self._shaped("W", self.w, directions, gates * units, features).reshape(bias.size, features)
        inputs = matmul(self.x.convert(real), w.move(0, 1)) + bias.reshape(bias.size)
        r = self._shaped("R", self.r, directions, gates * units, units).pad(2, 0, -units % 4)
        weights = r.reshape(directions, gates, units, r.shape[2] // 4, 4).move(3, 1)
        shape = (batch, directions, units) if self.layout else (directions, batch, units)
        states = [self._shaped(name, value, *shape).move(self.layout, 0) for name, value in initial.items()]
        states += [full(states[0].shape, 0, self.x.dtype)] * (count - len(states))
        if self.lengths is None:
            lengths = Value(fold.sizes(steps, dtypes.I32)).expand(batch)
        else:
            lengths = checked_position(self._shaped("sequence_lens", self.lengths, batch), steps + 1)
        parameters = parameters if parameters is not None else full((directions, 1, units), 0, real)
        args = inputs.reshape(steps, batch, directions, gates, units), weights, parameters, lengths, *states
        rows = (steps + count, directions, batch, units)
        node = Recurrence(rows, real, tuple(arg.node for arg in args), tuple(phases), _BACKWARDS[self.direction])
        result = (full(rows, 0, real) if steps == 0 else Value(fold.finish(node))).convert(self.x.dtype)
        y, last = result.narrow(0, 0, steps), [result.at(0, steps + k) for k in range(len(initial))]
        if self.lengths is not None:  # an empty sequence has no last state
            last = [where(lengths.unsqueeze(1) > 0, state, 0) for state in last]
        return [y.move(2, 0), *(state.move(1, 0) for state in last)] if self.layout else [y, *last]


@op("RNN")
@attributes_of(_Layer)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(1, x, w, r, lengths, **attributes)
    (f,), total = layer.functions("Tanh"), layer.total(0)
    input_bias, state_bias = layer.vectors("B", b, 2).chunks(1, 2)
    return layer.run([_phase(0, range(1), f(layer.clipped(total)))], input_bias + state_bias, {"initial_h": initial_h})


@op("GRU")
@attributes_of(_Layer)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    *,
    linear_before_reset: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(3, x, w, r, lengths, **attributes)
    f, g = layer.functions("Sigmoid", "Tanh")
    input_bias, state_bias = layer.vectors("B", b, 6).chunks(1, 2)
    h, gated_h, held_update = (layer.variable("state", number) for number in range(3))
    update, reset = (f(layer.clipped(layer.total(gate))) for gate in range(2))

    def blend(share: Value, total: Value) -> Value:
        return (1 - share) * g(layer.clipped(total)) + share * h

    if not linear_before_reset:  # the reset gate comes between two products
        first = _phase(0, range(2), h, reset * h, update)
        second = _phase(1, range(2, 3), blend(held_update, layer.total(2)), gated_h, held_update)
        return layer.run([first, second], input_bias + state_bias, {"initial_h": initial_h})
    outer_bias, inner_bias = state_bias.split(1, [2, 1])
    total = layer.variable("input", 2) + reset * (layer.variable("product", 2) + layer.variable("parameter"))
    bias = input_bias + outer_bias.pad(1, 0, 1)
    return layer.run([_phase(0, range(3), blend(update, total))], bias, {"initial_h": initial_h}, inner_bias)


@op("LSTM")
@attributes_of(_Layer)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *,
    input_forget: int = 0,
    **attributes: Any,
) -> list[Value]:
    layer = _Layer(4, x, w, r, lengths, **attributes)
    f, g, squash = layer.functions("Sigmoid", "Tanh", "Tanh")
    input_bias, state_bias = layer.vectors("B", b, 8).chunks(1, 2)
    old = layer.variable("state", 1)

    def gate(number: int, cell: Value) -> Value:
        peep = 0 if peepholes is None else layer.variable("parameter", number) * cell
        return f(layer.clipped(layer.total(number) + peep))

    admit = gate(0, old)
    new = (1 - admit if input_forget else gate(2, old)) * old + admit * g(layer.clipped(layer.total(3)))
    phase = _phase(0, range(4), gate(1, new) * squash(new), new)
    initial = {"initial_h": initial_h, "initial_c": initial_c}
    return layer.run([phase], input_bias + state_bias, initial, layer.vectors("P", peepholes, 3))


@op("DynamicQuantizeLSTM", domain=MICROSOFT)
@attributes_of(lstm)
def dynamic_quantize_lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None = None,
    lengths: Value | None = None,
    initial_h: Value | None = None,
    initial_c: Value | None = None,
    peepholes: Value | None = None,
    *quantisation: Value,
    **attributes: Any,
) -> list[Value]:
    """Only the weights are quantised: the activations stay in float32."""
    require(len(quantisation) == 4 and None not in quantisation, "it needs the scales and zero points of W and R")

    def real(weight: Value, scale: Value, zero: Value) -> Value:
        scale, zero = (p.reshape(weight.shape[0], 1, p.size // weight.shape[0]) for p in (scale, zero))
        value = ((weight.cast(dtypes.F32) - zero.cast(dtypes.F32)) * scale).move(1, 2)
        return Value(fold.materialise(value.node)) if value.node.constant else value

    w, r = real(w, *quantisation[:2]), real(r, *quantisation[2:])
    return lstm(x, w, r, b, lengths, initial_h, initial_c, peepholes, **attributes)
