"""`Kernel`: a user's WGSL body, which can be called on tensors, in a routine, or in a custom operator."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from wgrt.compute import nodes, writer
from wgrt.compute.calls import Direct, Directs, signature
from wgrt.compute.elements import element, typed
from wgrt.compute.routines import Routine, Slot, check_type, uniform_type
from wgrt.compute.sizes import as_dim, dimensions, is_size
from wgrt.compute.snippets import Snippet
from wgrt.compute.tensors import device, device_of, on_device
from wgrt.compute.trace import Symbol, Trace, Uniform, current_trace
from wgrt.compute.writer import Argument, Definition
from wgrt.device.tensor import DeviceTensor
from wgrt.errors import InvalidArgument
from wgrt.frontend.fetch import operator_place
from wgrt.frontend.value import Value, broadcast_shapes, constant
from wgrt.ir import dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim, Shape
from wgrt.session.feeds import no_such
from wgrt.session.values import OrtValue

_NAME = re.compile(r"[A-Za-z]\w*", re.ASCII)
_COUNTS = (dtypes.I32, dtypes.U32)


class Kernel:
    """`inputs`, `outputs` and `uniforms` give the dtype of each name. docs/compute.md says what the body can use."""

    def __init__(
        self,
        body: str,
        *,
        inputs: Mapping[str, Any] | None = None,
        outputs: Mapping[str, Any],
        uniforms: Mapping[str, Any] | None = None,
        uses: Sequence[Snippet | str] = (),
        threads: int = 256,
        name: str = "kernel",
    ) -> None:
        for own, kinds in {"inputs": inputs or {}, "outputs": outputs, "uniforms": uniforms or {}}.items():
            if not isinstance(kinds, Mapping):
                raise InvalidArgument(f"Argument {own!r} must be a dict of dtypes by name, such as {{'x': 'f4'}}.")
        self._names = [*(inputs or {}), *outputs, *(uniforms or {})]
        for own in self._names:
            if not _NAME.fullmatch(own) or own in ("grid", "limit") or self._names.count(own) > 1:
                raise InvalidArgument(f"A parameter cannot be named {own!r}: the name is taken, or is not one.")
        if not outputs or not is_size(threads) or threads == 0 or not _NAME.fullmatch(name):
            raise InvalidArgument("A kernel needs some 'outputs', a positive number of 'threads', and a plain 'name'.")
        self._tensors = {own: element(x, f"Tensor {own!r}") for own, x in {**(inputs or {}), **outputs}.items()}
        self._uniforms = {own: uniform_type(spec, own) for own, spec in (uniforms or {}).items()}
        self._body, self._outputs, self._threads, self._name = Snippet(body, uses), tuple(outputs), int(threads), name
        self._routines: dict[Hashable, Routine] = {}
        self._directs = Directs()

    def __getstate__(self) -> dict[str, Any]:
        """Without what it was compiled to."""
        state = {name: value for name, value in vars(self).items() if name != "_definition"}
        return state | {"_routines": {}, "_directs": Directs()}

    @cached_property
    def _definition(self) -> Definition:
        return Definition(self._name, self._body, self._tensors, self._outputs, self._uniforms, self._threads)

    def __call__(self, /, *, grid: Any = None, **arguments: Any) -> Any:
        """Run one thread for each position of the grid, and give the outputs. One that is left out is made.

        With the argument `limit`, a tensor of one integer, only so many of the positions run.
        """
        key, tensors = signature(arguments, self._uniforms)
        if (direct := self._directs.get((repr(grid), *key))) and not current_trace():
            return direct(tensors, self._packed(arguments))
        if unknown := arguments.keys() - {*self._names, "limit"}:
            raise no_such("parameter", min(unknown), self._names)
        for name in self._names:
            if name not in arguments and (name not in self._outputs or self._tensors[name].texture):
                raise InvalidArgument(f"Kernel {self._name} needs the argument {name!r}.")
        dims = None if grid is None else dimensions(grid, "grid")
        for name in arguments.keys() & self._tensors:
            arguments[name] = typed(arguments[name], self._tensors[name].dtype.base, name)
        if trace := current_trace():
            return self._record(trace, arguments, dims)
        if any(isinstance(argument, Value) for argument in arguments.values()) or _in_operator(arguments):
            return self._lower(arguments, dims)
        uniforms, arguments = self._packed(arguments), self._placed(arguments)
        key, tensors = signature(arguments, self._uniforms)
        whole = repr(grid), *key
        direct = self._directs.get(whole) or self._directs.remember(whole, self._direct(arguments, dims))
        return direct(tensors, uniforms)

    def _packed(self, arguments: Mapping[str, Any]) -> bytes:
        return b"".join([kind.pack(arguments[name], name) for name, kind in self._uniforms.items()])

    def _result(self, outputs: Sequence[Any]) -> Any:
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _placed(self, arguments: Mapping[str, Any]) -> dict[str, Any]:
        """The arguments, with each array on the device."""
        arrays = {name: x for name, x in arguments.items() if name not in self._uniforms}
        for name in self._outputs:
            if name in arrays and not device_of({name: arrays[name]}):
                raise InvalidArgument(f"Output {name!r} must be on the device. Use compute.tensor, or leave it out.")
        context = device_of(arrays) or device()
        placed = {name: OrtValue(on_device(x, context, f"Argument {name!r}")) for name, x in arrays.items()}
        return {**arguments, **placed}

    def _direct(self, arguments: Mapping[str, Any], grid: tuple[Any, ...] | None) -> Direct:
        """Calls whose tensors have the same ranks share a routine, in which every dimension has a name."""
        arrays = {name: x._array for name, x in arguments.items() if name not in self._uniforms}
        lengths = {f"grid[{k}]": n for k, n in enumerate(grid or ())}
        slots = tuple((name, self._slot(name, array)) for name, array in arrays.items())
        key, names = (slots, grid and len(grid)), None if grid is None else list(lengths)

        def function(**symbols: Any) -> Any:
            return self(grid=None if names is None else tuple(map(symbols.pop, names)), **symbols)

        if key not in self._routines:
            uniforms = {name: kind.dtype for name, kind in self._uniforms.items()}
            self._routines[key] = Routine(function, dict(slots) | uniforms | dict.fromkeys(lengths, int))
        return self._routines[key].direct(device_of(arguments) or device(), arrays, lengths)

    def _slot(self, name: str, array: DeviceTensor) -> Slot:
        dtype, rank = self._tensors[name].dtype if name in self._tensors else array.dtype, len(array.shape)
        return Slot(dtype, *(f"{name}[{k}]" for k in range(rank - dtype.ndim)))

    def _shapes(self, arguments: Mapping[str, Any], kind: type) -> dict[str, Shape]:
        """The shape of each tensor that was given, in elements."""
        shapes = {}
        for name, x in ((name, arguments[name]) for name in self._tensors if name in arguments):
            if not isinstance(x, kind):
                raise InvalidArgument(f"Argument {name!r} must be a tensor of the routine or operator that calls.")
            dtype = self._tensors[name].dtype
            check_type(name, arguments[name].dtype, dtype.base)
            shape = tuple(map(as_dim, arguments[name].shape))
            if dtype.shape and not (shape and guards.same(shape[-1], dtype.shape[0])):
                raise InvalidArgument(f"Argument {name!r} must have a last axis of {dtype.shape[0]}, for its vectors.")
            shapes[name] = shape[: len(shape) - dtype.ndim]
        return shapes

    def _layout(self, shapes: dict[str, Shape], grid: Shape | None) -> tuple[Shape, dict[str, Shape]]:
        """The grid, and the shape of every tensor. One that is used with no index is spelled as it broadcasts."""
        bare = [name for name in shapes if 0 in self._definition.uses[name].counts]
        try:
            if grid is None:
                leading = bare or [name for name in (*self._outputs, *shapes) if name in shapes][:1]
                if not leading:
                    raise InvalidArgument(f"Kernel {self._name} is given no tensor, so it needs the argument 'grid'.")
                grid = broadcast_shapes(*(shapes[name] for name in leading))
            fitted = {name: _fitted(shapes[name], grid, exact=name in self._outputs) for name in bare}
        except guards.ShapeError:
            listed = ", ".join(f"{name!r} {guards.show(*shapes[name])}" for name in bare)
            against = "each other" if grid is None else f"the grid {guards.show(*grid)}"
            raise guards.ShapeError(f"The shapes of {listed} do not fit {against}. Only inputs broadcast.") from None
        if not guards.decide(sym.MAX_SIZE - sym.product(grid)):
            raise InvalidArgument(f"The 'grid' {guards.show(*grid)} must have fewer than 2**31 positions.")
        return grid, dict.fromkeys(self._tensors, grid) | shapes | fitted

    def _words(self, arguments: Mapping[str, Any]) -> dict[str, tuple[Dim, ...]]:
        words = {}
        for name, kind in self._uniforms.items():
            value = as_dim(arguments[name])
            if isinstance(value, Uniform) and value.dtype == kind.dtype:
                words[name] = value.words
            elif isinstance(value, sym.Sym) and kind.dtype in _COUNTS and _fits(value, kind.dtype):
                words[name] = (value,)
            elif isinstance(value, Uniform):
                raise InvalidArgument(f"Argument {name!r} must be a uniform of type {kind.dtype}.")
            else:
                number = guards.pin(value) if isinstance(value, sym.Sym) else value
                words[name] = tuple(memoryview(kind.pack(number, name)).cast("I"))
        return words

    def _record(self, trace: Trace, arguments: Mapping[str, Any], grid: Shape | None) -> Any:
        for name in self._outputs:
            if isinstance(arguments.get(name), np.ndarray | np.generic):
                raise InvalidArgument(f"Output {name!r} must be a tensor of the routine. Use compute.zeros, or a slot.")
        own = {name: trace.argument(x, name) for name, x in arguments.items() if name not in self._uniforms}
        arguments = {**arguments, **own}
        grid, shapes = self._layout(self._shapes(arguments, Symbol), grid)
        symbols: dict[str, Symbol] = {}
        views = {}
        for name, kind in self._tensors.items():
            new = name not in arguments
            symbol = trace.symbol((*shapes[name], *kind.dtype.shape), kind.dtype.base) if new else arguments[name]
            for other, earlier in symbols.items():
                if earlier.node is symbol.node and name in self._outputs:
                    raise InvalidArgument(f"Arguments {other!r} and {name!r} are the same tensor, and one is written.")
            flat = graph.Input((sym.product(shapes[name]) * len(kind.words),), kind.storage, (), name)
            symbols[name], views[name] = symbol, Argument(flat, shapes[name], new)
        tensors = {views[name].node: symbol.node for name, symbol in symbols.items()}
        trace.lines.update(dict.fromkeys(self._definition.tokens.lines))
        limit = None
        if "limit" in arguments:
            given = arguments["limit"]
            if given.dtype not in _COUNTS or not guards.same(given.node.size, 1):
                raise InvalidArgument("Argument 'limit' must be a tensor of one int32 or uint32.")
            limit = graph.Input((1,), given.dtype, (), "limit")
            tensors[limit] = given.node
        words = self._words(arguments)
        trace.add(writer.launches(self._definition, views, words, grid, trace.target, tensors, limit), tensors)
        return self._result([symbols[name] for name in self._outputs])

    def _lower(self, arguments: Mapping[str, Any], grid: Shape | None) -> Any:
        for name, kind in self._tensors.items():
            if kind.dtype.names:
                raise InvalidArgument(f"Tensor {name!r} holds structs or a texture, which a model has no type for.")
        if "limit" in arguments:
            raise InvalidArgument("Argument 'limit' cannot be used in an operator. Test the count in the body.")
        given = {name: arguments[name] for name in self._tensors if name in arguments}
        given = {name: constant(x) if isinstance(x, np.ndarray | np.generic) else x for name, x in given.items()}
        grid, shapes = self._layout(self._shapes(given, Value), grid)
        return self._result(nodes.outputs(self._definition, given, grid, shapes, self._words(arguments)))


def _fits(size: Dim, dtype: np.dtype) -> bool:
    """Whether a word holds it. If not, it is treated as the number that it is, which may be refused."""
    least = 0 if dtype == dtypes.U32 else -sym.MAX_SIZE
    return guards.at_most(least - size, 0) and guards.at_most(size, sym.MAX_SIZE)


def _in_operator(arguments: Mapping[str, Any]) -> bool:
    return bool(operator_place()) and not device_of(arguments)


def _fitted(shape: Shape, grid: Shape, exact: bool) -> Shape:
    own = grid[len(grid) - len(shape) :]
    if len(shape) > len(grid) or (exact and not guards.same(sym.product(shape), sym.product(grid))):
        raise guards.ShapeError
    if not all(dim == 1 or guards.same(dim, wanted) or guards.same(dim, 1) for dim, wanted in zip(shape, own)):
        raise guards.ShapeError
    return tuple(wanted if dim != 1 and guards.same(dim, wanted) else 1 for dim, wanted in zip(shape, own))
