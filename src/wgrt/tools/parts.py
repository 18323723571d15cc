"""Cut a stretch of nodes out of a model, as a model of its own."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
import onnx
from onnx import helper

from wgrt.frontend import support
from wgrt.frontend.model import Declared, Model, Operation

_RANDOM = ("Random", "Multinomial", "Bernoulli")


class Parts:
    """Nodes are numbered in an order in which they can run. Those that no output needs are left out."""

    def __init__(self, model: Model, fed: Iterable[str]) -> None:
        self._model, body = model, model.body
        self._proto = onnx.ModelProto.FromString(model.source.data.tobytes())
        self.outputs = [declared.name for declared in body.outputs]
        self._operations = _needed(body.operations, self.outputs, ())
        self.labels = [operation.label for operation in self._operations]
        self.random = [name for op in self._operations if _is_random(op) for name in op.outputs if name]
        self._producer = {name: k for k, op in enumerate(self._operations) for name in op.outputs if name}
        self._last_reader = {name: k for k, op in enumerate(self._operations) for name in _reads(op)}
        self._last_reader |= dict.fromkeys(self.outputs, len(self))
        self.varying = {*fed, *self.random}  # what depends on the inputs' values, and not only on their shapes
        for operation in self._operations:
            if operation.op_type not in ("Shape", "Size") and not self.varying.isdisjoint(_reads(operation)):
                self.varying.update(filter(None, operation.outputs))

    def __len__(self) -> int:
        return len(self._operations)

    def made(self, start: int, end: int) -> list[str]:
        """Every result of these nodes."""
        return [name for name, number in self._producer.items() if start <= number < end]

    def crossing(self, start: int, end: int) -> list[str]:
        """The results of these nodes that later nodes read, or that are outputs."""
        return [name for name in self.made(start, end) if self._last_reader.get(name, 0) >= end]

    def reads(self, outputs: Iterable[str], given: Iterable[str]) -> set[str]:
        """Every tensor that is read on the way from the `given` ones to the outputs."""
        return set(outputs).union(*map(_reads, _needed(self._operations, outputs, given)))

    def for_wgrt(self, outputs: list[str], given: Mapping[str, np.ndarray]) -> Model:
        """It computes the `outputs`, from the model's own inputs and from the `given` tensors as further inputs."""
        body, reads = self._model.body, self.reads(outputs, given)
        inputs = [*body.inputs, *(Declared(name, array.dtype, array.shape) for name, array in given.items())]
        part = replace(
            body,
            inputs=tuple(declared for declared in inputs if declared.name in reads),
            outputs=tuple(Declared(name, None, None) for name in outputs),
            operations=tuple(_needed(self._operations, outputs, given)),
        )
        return replace(self._model, body=part)

    def for_peer(self, outputs: list[str], given: Mapping[str, np.ndarray]) -> onnx.ModelProto:
        """The same part, in ONNX."""
        whole, reads = self._proto, self.reads(outputs, given)
        nodes = {tuple(node.output): node for node in whole.graph.node}
        inputs = [info for info in whole.graph.input if info.name in reads]
        inputs += [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)
            for name, array in given.items()
            if name in reads
        ]
        part = onnx.ModelProto(ir_version=whole.ir_version, opset_import=whole.opset_import, functions=whole.functions)
        part.graph.name = whole.graph.name
        part.graph.node.extend(nodes[op.outputs] for op in _needed(self._operations, outputs, given))
        part.graph.input.extend(inputs)
        part.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        part.graph.initializer.extend(tensor for tensor in whole.graph.initializer if tensor.name in reads)
        return part


def _reads(operation: Operation) -> set[str]:
    return set(filter(None, operation.inputs)).union(*(body.captured for body in operation.bodies()))


def _is_random(operation: Operation) -> bool:
    inner = support.operations(list(operation.bodies()))
    return any(op.op_type.startswith(_RANDOM) for op in (operation, *inner))


def _needed(operations: Iterable[Operation], outputs: Iterable[str], given: Iterable[str]) -> list[Operation]:
    known = set(given)
    wanted, needed = set(outputs) - known, []
    for operation in reversed(list(operations)):
        if not wanted.isdisjoint(operation.outputs):
            needed.append(operation)
            wanted |= _reads(operation) - known
    return needed[::-1]
