"""`OrtValue`: a tensor on the host or on the device."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from wgrt.device.context import Context, context
from wgrt.device.tensor import Array, DeviceTensor, to_host
from wgrt.errors import InvalidArgument
from wgrt.frontend.tensors import dtype_of, type_code, type_name
from wgrt.ir import dtypes

_GPU_NAMES = ("webgpu", "gpu", "cuda", "dml")  # as any provider runs on the GPU, so does any provider's device
_DLPACK_CPU, _DLPACK_WEBGPU = 1, 15


def on_device(device_type: str) -> bool:
    if device_type not in ("cpu", *_GPU_NAMES):
        raise InvalidArgument(f"The device is {device_type!r}, but must be 'cpu' or 'webgpu'.")
    return device_type != "cpu"


def as_dtype(element_type: Any) -> np.dtype:
    """From a NumPy type, or from an ONNX type's number."""
    return dtype_of(element_type) if isinstance(element_type, int) else np.dtype(element_type)


def native(array: np.ndarray) -> np.ndarray:
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


class _Capsule:
    """NumPy takes DLPack only from an object that exports it."""

    def __init__(self, capsule: Any) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: Any) -> Any:
        return self._capsule


class OrtValue:
    def __init__(self, array: Array) -> None:
        self._array = array

    @classmethod
    def _placed(cls, array: np.ndarray, device: Context | None) -> OrtValue:
        if device is not None and dtypes.kind(array.dtype) not in "fiub":
            raise InvalidArgument(f"A tensor of {array.dtype} cannot be put on the device.")
        return cls(array if device is None else DeviceTensor.of(native(array), device))

    @classmethod
    def ortvalue_from_numpy(
        cls, numpy_obj: np.ndarray, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """On the CPU it shares the array's memory. On "webgpu" it is a copy, in the context `device_id`."""
        return cls._placed(np.asarray(numpy_obj), context(device_id) if on_device(device_type) else None)

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(cls, data: np.ndarray, onnx_element_type: int) -> OrtValue:
        """The array's memory as another type of the same width, such as bfloat16 in an array of uint16."""
        dtype = dtype_of(onnx_element_type)
        if dtypes.bits(dtype) != 8 * data.itemsize or dtypes.STRING in (dtype, data.dtype):
            raise InvalidArgument(f"An array of {data.dtype} cannot be read as {dtype}.")
        return cls(native(data).view(dtype))

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: Any,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
        memory_info: Any = None,
    ) -> OrtValue:
        if memory_info is not None:
            device_type, device_id = "cpu" if memory_info.name == "Cpu" else "webgpu", memory_info.device_id
        return cls.ortvalue_from_numpy(np.zeros(shape, as_dtype(element_type)), device_type, device_id)

    @classmethod
    def from_dlpack(cls, data: Any, /) -> OrtValue:
        """It shares the memory of a tensor on the host. One that is given as a bare capsule can only be read."""
        try:
            return cls(np.from_dlpack(data if hasattr(data, "__dlpack__") else _Capsule(data)))
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InvalidArgument(f"DLPack needs a tensor on the host, of a type that NumPy has: {error}") from None

    def __dlpack__(self, **options: Any) -> Any:
        if isinstance(self._array, DeviceTensor):
            raise BufferError("DLPack cannot share a WebGPU buffer. Read it with numpy() first.")
        return self._array.__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return _DLPACK_WEBGPU if isinstance(self._array, DeviceTensor) else _DLPACK_CPU, 0

    def numpy(self) -> np.ndarray:
        return to_host(self._array)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.numpy(), dtype, copy=copy)

    def shape(self) -> list[int]:
        return list(self._array.shape)

    def data_type(self) -> str:
        return type_name(self._array.dtype)

    def element_type(self) -> int:
        return type_code(self._array.dtype)

    def tensor_size_in_bytes(self) -> int:
        return dtypes.nbytes(self._array.dtype, self._array.shape)

    def device_name(self) -> str:
        return "webgpu" if isinstance(self._array, DeviceTensor) else "cpu"

    def is_tensor(self) -> bool:
        return isinstance(self._array, np.ndarray | DeviceTensor)

    def is_tensor_sequence(self) -> bool:
        return isinstance(self._array, list)

    def is_sparse_tensor(self) -> bool:
        return False

    def has_value(self) -> bool:
        return self._array is not None

    def data_ptr(self) -> int:
        if not isinstance(self._array, np.ndarray):
            raise InvalidArgument("A WebGPU buffer has no address. Bind the OrtValue itself.")
        if not self._array.flags.c_contiguous:
            raise InvalidArgument("The array of this OrtValue is not contiguous, so its address does not describe it.")
        return self._array.ctypes.data

    def update_inplace(self, data: np.ndarray | OrtValue) -> None:
        source, target = data._array if isinstance(data, OrtValue) else native(np.asarray(data)), self._array
        if (source.dtype, source.shape) != (target.dtype, target.shape):
            raise InvalidArgument(
                f"An OrtValue of {target.dtype} {list(target.shape)} cannot take {source.dtype} {list(source.shape)}."
            )
        if isinstance(target, np.ndarray):
            if not target.flags.writeable:
                raise InvalidArgument("The array of this OrtValue is read-only.")
            target[...] = to_host(source)
        else:
            target.write(source)


def copy_tensors(src: Sequence[OrtValue], dst: Sequence[OrtValue], stream: None = None) -> None:
    if len(src) != len(dst):
        raise InvalidArgument(f"There are {len(src)} sources and {len(dst)} destinations.")
    for source, target in zip(src, dst):
        target.update_inplace(source)
