"""Operators that the ONNX standard defines as functions of other operators. They need no lowering of their own."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx
from onnx import checker, defs, helper, shape_inference

from wgrt import errors
from wgrt.frontend.loader import read_attribute, read_function
from wgrt.frontend.model import Body, Operation
from wgrt.frontend.registry import require
from wgrt.frontend.source import Source
from wgrt.frontend.value import Value


def schema(domain: str, op_type: str, opset: int) -> defs.OpSchema | None:
    try:
        return defs.get_schema(op_type, opset, domain)
    except (defs.SchemaError, TypeError):
        return None


def _versions(found: Any, opset: int) -> list[int]:
    return [v for v in (*found.function_opset_versions, *found.context_dependent_function_opset_versions) if v <= opset]


def is_standard(domain: str, op_type: str, opset: int) -> bool:
    found = schema(domain, op_type, opset)
    return found is not None and bool(_versions(found, opset))


def standard(operation: Operation, attributes: Mapping[str, Any], inputs: Sequence[Value | None], opset: int) -> Body:
    if not is_standard(operation.domain, operation.op_type, opset):  # a step of another operator's function
        raise errors.NotImplemented(f"wgrt cannot run {operation.op_type} at opset {opset}")
    found: Any = schema(operation.domain, operation.op_type, opset)
    version, source = max(_versions(found, opset)), Source()
    node = _checked_node(operation, attributes, opset)
    if version in found.function_opset_versions:
        data = found.get_function_with_opset_version(version)
    else:
        types = [_type(value).SerializeToString() for value in inputs]
        try:
            data = found.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), types)
        except (shape_inference.InferenceError, ValueError, IndexError, RuntimeError) as error:
            raise errors.InvalidGraph(str(error)) from None
        require(bool(data), "its attributes or the types of its inputs are not valid")
    defaults = {
        name: read_attribute(attribute.default_value, source)
        for name, attribute in found.attributes.items()
        if attribute.default_value.type
    }
    body = read_function(onnx.FunctionProto.FromString(data), source)
    produced = {name for step in body.operations for name in step.outputs}
    # An optional output that the node leaves out is not produced. The first stands in for it, and nothing reads that.
    outputs = tuple(declared if declared.name in produced else body.outputs[0] for declared in body.outputs)
    return replace(body, outputs=outputs, given=defaults)


def _checked_node(operation: Operation, attributes: Mapping[str, Any], opset: int) -> onnx.NodeProto:
    given = {name: value for name, value in attributes.items() if value != []}
    context = checker.C.CheckerContext()
    context.ir_version, context.opset_imports = onnx.IR_VERSION, {operation.domain: opset}
    try:
        node = helper.make_node(
            operation.op_type, operation.inputs, operation.outputs, domain=operation.domain, **given
        )
        checker.check_node(node, context)
    except (checker.ValidationError, TypeError) as error:
        raise errors.InvalidGraph(str(error).partition("\n")[0]) from None
    return node


def _type(value: Value | None) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    shape = [dim if isinstance(dim, int) else None for dim in value.shape]
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), shape)
