"""ONNX's element types and tensors. Only those that NumPy lacks need the package `onnx`; see `protos`."""

from __future__ import annotations

from functools import cache
from typing import TYPE_CHECKING

import numpy as np

from wgrt import errors

if TYPE_CHECKING:
    from onnx import TensorProto

_NUMPYS = {
    1: "f4",
    2: "u1",
    3: "i1",
    4: "u2",
    5: "i2",
    6: "i4",
    7: "i8",
    9: "?",
    10: "f2",
    11: "f8",
    12: "u4",
    13: "u8",
}
_FIELDS = {"float32": "float", "float64": "double", "int64": "int64", "uint32": "uint64", "uint64": "uint64"}
# Where ONNX's name for a type is not NumPy's without its underscores.
_NAMES = {
    "float32": "float",
    "float64": "double",
    "object": "string",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


@cache
def dtype_of(code: int) -> np.dtype:
    if code in _NUMPYS:
        return np.dtype(_NUMPYS[code])
    from onnx import helper

    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise errors.InvalidGraph(f"{code} is not an ONNX element type.") from None


def type_code(dtype: np.dtype) -> int:
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def array_of(tensor: TensorProto) -> np.ndarray:
    """The values that a message holds. Raises ValueError if they do not fit its shape."""
    dtype = dtype_of(tensor.data_type)
    if tensor.data_type not in _NUMPYS or tensor.HasField("segment"):
        from onnx import numpy_helper

        return numpy_helper.to_array(tensor)
    if tensor.HasField("raw_data"):
        values = np.frombuffer(tensor.raw_data, dtype)
    elif field := _FIELDS.get(dtype.name):
        values = np.array(getattr(tensor, f"{field}_data"), f"{dtype.kind}8").astype(dtype)
    else:  # each word holds the bits of one value
        values = np.array(tensor.int32_data, np.int32).astype(f"u{dtype.itemsize}").view(dtype)
    return values.reshape(tensor.dims)


def type_name(dtype: np.dtype) -> str:
    """As ONNX Runtime writes it: `tensor(float)`."""
    return f"tensor({_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"
