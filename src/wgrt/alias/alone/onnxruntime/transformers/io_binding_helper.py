"""Conversions of the names of types, such as "tensor(float)". Optimum imports them."""

from importlib import import_module
from typing import Any

import numpy as np
import onnx

from wgrt.frontend.tensors import dtype_of


class TypeHelper:
    @staticmethod
    def ort_type_to_onnx_type(ort_type: str) -> int:
        return onnx.TensorProto.DataType.Value(ort_type.removeprefix("tensor(").removesuffix(")").upper())

    @staticmethod
    def ort_type_to_numpy_type(ort_type: str) -> type[np.generic]:
        return dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).type

    @staticmethod
    def ort_type_to_torch_type(ort_type: str) -> Any:
        return getattr(import_module("torch"), dtype_of(TypeHelper.ort_type_to_onnx_type(ort_type)).name)
