"""An ONNX file as plain Python: checked, sorted, and with its attributes decoded."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
from onnx import helper

from wgrt import errors
from wgrt.frontend.registry import Operator, find
from wgrt.frontend.tensors import TensorReader, dtype_of
from wgrt.ir import fold
from wgrt.ir.graph import Node


@dataclass(frozen=True)
class Declared:
    """An input or an output as the file describes it. A dimension is a number, a name or None."""

    name: str
    dtype: np.dtype | None
    shape: tuple[int | str | None, ...] | None
    sequence: bool = False  # of such tensors
    optional: bool = False

    def without_trips(self) -> tuple[int, ...]:
        """The shape that a loop's scanned output has after no trips."""
        return (0, *(dim if isinstance(dim, int) else 0 for dim in self.shape or ()))


@dataclass(frozen=True)
class Reference:
    """Inside a function, an attribute that the caller gives."""

    name: str


@dataclass(frozen=True)
class Operation:
    domain: str
    op_type: str
    label: str  # for messages
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: dict[str, Any]  # a tensor is a constant node, and a graph is a Body
    operator: Operator | None = None  # a lowering that is not looked up by name

    def bodies(self) -> Iterator[Body]:
        return (value for value in self.attributes.values() if isinstance(value, Body))


@dataclass(frozen=True)
class Body:
    """A graph, a branch, a loop's body or a function."""

    inputs: tuple[Declared, ...]
    outputs: tuple[Declared, ...]
    initializers: dict[str, Node]
    operations: tuple[Operation, ...]  # in an order in which they can run
    captured: frozenset[str]  # the names that it reads from the enclosing graphs
    given: dict[str, Any] = field(default_factory=dict)  # the attributes of the function that it is, or lies in


@dataclass(frozen=True)
class Model:
    body: Body
    opsets: dict[str, int]
    functions: dict[tuple[str, str], Body]
    metadata: dict[str, Any]
    reader: TensorReader
    operators: Mapping[tuple[str, str], Operator] = field(default_factory=dict)  # the user's own

    def operator(self, domain: str, op_type: str) -> Operator | None:
        return self.operators.get((domain, op_type)) or find(domain, op_type, self.opsets.get(domain, 1))


def load(source: str | os.PathLike[str] | bytes) -> Model:
    if isinstance(source, bytes | bytearray | memoryview):
        what, folder, data = "The model", None, bytes(source)
    else:
        path = Path(os.path.abspath(source))
        if not path.is_file():
            raise errors.NoSuchFile(f"There is no model file at {path}.")
        what, folder, data = str(path), path.parent, path.read_bytes()
    proto = _parse(data, what)
    del data
    reader = TensorReader(folder)
    body = _closed(_graph(proto.graph, reader), "The model")
    imports = [*(entry for function in proto.functions for entry in function.opset_import), *proto.opset_import]
    metadata = {
        "producer_name": proto.producer_name,
        "graph_name": proto.graph.name,
        "domain": proto.domain,
        "description": proto.doc_string,
        "graph_description": proto.graph.doc_string,
        "version": proto.model_version,
        "custom_metadata_map": {entry.key: entry.value for entry in proto.metadata_props},
    }
    functions = {(_domain(f.domain), _op_type(f.name, f.overload)): read_function(f, reader) for f in proto.functions}
    return Model(body, {_domain(entry.domain): entry.version for entry in imports}, functions, metadata, reader)


def _closed(body: Body, what: str) -> Body:
    if body.captured:
        raise errors.InvalidGraph(f"{what} reads {min(body.captured, key=str)!r}, which nothing produces.")
    return body


def _parse(data: bytes, what: str) -> onnx.ModelProto:
    start = data[:200].lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        reason = "it is a Git LFS pointer. Run `git lfs pull` to get the model"
    elif start.startswith((b"<!doctype", b"<html")):
        reason = "it is a web page. Download the raw file instead"
    elif data[4:8] == b"ORTM":
        reason = "it is in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"
    else:
        try:
            proto = onnx.ModelProto.FromString(data)
            if proto.HasField("graph") and proto.opset_import:
                return proto
            reason = "it has no graph or no opset. It may be empty or cut short"
        except DecodeError:
            reason = "it cannot be parsed. It may be cut short or of another format"
    raise errors.InvalidProtobuf(f"{what} is not an ONNX model: {reason}.")


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _op_type(name: str, overload: str) -> str:
    return f"{name}:{overload}" if overload else name


def _declared(info: onnx.ValueInfoProto) -> Declared:
    optional = info.type.HasField("optional_type")
    inner = info.type.optional_type.elem_type if optional else info.type
    sequence = inner.HasField("sequence_type")
    tensor = (inner.sequence_type.elem_type if sequence else inner).tensor_type
    dims = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Declared(info.name, dtype, tuple(dims) if tensor.HasField("shape") else None, sequence, optional)


def _graph(graph: onnx.GraphProto, reader: TensorReader) -> Body:
    initializers = {tensor.name: fold.constant(reader.read(tensor)) for tensor in graph.initializer}
    inputs, outputs = tuple(map(_declared, graph.input)), tuple(map(_declared, graph.output))
    return _body(inputs, outputs, initializers, [_operation(node, reader) for node in graph.node])


def read_function(function: onnx.FunctionProto, reader: TensorReader) -> Body:
    inputs, outputs = (
        tuple(Declared(name, None, None) for name in names) for names in (function.input, function.output)
    )
    body = _body(inputs, outputs, {}, [_operation(node, reader) for node in function.node])
    _closed(body, f"Function {function.name!r}")
    body.given.update((attribute.name, read_attribute(attribute, reader)) for attribute in function.attribute_proto)
    return body


def _operation(node: onnx.NodeProto, reader: TensorReader) -> Operation:
    label = f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"
    attributes = {attribute.name: read_attribute(attribute, reader) for attribute in node.attribute}
    op_type = _op_type(node.op_type, node.overload)
    return Operation(_domain(node.domain), op_type, label, tuple(node.input), tuple(node.output), attributes)


def read_attribute(attribute: onnx.AttributeProto, reader: TensorReader) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    value = helper.get_attribute_value(attribute)
    if isinstance(value, onnx.TensorProto):
        return fold.constant(reader.read(value))
    if isinstance(value, onnx.GraphProto):
        return _graph(value, reader)
    if attribute.type == onnx.AttributeProto.STRINGS:
        return [item.decode(errors="replace") for item in value]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def _body(
    inputs: tuple[Declared, ...],
    outputs: tuple[Declared, ...],
    initializers: dict[str, Node],
    operations: Sequence[Operation],
) -> Body:
    producers = {name: number for number, operation in enumerate(operations) for name in operation.outputs if name}
    reads = [{*operation.inputs}.union(*(body.captured for body in operation.bodies())) for operation in operations]
    waiting = [{producers[name] for name in names if name in producers} for names in reads]
    readers: list[list[int]] = [[] for _ in operations]
    for number, needed in enumerate(waiting):
        for producer in needed:
            readers[producer].append(number)
    ready, order = [number for number, needed in enumerate(waiting) if not needed], []
    while ready:
        done = heappop(ready)
        order.append(operations[done])
        for number in readers[done]:
            waiting[number].remove(done)
            if not waiting[number]:
                heappush(ready, number)
    if len(order) < len(operations):
        stuck = next(operation for operation, needed in zip(operations, waiting) if needed)
        raise errors.InvalidGraph(f"The graph has a cycle: {stuck.label} waits for a result that depends on itself.")
    defined = {"", *producers, *initializers, *(value.name for value in inputs)}
    captured = frozenset(value.name for value in outputs).union(*reads) - defined
    return Body(inputs, outputs, initializers, tuple(order), captured)
