"""Apply a primitive's graph to whatever it was given: arrays, tensors, a routine's symbols or an operator's values."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from wgrt.compute.calls import Directs, signature
from wgrt.compute.primitives import rows
from wgrt.compute.primitives.operations import Operation, Order
from wgrt.compute.primitives.rows import Rows
from wgrt.compute.routines import Routine, Slot
from wgrt.compute.sizes import as_dim
from wgrt.compute.tensors import device, device_of, on_device
from wgrt.compute.trace import Symbol, Trace, current_trace
from wgrt.device.textures import FORMATS
from wgrt.errors import InvalidArgument
from wgrt.frontend import fetch
from wgrt.frontend.value import Value, constant
from wgrt.ir import dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim, Shape
from wgrt.session.values import OrtValue

Lowering = Callable[..., list[Rows]]
Options = tuple[tuple[str, Any], ...]

_directs = Directs()


def apply(lower: Lowering, arguments: Mapping[str, Any], **options: Any) -> Sequence[Any]:
    if trace := current_trace():
        symbols = {name: trace.argument(x, name) for name, x in arguments.items()}
        return _record(trace, lower, symbols, tuple(options.items()))
    key, tensors = signature(arguments, {})
    if direct := _directs.get((lower, *options.values(), *key)):
        return direct(tensors)
    if any(isinstance(x, Value) for x in arguments.values()):
        values = {name: constant(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
        return _lower(lower, values, options)
    context = device_of(arguments)
    arrays = {name: on_device(x, context or device(), f"Argument {name!r}") for name, x in arguments.items()}
    for name, array in arrays.items():
        if not array.shape:
            raise InvalidArgument(f"Argument {name!r} must have at least one axis.")
    key, tensors = signature({name: OrtValue(array) for name, array in arrays.items()}, {})
    if not (direct := _directs.get(whole := (lower, *options.values(), *key))):
        kinds = tuple((name, x.dtype, len(x.shape)) for name, x in arrays.items())
        routine = _routine(lower, kinds, tuple(options.items()))
        direct = _directs.remember(whole, routine.direct(context or device(), arrays, {}))
    return direct(tensors) if context else tuple(result.numpy() for result in direct(tensors))


@lru_cache(maxsize=256)
def _routine(lower: Lowering, kinds: tuple[tuple[str, np.dtype, int], ...], options: Options) -> Routine:
    slots = {name: Slot(dtype, *(f"{name}[{k}]" for k in range(rank))) for name, dtype, rank in kinds}
    return Routine(lambda **symbols: apply(lower, symbols, **dict(options)), slots)


def _lengths(lower: Lowering, arguments: Mapping[str, Any], kind: type) -> tuple[Shape, dict[str, Dim]]:
    """The batch that the arguments share, and the length of the rows of each. Only those that merge may differ."""
    for name, x in arguments.items():
        if not isinstance(x, kind) or not arguments[name].shape:
            raise InvalidArgument(f"Argument {name!r} must be a tensor of the routine or operator, with some axis.")
        if arguments[name].dtype in FORMATS:
            raise InvalidArgument(f"Argument {name!r} is a texture. Copy it to a tensor with a kernel first.")
    shapes = {name: tuple(map(as_dim, x.shape)) for name, x in arguments.items()}
    (first, like), *_ = shapes.items()
    lengths = {name: shape[-1] if lower is rows.merge else like[-1] for name, shape in shapes.items()}
    for name, shape in shapes.items():
        if len(shape) != len(like) or not all(map(guards.same, shape, (*like[:-1], lengths[name]))):
            own, wanted = guards.show(*shape), guards.show(*like)
            raise guards.ShapeError(f"Argument {name!r} has shape {own}, but {first!r} has {wanted}.")
    return like[:-1], lengths


def _shape(batch: Shape, result: Rows) -> Shape:
    return batch if result.single else (*batch, result.length)


def _lower(lower: Lowering, arguments: Mapping[str, Value], options: Mapping[str, Any]) -> Sequence[Value]:
    batch, lengths = _lengths(lower, arguments, Value)
    for name, x in arguments.items():
        if x.dtype in (dtypes.F64, dtypes.STRING):
            raise InvalidArgument(f"Argument {name!r} has type {x.dtype}, which a model keeps on the host.")
    given = (Rows(x.reshape(sym.product(batch), lengths[name], 1), x.dtype, name) for name, x in arguments.items())
    return tuple(result.value.reshape(*_shape(batch, result)) for result in lower(*given, **options))


def _record(trace: Trace, lower: Lowering, arguments: Mapping[str, Symbol], options: Options) -> Sequence[Symbol]:
    batch, lengths = _lengths(lower, arguments, Symbol)
    key = lower, options, batch, *((lengths[name], x.dtype) for name, x in arguments.items())
    if key not in trace.lowered:
        inputs = {name: _words(lower, sym.product(batch), lengths[name], x.dtype) for name, x in arguments.items()}
        given = (Rows(fetch.arrived(inputs[name]), x.dtype, name) for name, x in arguments.items())
        results = lower(*given, **dict(options))
        trace.lowered[key] = inputs.values(), results, *trace.compile([result.value.node for result in results])
        trace.lines.update((line, None) for _, x in options if isinstance(x, Operation | Order) for line in x.lines())
    sources, results, stored, launches = trace.lowered[key]
    symbols = tuple(trace.symbol(_shape(batch, result), result.dtype) for result in results)
    trace.add(launches, {node: x.node for node, x in zip([*sources, *stored], [*arguments.values(), *symbols])})
    return symbols


def _words(lower: Lowering, count: Dim, length: Dim, dtype: np.dtype) -> graph.Input:
    """An argument as `Rows.value`."""
    storage, words = rows.storage(dtype)
    if lower is rows.reduce and isinstance(length, sym.Sym) and guards.decide(-(length % 4)):
        length = 4 * sym.maximum(length // 4, 1)  # which shows that vectors are aligned
    return graph.Input((count, length, words), storage, (), "")
