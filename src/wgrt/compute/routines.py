"""Routines: functions of typed slots that are compiled once and replayed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.compute.calls import Direct
from wgrt.compute.elements import WORD_TYPES, Element, element, stored_type, typed
from wgrt.compute.layouts import with_shared_layout
from wgrt.compute.player import Player, placed, wrapped
from wgrt.compute.schedule import Compiled, schedule
from wgrt.compute.sizes import as_dim, as_size, is_size
from wgrt.compute.tensors import Tensor, device, device_of, on_device
from wgrt.compute.trace import Symbol, Trace, current_trace, tracing
from wgrt.device.context import Context
from wgrt.device.forks import LOCK
from wgrt.device.stage import Sized
from wgrt.device.tensor import DeviceTensor
from wgrt.device.textures import FORMATS
from wgrt.errors import InvalidArgument
from wgrt.frontend import fetch
from wgrt.frontend.fetch import operator_place
from wgrt.ir import guards
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Shape
from wgrt.session.feeds import no_such
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Target


@dataclass(frozen=True, init=False)
class Slot:
    """The type of a routine's tensor. A dimension is a number, or a name for one that binding decides."""

    dtype: np.dtype
    shape: tuple[int | str, ...]

    def __init__(self, dtype: Any, *shape: int | str) -> None:
        kind = stored_type(dtype, "A slot")
        if not all(isinstance(dim, str) or is_size(dim) for dim in shape):
            raise InvalidArgument(f"The dimensions of a slot must be names or whole numbers, not {shape}.")
        object.__setattr__(self, "dtype", kind.base)
        object.__setattr__(self, "shape", (*(dim if isinstance(dim, str) else int(dim) for dim in shape), *kind.shape))

    def match(self, name: str, shape: Shape, sizes: dict[str, Any]) -> None:
        """Refuse an argument's shape unless it fits. `sizes` has the named dimensions, and gains those it decides."""
        wanted = [sizes.setdefault(d, n) if isinstance(d, str) else d for d, n in zip(self.shape, shape)]
        if len(shape) != len(self.shape) or not all(map(guards.same, shape, wanted)):
            own = ", ".join(f"{d}={sizes[d]}" if d in sizes else str(d) for d in self.shape)
            raise InvalidArgument(f"Argument {name!r} has shape {guards.show(*shape)}, but must have [{own}].")


def check_type(name: str, dtype: np.dtype, wanted: np.dtype) -> None:
    if dtype != wanted:
        has, must = (FORMATS.get(x, x) for x in (dtype, wanted))
        raise InvalidArgument(f"Argument {name!r} has type {has}, but must have {must}.")


def uniform_type(spec: Any, name: str) -> Element:
    kind = element(spec, f"Uniform {name!r}")
    if kind.storage not in WORD_TYPES:
        raise InvalidArgument(f"Uniform {name!r} is {kind.dtype}, but must be made of float32, int32 or uint32.")
    return kind


class Routine:
    """`function` gets a keyword for each parameter, which is a Slot, the dtype of a uniform, or `int` for a size."""

    def __init__(self, function: Callable[..., Any], parameters: Mapping[str, Any]) -> None:
        self._function = function
        self._slots = {name: spec for name, spec in parameters.items() if isinstance(spec, Slot)}
        self._lengths = [name for name, spec in parameters.items() if spec is int]
        others = (name for name in parameters if name not in self._slots and name not in self._lengths)
        self._uniforms = {name: uniform_type(parameters[name], name) for name in others}
        named = [dim for slot in self._slots.values() for dim in slot.shape if isinstance(dim, str)]
        self._dims = dict.fromkeys([*named, *self._lengths])
        if both := self._dims.keys() & {*self._slots, *self._uniforms}:
            raise InvalidArgument(f"{min(both)!r} names both a dimension and a parameter that is not an int.")
        self._compiled: dict[tuple[Capabilities, frozenset[str]], list[Compiled]] = {}
        self._players: dict[tuple[Context, Compiled], Player] = {}  # of direct calls

    def __getstate__(self) -> dict[str, Any]:
        """Without what it was compiled to."""
        return vars(self) | {"_compiled": {}, "_players": {}}

    def bind(self, device_id: int | None = None, /, **arguments: Any) -> Binding:
        """Give tensors, uniforms and dimensions by name. A slot that is left out gets a new tensor of zeros."""
        for name in self._uniforms:
            if name not in arguments:
                raise InvalidArgument(f"The routine needs a value for its uniform {name!r}.")
        binding = Binding(self, device(device_id) if device_id is not None else device_of(arguments) or device())
        binding.rebind(**arguments)
        return binding

    def __call__(self, /, **arguments: Any) -> Any:
        """Bind it and run it once. Inside another routine or an operator, its steps become steps of that."""
        if not current_trace() and not operator_place():
            return self.bind(**arguments).run()
        names = [*self._slots, *self._uniforms, *self._lengths]
        if unknown := arguments.keys() - names:
            raise no_such("parameter", min(unknown), names)
        for name in names:
            if name not in arguments:
                raise InvalidArgument(f"Here the routine needs the argument {name!r}.")
        self._check_nested(arguments)
        return self._function(**arguments)

    def _check_nested(self, arguments: Mapping[str, Any]) -> None:
        """The tensors of another routine or of an operator must fit the slots, as those that are bound must."""
        sizes = {name: as_dim(arguments[name]) for name in self._lengths}
        for name, slot in self._slots.items():
            if hasattr(x := arguments[name], "dtype"):  # a list takes its type from the kernel that reads it
                check_type(name, x.dtype, slot.dtype)
                slot.match(name, tuple(map(as_dim, x.shape)), sizes)

    def wgsl(self, **dimensions: int) -> list[str]:
        """The shaders for core WebGPU, in order, with every variant that sizes choose among. It needs no device."""
        return [d.source for d in self._compile(Capabilities(), self._sizes({}, dimensions)).stage.dispatches]

    def direct(self, context: Context, tensors: Mapping[str, DeviceTensor], dimensions: Mapping[str, int]) -> Direct:
        """What calls it on tensors like these, of which there is one for each slot."""
        sizes = self._sizes(tensors, dimensions)
        with LOCK:
            key = context, self._compile(context.caps, sizes)
            player = self._players[key] = self._players.get(key) or Player(*key)
            player.check(tensors)
            return Direct(player, player.sized(sizes), tensors)

    def _sizes(self, tensors: Mapping[str, DeviceTensor], given: Mapping[str, int]) -> dict[str, int]:
        """The value of each dimension."""
        sizes = dict(given)
        for name, tensor in tensors.items():
            slot = self._slots[name]
            check_type(name, tensor.dtype, slot.dtype)
            slot.match(name, tensor.shape, sizes)
        for name in self._dims:
            if name not in sizes:
                raise InvalidArgument(f"Nothing gives the dimension {name!r}. Bind it, or a tensor that has it.")
        return {name: sizes[name] for name in self._dims}

    def _compile(self, caps: Capabilities, sizes: Mapping[str, int]) -> Compiled:
        """A compilation whose guards these sizes pass. An empty tensor is not a size like any other."""
        variants = self._compiled.setdefault((caps, frozenset(name for name, n in sizes.items() if n == 0)), [])
        for compiled in variants:
            if all(sym.evaluate(guard, dict(sizes)) >= 0 for guard in compiled.stage.guards):
                return compiled
        assumptions, trace = guards.Assumptions(dict(sizes)), Trace(Target(caps))
        dims = {name: fetch.unknown(name, assumptions) for name in sizes}
        symbols: dict[str, Symbol] = {
            name: trace.symbol(tuple(dims[d] if isinstance(d, str) else d for d in slot.shape), slot.dtype, name)
            for name, slot in self._slots.items()
        }
        uniforms = {name: trace.uniform(kind.dtype, len(kind.words)) for name, kind in self._uniforms.items()}
        with guards.assuming(assumptions), tracing(trace):
            returned = self._function(**symbols, **uniforms, **{name: as_size(dims[name]) for name in self._lengths})
        variants.append(schedule(trace, symbols, returned, assumptions))
        return variants[-1]


def routine(**parameters: Any) -> Callable[[Callable[..., Any]], Routine]:
    """A decorator that makes a Routine."""
    return lambda function: Routine(function, parameters)


class Binding:
    """A routine on a device, with a tensor in each slot and a value for each uniform."""

    def __init__(self, routine: Routine, context: Context) -> None:
        self._routine, self._context = routine, context
        self._given: dict[str, DeviceTensor] = {}
        self._tensors: dict[str, DeviceTensor] = {}  # those that were allocated too
        self._dims: dict[str, int] = {}
        self._uniforms = dict.fromkeys(routine._uniforms, b"")
        self._players: dict[tuple[Compiled, bool], Player] = {}
        self._shared_layout = False
        self._ready: tuple[dict[str, int], Player, Sized] | None = None

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise no_such("slot", name, self._tensors)
        return wrapped(self._tensors[name])

    def rebind(self, /, **arguments: Any) -> None:
        """Change some arguments and keep the rest. If one is wrong, none changes."""
        routine, tensors, dims, uniforms = self._routine, {}, {}, {}
        for name, value in arguments.items():
            if name in routine._slots:
                array = typed(value, routine._slots[name].dtype, name)
                tensors[name] = on_device(array, self._context, f"Argument {name!r}")
            elif name in routine._uniforms:
                uniforms[name] = routine._uniforms[name].pack(value, name)
            elif name not in routine._dims:
                raise no_such("parameter", name, [*routine._slots, *routine._uniforms, *routine._dims])
            elif is_size(value):
                dims[name] = int(value)
            else:
                raise InvalidArgument(f"Argument {name!r} is {value!r}, but must be a whole number below 2**31.")
        with LOCK:
            if tensors or dims or self._ready is None:
                self._place(self._given | tensors, self._dims | dims, self._shared_layout)
            self._uniforms |= uniforms

    def _place(self, given: dict[str, DeviceTensor], dims: dict[str, int], shared_layout: bool) -> None:
        sizes, tensors = self._routine._sizes(given, dims), dict(given)
        for name, slot in self._routine._slots.items():
            if name not in given:
                shape, old = tuple(sizes[d] if isinstance(d, str) else d for d in slot.shape), self._tensors.get(name)
                kept = old is not None and old.shape == shape
                tensors[name] = self._tensors[name] if kept else placed(np.zeros(shape, slot.dtype), self._context)
        if self._ready and self._ready[0] == sizes and shared_layout == self._shared_layout:
            player = self._ready[1]
        else:
            player = self._player(self._routine._compile(self._context.caps, sizes), shared_layout)
        player.check(tensors)
        sized = player.sized(sizes)
        player.hold(sized, tensors)
        if self._ready and self._ready[1] is not player:
            self._ready[1].release()
        self._given, self._tensors, self._dims = given, tensors, dims
        self._ready, self._shared_layout = (sizes, player, sized), shared_layout

    def _player(self, compiled: Compiled, shared_layout: bool) -> Player:
        if (compiled, shared_layout) not in self._players:
            laid_out = with_shared_layout(compiled, self._context.caps) if shared_layout else compiled
            self._players[compiled, shared_layout] = Player(self._context, laid_out)
        return self._players[compiled, shared_layout]

    def run(self, times: int = 1, *, separate_passes: bool = False, shared_layout: bool = False) -> Any:
        """Start the work, and give what the function returned. The next run writes over those tensors."""
        if not is_size(times) or times == 0:
            raise InvalidArgument(f"Argument 'times' is {times!r}, but must be a positive whole number.")
        with LOCK:
            if bool(shared_layout) != self._shared_layout:
                self._place(self._given, self._dims, bool(shared_layout))
            assert self._ready is not None
            _, player, sized = self._ready
            return player.run(sized, b"".join(self._uniforms.values()), times, separate_passes)
