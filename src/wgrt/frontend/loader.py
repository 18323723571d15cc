"""Read an ONNX file into a `Model`: checked, sorted, and with its attributes decoded."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections import Counter
from collections.abc import Iterable, Sequence
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

from wgrt import errors
from wgrt.frontend.model import Body, Declared, Model, Operation, Reference
from wgrt.frontend.protos import AttributeProto, ModelProto, TensorProto
from wgrt.frontend.source import PathOrBytes, Place, Source
from wgrt.frontend.tensors import array_of, dtype_of
from wgrt.frontend.wire import without_large_tensors
from wgrt.ir import dtypes, fold
from wgrt.ir.graph import Node

if TYPE_CHECKING:
    from onnx import FunctionProto, GraphProto, NodeProto, ValueInfoProto


def load(path_or_bytes: PathOrBytes) -> Model:
    return read_model(Source(path_or_bytes))


def read_model(source: Source) -> Model:
    proto = _parse(without_large_tensors(source.data.data), str(source.path or "The model"))
    body = _closed(_graph(proto.graph, source), "The model")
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
    functions = {(_domain(f.domain), _op_type(f.name, f.overload)): read_function(f, source) for f in proto.functions}
    return Model(body, {_domain(entry.domain): entry.version for entry in imports}, functions, metadata, source)


def _closed(body: Body, what: str) -> Body:
    if body.captured:
        raise errors.InvalidGraph(f"{what} reads {min(body.captured, key=str)!r}, which nothing produces.")
    return body


def _parse(data: bytes, what: str) -> ModelProto:
    start = data[:200].removeprefix(BOM_UTF8).lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        reason = "it is a Git LFS pointer. Run `git lfs pull` to get the model"
    elif start.startswith((b"<!doctype", b"<html")):
        reason = "it is a web page. Download the raw file instead"
    elif data[4:8] == b"ORTM":
        reason = "it is in ONNX Runtime's own .ort format. Use the .onnx file that it was made from"
    else:
        try:
            proto = ModelProto.FromString(data)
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


def _declared(info: ValueInfoProto) -> Declared:
    optional = info.type.HasField("optional_type")
    inner = info.type.optional_type.elem_type if optional else info.type
    sequence = inner.HasField("sequence_type")
    tensor = (inner.sequence_type.elem_type if sequence else inner).tensor_type
    dims = (
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or None for d in tensor.shape.dim
    )
    dtype = dtype_of(tensor.elem_type) if tensor.elem_type else None
    return Declared(info.name, dtype, tuple(dims) if tensor.HasField("shape") else None, sequence, optional)


def _tensor(tensor: TensorProto, source: Source) -> Node:
    dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
    try:
        if min(shape, default=0) < 0:
            raise ValueError("a dimension is negative")
        if tensor.data_location != TensorProto.EXTERNAL:
            return fold.constant(array_of(tensor))
        entries, nbytes = {entry.key: entry.value for entry in tensor.external_data}, dtypes.nbytes(dtype, shape)
        if dtype == dtypes.STRING or "location" not in entries:
            raise ValueError("it holds strings as bytes, or names no file")
        if int(entries.get("length", nbytes)) != nbytes:
            raise ValueError(f"it takes {nbytes} bytes, not {entries['length']}")
        place = Place(entries["location"], int(entries.get("offset", 0)), dtype, shape)
        return source.constant(place, f"Tensor {tensor.name!r}")
    except errors.Error:
        raise
    except (ValueError, TypeError) as error:
        raise errors.InvalidGraph(
            f"The data of tensor {tensor.name!r} does not fit its shape {list(shape)}: {error}."
        ) from None


def _initializer(tensor: TensorProto, source: Source) -> Node:
    given, dtype = source.overrides.tensors.get(tensor.name), dtype_of(tensor.data_type)
    if given is not None and (given.dtype, given.shape) != (dtype, tuple(tensor.dims)):
        raise errors.InvalidArgument(
            f"Initializer {tensor.name!r} is {dtype} {tensor.dims}, but was given as {given.dtype} {list(given.shape)}."
        )
    return _tensor(tensor, source) if given is None else fold.constant(given)


def _graph(graph: GraphProto, source: Source) -> Body:
    if graph.sparse_initializer:
        raise errors.NotImplemented(f"Tensor {graph.sparse_initializer[0].values.name!r} is sparse. Store it as dense.")
    initializers = {tensor.name: _initializer(tensor, source) for tensor in graph.initializer}
    inputs, outputs = tuple(map(_declared, graph.input)), tuple(map(_declared, graph.output))
    return _body(inputs, outputs, initializers, [_operation(node, source) for node in graph.node])


def read_function(function: FunctionProto, source: Source) -> Body:
    inputs, outputs = (
        tuple(Declared(name, None, None) for name in names) for names in (function.input, function.output)
    )
    body = _body(inputs, outputs, {}, [_operation(node, source) for node in function.node])
    _closed(body, f"Function {function.name!r}")
    body.given.update((attribute.name, read_attribute(attribute, source)) for attribute in function.attribute_proto)
    return body


def _operation(node: NodeProto, source: Source) -> Operation:
    label = f"{node.op_type} node {node.name or next(iter(node.output), '')!r}"
    attributes = {attribute.name: read_attribute(attribute, source) for attribute in node.attribute}
    op_type = _op_type(node.op_type, node.overload)
    return Operation(_domain(node.domain), op_type, label, tuple(node.input), tuple(node.output), attributes)


def read_attribute(attribute: AttributeProto, source: Source) -> Any:
    if attribute.ref_attr_name:
        return Reference(attribute.ref_attr_name)
    match attribute.type:
        case AttributeProto.INT:
            return attribute.i
        case AttributeProto.INTS:
            return list(attribute.ints)
        case AttributeProto.FLOAT:
            return attribute.f
        case AttributeProto.FLOATS:
            return list(attribute.floats)
        case AttributeProto.STRING:
            return attribute.s.decode(errors="replace")
        case AttributeProto.STRINGS:
            return [item.decode(errors="replace") for item in attribute.strings]
        case AttributeProto.TENSOR:
            return _tensor(attribute.t, source)
        case AttributeProto.GRAPH:
            return _graph(attribute.g, source)
    from onnx import helper

    return helper.get_attribute_value(attribute)


def _check_names(
    inputs: Sequence[Declared],
    outputs: Sequence[Declared],
    initializers: Iterable[str],
    operations: Sequence[Operation],
) -> None:
    if not all(declared.name for declared in outputs):
        raise errors.InvalidGraph("An output of a graph has no name.")
    fed = [declared.name for declared in inputs]
    made = (name for operation in operations for name in operation.outputs)
    for name, count in Counter([*fed, *set(initializers).difference(fed), *made]).items():
        if isinstance(name, bytes):  # which is how protobuf gives it
            raise errors.InvalidGraph(f"The name {name!r} is not UTF-8 text.")
        if name and count > 1:
            raise errors.InvalidGraph(f"The name {name!r} is given to {count} different values.")


def _body(
    inputs: tuple[Declared, ...],
    outputs: tuple[Declared, ...],
    initializers: dict[str, Node],
    operations: Sequence[Operation],
) -> Body:
    _check_names(inputs, outputs, initializers, operations)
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
