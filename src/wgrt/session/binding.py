"""`IOBinding`: inputs and outputs that stay where they are between runs."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes
from wgrt.session.feeds import Signature
from wgrt.session.values import OrtValue, as_dtype, on_device


def _at_address(device_type: str, element_type: Any, shape: Sequence[int], address: int) -> OrtValue:
    if on_device(device_type):
        raise InvalidArgument("A WebGPU buffer has no address. Bind an OrtValue instead.")
    dtype, size = as_dtype(element_type), math.prod(shape)
    if dtype.hasobject or dtypes.bits(dtype) < 8:
        raise InvalidArgument(f"A tensor of {dtype} cannot be bound by its address. Bind an array or an OrtValue.")
    if min(shape, default=0) < 0 or (address <= 0 and size):
        raise InvalidArgument(f"There can be no tensor of shape {list(shape)} at the address {address}.")
    memory = (ctypes.c_byte * (size * dtype.itemsize)).from_address(address)
    return OrtValue(np.frombuffer(memoryview(memory), dtype).reshape(shape))


class IOBinding:
    def __init__(self, session: Any) -> None:
        self._signature: Signature = session._signature
        self._inputs: dict[str, Any] = {}
        self._outputs: dict[str, OrtValue | bool] = {}  # a value to fill, or whether a new one is on the device
        self._results: list[OrtValue] = []

    def bind_cpu_input(self, name: str, arr_on_cpu: np.ndarray) -> None:
        self._signature.check_input_name(name)
        self._inputs[name] = arr_on_cpu

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.check_input_name(name)
        self._inputs[name] = ortvalue

    def bind_input(
        self, name: str, device_type: str, device_id: int, element_type: Any, shape: Sequence[int], buffer_ptr: int
    ) -> None:
        self.bind_ortvalue_input(name, _at_address(device_type, element_type, shape, buffer_ptr))

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: Any = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        self._signature.output_number(name)
        if buffer_ptr is None:
            self._outputs[name] = on_device(device_type)
        elif element_type is None or shape is None:
            raise InvalidArgument(f"Output {name!r} is bound to an address, so it needs an element_type and a shape.")
        else:
            self._outputs[name] = _at_address(device_type, element_type, shape, buffer_ptr)

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._signature.output_number(name)
        if not isinstance(ortvalue, OrtValue):
            raise InvalidArgument(f"Output {name!r} must be bound to an OrtValue, not to a {type(ortvalue).__name__}.")
        self._outputs[name] = ortvalue

    def get_outputs(self) -> list[OrtValue]:
        return list(self._results)

    get_outputs_as_ortvaluevector = get_outputs

    def copy_outputs_to_cpu(self) -> list[np.ndarray]:
        return [np.array(value) for value in self._results]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._outputs.clear()
        self._results = []

    def synchronize_inputs(self) -> None:
        """Work on a device runs in order, so there is nothing to wait for."""

    def synchronize_outputs(self) -> None:
        """A run returns when its outputs are done, so there is nothing to wait for."""
