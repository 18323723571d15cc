"""ONNX's protobuf messages, without the rest of the package `onnx`.

Importing that takes as long as compiling a model, most of it in `ml_dtypes`, so it is left to the models that need it:
those with types that NumPy lacks, or with operators that are written out from the standard's functions.
"""

from __future__ import annotations

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from typing import TYPE_CHECKING

__all__ = ["AttributeProto", "ModelProto", "StringStringEntryProto", "TensorProto"]

if TYPE_CHECKING:
    from onnx import AttributeProto, ModelProto, StringStringEntryProto, TensorProto
else:
    # Protobuf keeps one class for each message, so these are the very classes that `onnx` has, or will have.
    _spec = PathFinder.find_spec("onnx.onnx_ml_pb2", find_spec("onnx").submodule_search_locations)
    _spec.loader.exec_module(_messages := module_from_spec(_spec))
    AttributeProto, ModelProto, StringStringEntryProto, TensorProto = (getattr(_messages, name) for name in __all__)
