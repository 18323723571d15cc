"""ONNX's element types. `onnx` is imported on use, since a model whose plan is in the cache starts without it."""

from __future__ import annotations

from functools import cache

import numpy as np

from wgrt import errors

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
    from onnx import helper

    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise errors.InvalidGraph(f"{code} is not an ONNX element type.") from None


def type_code(dtype: np.dtype) -> int:
    from onnx import helper

    return helper.np_dtype_to_tensor_dtype(dtype)


def type_name(dtype: np.dtype) -> str:
    """As ONNX Runtime writes it: `tensor(float)`."""
    return f"tensor({_NAMES.get(dtype.name, dtype.name.replace('_', ''))})"
