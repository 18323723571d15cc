"""The standard `onnx.backend` interface. Every device name runs on the GPU, and keywords go to `InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from wgrt import errors
from wgrt.frontend import support
from wgrt.frontend.loader import load
from wgrt.session.inference import InferenceSession

Source = onnx.ModelProto | str | os.PathLike[str] | bytes


def _serialised(model: Source) -> str | os.PathLike[str] | bytes:
    return model.SerializeToString() if isinstance(model, onnx.ModelProto) else model


def _by_name(names: Sequence[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    values = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(values) != len(names):
        raise errors.InvalidArgument(f"There are {len(values)} inputs, but the model takes {list(names)}.")
    return dict(zip(names, values))


class Prepared(base.BackendRep):
    """A model that is ready to run."""

    def __init__(self, session: InferenceSession) -> None:
        self.session = session
        self._inputs = [value.name for value in session.get_inputs()]
        self._outputs = base.namedtupledict("Outputs", [value.name for value in session.get_outputs()])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is one array, a list in the model's order or a dict. The result is indexed by number or by name."""
        return self._outputs(*self.session.run(None, _by_name(self._inputs, inputs)))


class Backend(base.Backend):
    @classmethod
    def supports_device(cls, device: str) -> bool:
        return device.partition(":")[0].upper() in ("CPU", "GPU", "WEBGPU")

    @classmethod
    def is_compatible(cls, model: Source, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            support.check(load(_serialised(model)))
        except errors.Error:
            return False
        return cls.supports_device(device)

    @classmethod
    def prepare(cls, model: Source, device: str = "CPU", **kwargs: Any) -> Prepared:
        if not cls.supports_device(device):
            raise errors.InvalidArgument(f"The device is {device!r}, but must be 'CPU', 'GPU' or 'WEBGPU'.")
        options = {name: kwargs[name] for name in ("sess_options", "providers", "provider_options") if name in kwargs}
        return Prepared(InferenceSession(_serialised(model), **options))

    @classmethod
    def run_node(
        cls, node: onnx.NodeProto, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """One node, at `opset_version` or else at the newest opset of its domain."""
        feeds = {name: np.asarray(x) for name, x in _by_name([name for name in node.input if name], inputs).items()}
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            for name, x in feeds.items()
        ]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1 if node.domain else onnx.defs.onnx_opset_version())
        imports = [helper.make_opsetid(node.domain, version)]
        model = helper.make_model(helper.make_graph([node], node.op_type, declared, results), opset_imports=imports)
        return cls.run_model(model, feeds, device, **kwargs)


is_compatible, prepare, supports_device = Backend.is_compatible, Backend.prepare, Backend.supports_device
run = run_model = Backend.run_model
run_node = Backend.run_node
