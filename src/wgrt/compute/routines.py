"""Routines: functions of typed slots that are compiled once and replayed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.compute.elements import WORD_TYPES, Element, element
from wgrt.compute.player import Player, wrapped
from wgrt.compute.tensors import Tensor, device, device_of, on_device
from wgrt.compute.trace import Compiled, Symbol, Trace, Uniform, tracing
from wgrt.device.context import Context, DeviceTensor
from wgrt.device.drivers import LOCK
from wgrt.device.textures import FORMATS, DeviceTexture, can_write
from wgrt.errors import InvalidArgument
from wgrt.frontend import fetch
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym
from wgrt.session.feeds import no_such
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Target


@dataclass(frozen=True, init=False)
class Slot:
    """The type of a routine's tensor. A dimension is a number, or a name for one that binding decides."""

    dtype: np.dtype
    shape: tuple[int | str, ...]

    def __init__(self, dtype: Any, *shape: int | str) -> None:
        kind = dtypes.F64 if dtype is not None and dtype == dtypes.F64 else element(dtype, "A slot").dtype
        if not all(isinstance(dim, str) or is_size(dim) for dim in shape):
            raise InvalidArgument(f"The dimensions of a slot must be names or whole numbers, not {shape}.")
        object.__setattr__(self, "dtype", kind.base)
        object.__setattr__(self, "shape", (*(dim if isinstance(dim, str) else int(dim) for dim in shape), *kind.shape))


def is_size(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(0 <= value <= sym.MAX_SIZE)


def check_type(name: str, dtype: np.dtype, wanted: np.dtype) -> None:
    if dtype != wanted:
        has, must = (FORMATS.get(x, x) for x in (dtype, wanted))
        raise InvalidArgument(f"Argument {name!r} has type {has}, but must have {must}.")


def uniform_type(spec: Any, name: str) -> Element:
    kind = element(spec, f"Uniform {name!r}")
    if kind.storage not in WORD_TYPES:
        raise InvalidArgument(f"Uniform {name!r} is {kind.dtype}, but must be made of float32, int32 or uint32.")
    return kind


def uniform_words(kind: Element, value: Any, name: str) -> list[int]:
    return kind.array(value, f"Argument {name!r}").view(dtypes.U32).tolist()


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
        for name in self._dims.keys() & {*self._slots, *self._uniforms}:
            raise InvalidArgument(f"{name!r} names both a dimension and a parameter that is not an int.")
        self._compiled: dict[tuple[Capabilities, frozenset[str]], list[Compiled]] = {}

    def bind(self, device_id: int | None = None, /, **arguments: Any) -> Binding:
        """Give tensors, uniforms and dimensions by name. A slot that is left out gets a new tensor of zeros."""
        for name in (name for name in self._uniforms if name not in arguments):
            raise InvalidArgument(f"The routine needs a value for its uniform {name!r}.")
        binding = Binding(self, device(device_id) if device_id is not None else device_of(arguments) or device())
        binding.rebind(**arguments)
        return binding

    def wgsl(self, **dimensions: int) -> list[str]:
        """The shaders for core WebGPU, in order, with every variant that sizes choose among. It needs no device."""
        return [d.source for d in self._compile(Capabilities(), self._sizes({}, dimensions)).stage.dispatches]

    def _sizes(self, tensors: Mapping[str, DeviceTensor], given: Mapping[str, int]) -> dict[str, int]:
        """The value of each dimension."""
        sizes = dict(given)
        for name, tensor in tensors.items():
            slot = self._slots[name]
            check_type(name, tensor.dtype, slot.dtype)
            wanted = [sizes.setdefault(d, n) if isinstance(d, str) else d for d, n in zip(slot.shape, tensor.shape)]
            if len(tensor.shape) != len(slot.shape) or tuple(wanted) != tensor.shape:
                shape = ", ".join(f"{d}={sizes[d]}" if d in sizes else str(d) for d in slot.shape)
                raise InvalidArgument(f"Argument {name!r} has shape {list(tensor.shape)}, but must have [{shape}].")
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
        uniforms = {
            name: Uniform(kind.dtype, tuple(sym.size(f"{name}.{k}") for k in range(len(kind.words))))
            for name, kind in self._uniforms.items()
        }
        with guards.assuming(assumptions), tracing(trace):
            returned = self._function(**symbols, **uniforms, **{name: dims[name] for name in self._lengths})
        variants.append(trace.finish(symbols, returned, assumptions))
        return variants[-1]


def routine(**parameters: Any) -> Callable[[Callable[..., Any]], Routine]:
    """A decorator that makes a Routine."""
    return lambda function: Routine(function, parameters)


def _zeros(context: Context, dtype: np.dtype, shape: tuple[int, ...]) -> DeviceTensor:
    if dtype in FORMATS:
        return DeviceTexture.blank(context, dtype, shape)
    return DeviceTensor.of(np.zeros(shape, dtype), context)


class Binding:
    """A routine on a device, with a tensor in each slot and a value for each uniform."""

    def __init__(self, routine: Routine, context: Context) -> None:
        self._routine, self._context = routine, context
        self._given: dict[str, DeviceTensor] = {}
        self._tensors: dict[str, DeviceTensor] = {}  # those that were allocated too
        self._dims: dict[str, int] = {}
        self._sizes: dict[str, int] = {}
        self._words: dict[str, int] = {}
        self._players: dict[Compiled, Player] = {}
        self._player: Player | None = None

    def __getitem__(self, name: str) -> Tensor:
        if name not in self._tensors:
            raise no_such("slot", name, self._tensors)
        return wrapped(self._tensors[name])

    def rebind(self, /, **arguments: Any) -> None:
        """Change some arguments and keep the rest. If one is wrong, none changes."""
        routine, tensors, dims, words = self._routine, {}, {}, dict(self._words)
        for name, value in arguments.items():
            if name in routine._slots:
                tensors[name] = on_device(value, self._context, f"Argument {name!r}")
            elif name in routine._uniforms:
                own = uniform_words(routine._uniforms[name], value, name)
                words.update((f"{name}.{k}", word) for k, word in enumerate(own))
            elif name not in routine._dims:
                raise no_such("parameter", name, [*routine._slots, *routine._uniforms, *routine._dims])
            elif is_size(value):
                dims[name] = int(value)
            else:
                raise InvalidArgument(f"Argument {name!r} is {value!r}, but must be a whole number below 2**31.")
        with LOCK:
            if tensors or dims or self._player is None:
                self._place(self._given | tensors, self._dims | dims, words)
            else:
                self._player.prepare(self._sizes | words)
            self._words = words

    def _place(self, given: dict[str, DeviceTensor], dims: dict[str, int], words: dict[str, int]) -> None:
        sizes, tensors = self._routine._sizes(given, dims), dict(given)
        compiled = self._routine._compile(self._context.caps, sizes)
        for name, slot in self._routine._slots.items():
            if name not in given:
                shape, old = tuple(sizes[d] if isinstance(d, str) else d for d in slot.shape), self._tensors.get(name)
                kept = old is not None and old.shape == shape
                tensors[name] = old if old and kept else _zeros(self._context, slot.dtype, shape)
        owners: dict[object, str] = {}
        for name, tensor in tensors.items():
            if name in compiled.written and not can_write(self._context, FORMATS.get(tensor.dtype, "")):
                raise InvalidArgument(f"This device cannot write the format of {name!r}. Use rgba8unorm.")
            other = owners.setdefault(tensor.lease, name)
            if other != name and compiled.written & {name, other}:
                raise InvalidArgument(f"Arguments {other!r} and {name!r} are the same tensor, and one is written.")
        player = self._players[compiled] = self._players.get(compiled) or Player(self._context, compiled)
        player.prepare(sizes | words, tensors)
        if self._player is not None and self._player is not player:
            self._player.release()
        self._given, self._tensors, self._dims, self._sizes, self._player = given, tensors, dims, sizes, player

    def run(self, times: int = 1, *, separate_passes: bool = False) -> Any:
        """Start the work, and give what the function returned. The next run writes over those tensors."""
        if not is_size(times) or times == 0:
            raise InvalidArgument(f"Argument 'times' is {times!r}, but must be a positive whole number.")
        with LOCK:
            assert self._player is not None
            return self._player.run(times, separate_passes)


class Direct:
    """A routine that is called like a function: its results are new, and it holds no tensor between calls."""

    def __init__(self, routine: Routine, context: Context) -> None:
        self.routine, self._binding = routine, Binding(routine, context)

    def __call__(self, arguments: Mapping[str, Any]) -> tuple[Any, Player]:
        binding = self._binding
        with LOCK:
            binding.rebind(**arguments)
            player, binding._given, binding._tensors = binding._player, {}, {}
            assert player is not None
            try:
                return binding.run(), player
            finally:
                player.release()
