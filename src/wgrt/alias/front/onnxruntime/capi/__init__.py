"""ONNX Runtime's inner modules, from which programs import its exceptions and classes. Here they are all one."""

import sys
from pkgutil import extend_path

from . import onnxruntime_pybind11_state

__path__ = extend_path(__path__, __name__)

_pybind_state = sys.modules[f"{__name__}._pybind_state"] = onnxruntime_pybind11_state
onnxruntime_inference_collection = sys.modules[f"{__name__}.onnxruntime_inference_collection"] = _pybind_state
