"""Tensors on the device."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from wgrt.compute.elements import stored_type
from wgrt.compute.sizes import dimensions
from wgrt.compute.trace import current_trace
from wgrt.device.context import Context, context
from wgrt.device.tensor import DeviceTensor
from wgrt.device.textures import FORMATS
from wgrt.errors import InvalidArgument
from wgrt.frontend.fetch import operator_place
from wgrt.frontend.value import full
from wgrt.session.inference import InferenceSession
from wgrt.session.providers import WEBGPU, open_context, webgpu_options
from wgrt.session.values import OrtValue, native

_held: dict[int, Context] = {}


class Shape(tuple[int, ...]):
    """A tuple as in NumPy, which can also be called, as the shape of an OrtValue is."""

    def __call__(self) -> list[int]:
        return list(self)


def _on_host(compare: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    """Left to Python, `count == 0` would be false whatever the tensor holds."""

    def method(x: Tensor, other: Any) -> Any:
        if other is None:
            return NotImplemented
        return compare(x.numpy(), other.numpy() if isinstance(other, OrtValue) else other)

    return method


class Tensor(OrtValue):
    """An array on the device. `np.asarray` copies it to the host; sessions take it as it is."""

    _array: DeviceTensor

    @property
    def shape(self) -> Shape:
        return Shape(self._array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self._array.dtype

    @property
    def ndim(self) -> int:
        return len(self._array.shape)

    @property
    def size(self) -> int:
        return math.prod(self._array.shape)

    def reshape(self, *shape: int) -> Tensor:
        """The same memory in another shape. One dimension may be -1."""
        try:
            return Tensor(self._array.reshape(np.broadcast_to(0, self.shape).reshape(*shape).shape))
        except (ValueError, TypeError):
            raise InvalidArgument(f"A tensor of shape {self.shape} cannot take the shape {shape}.") from None

    def __len__(self) -> int:
        return len(np.broadcast_to(0, self.shape))

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    __eq__, __ne__, __hash__ = _on_host(operator.eq), _on_host(operator.ne), object.__hash__
    __lt__, __le__ = _on_host(operator.lt), _on_host(operator.le)
    __gt__, __ge__ = _on_host(operator.gt), _on_host(operator.ge)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}, shape={self.shape})"


def device(device_id: int = 0) -> Context:
    """It stays open, since a program that passes only NumPy arrays holds nothing else that would keep it so."""
    found = _held[device_id] = context(device_id)
    return found


def open_device(device_id: int = 0, **options: Any) -> Any:
    """Open a device with the options that a session takes, and give its GPUDevice."""
    _held[device_id] = open_context(webgpu_options([(WEBGPU, {"device_id": device_id, **options})]))
    return _held[device_id].device


def device_of(arguments: Mapping[str, Any]) -> Context | None:
    """The device that the tensors among the arguments share."""
    arrays = {name: x._array for name, x in arguments.items() if isinstance(x, OrtValue)}
    contexts = {array.context: name for name, array in arrays.items() if isinstance(array, DeviceTensor)}
    if len(contexts) > 1:
        raise InvalidArgument("Arguments {!r} and {!r} are on different devices.".format(*contexts.values()))
    return next(iter(contexts), None)


def as_array(value: Any, what: str) -> np.ndarray | DeviceTensor:
    """An argument where it lies, if its type can be stored on the device."""
    array = value._array if isinstance(value, OrtValue) else value
    if isinstance(array, DeviceTensor):
        return array
    try:
        array = native(np.asarray(array))
    except ValueError as error:
        raise InvalidArgument(f"{what} is not an array: {error}") from None
    stored_type(array.dtype, what)
    return array


def on_device(value: Any, where: Context, what: str) -> DeviceTensor:
    array = as_array(value, what)
    if isinstance(array, np.ndarray):
        return DeviceTensor.of(array, where)
    if array.context is not where:
        raise InvalidArgument(f"{what} is on another device.")
    return array


def tensor(array: Any, device_id: int | None = None) -> Tensor:
    """A copy of an array on the device. A tensor or an OrtValue that is there already is not copied."""
    where = device_of({"array": array}) if device_id is None else device(device_id)
    placed = on_device(array, where or device(), "Argument 'array'")
    return array if isinstance(array, Tensor) else Tensor(placed)


def zeros(shape: Any, dtype: Any = np.float32, device_id: int = 0) -> Any:
    """Inside a routine or a custom operator, it is a temporary tensor that starts at zero in each run."""
    kind = stored_type(dtype, "Argument 'dtype'")
    dims = (*dimensions(shape, "shape"), *kind.shape)
    if kind in FORMATS:
        raise InvalidArgument("Argument 'dtype' is the format of a texture. Use compute.texture, or a routine's slot.")
    if trace := current_trace():
        return trace.zeros(dims, kind.base)
    if operator_place():
        return full(dims, 0, kind.base)
    return tensor(np.zeros(dims, kind.base), device_id)


def run(session: InferenceSession, feeds: Mapping[str, Any], output_names: Sequence[str] | None = None) -> list[Any]:
    """Like `session.run`, but the outputs stay on the device. Those that only the host can hold are arrays."""
    outputs = session._run([(name, True) for name in session._names(output_names)], feeds)
    return [Tensor(output) if isinstance(output, DeviceTensor) else output for output in outputs]


def wait(device_id: int = 0) -> None:
    """Return when the device has done all that it was given."""
    where = device(device_id)
    with where.working():
        where.transfers.wait()
