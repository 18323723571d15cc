"""What can be checked about a model before any shape is known: its operators, their inputs and their attributes."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, repeat
from typing import Any

from wgrt import errors
from wgrt.frontend import ops as _  # noqa: F401 (fills the registry)
from wgrt.frontend import registry
from wgrt.frontend.expansion import Expansion
from wgrt.frontend.model import Body, Model, Operation, Reference
from wgrt.ir.graph import Node

# By the name of an attribute's type in the annotation of a lowering, or else in an ONNX schema.
_TYPES = {"int": int, "float": float, "str": str, "string": str, "Value": Node, "Subgraph": Body, "graph": Body}
_TYPES |= dict.fromkeys(("list", "Sequence", "ints", "floats", "strings"), list)
_KNOWN_OPSET = 28  # to every version of `onnx` that wgrt installs with


def check(model: Model) -> None:
    """Raise for every operator that cannot run, in one message, or for the first node that is malformed."""
    _check_opset(model.opsets.get("", 1))
    unsupported: defaultdict[str, list[str]] = defaultdict(list)
    checks = []
    for operation in operations([model.body, *model.functions.values()]):
        domain, op_type = operation.domain, operation.op_type
        opset = model.opsets.get(domain, 1)
        if (operator := model.operator(domain, op_type)) is not None:
            checks.append((operation, operator, opset))
        elif (domain, op_type) not in model.functions and not _is_function(domain, op_type, opset):
            unsupported[f"{domain}.{op_type}".lstrip(".") + f" (opset {opset})"].append(operation.label)
    if unsupported:
        lines = [f"  {name}: {at[0]}" + f" and {len(at) - 1} more" * (len(at) > 1) for name, at in unsupported.items()]
        raise errors.NotImplemented("\n".join(["wgrt cannot run these operators:", *lines]))
    for declared in model.body.inputs:
        if declared.dtype is None:
            raise errors.NotImplemented(f"Input {declared.name!r} is not a tensor or a sequence of tensors.")
    Expansion(model).size(model.body)
    for arguments in checks:
        _check_call(*arguments)


# These three import `onnx` only for the few models that need it; see `protos`.


def _check_opset(opset: int) -> None:
    if opset > _KNOWN_OPSET:
        from onnx import defs

        if opset > (newest := defs.onnx_opset_version()):
            raise errors.NotImplemented(f"The model uses opset {opset}, and the newest known is {newest}.")


def _is_function(domain: str, op_type: str, opset: int) -> bool:
    from wgrt.frontend import functions

    return functions.is_standard(domain, op_type, opset)


def _attribute_type(operation: Operation, operator: registry.Operator, opset: int, name: str) -> str:
    annotation = getattr(operator.signature.parameters.get(name), "annotation", "")
    if isinstance(annotation, str) and (kind := re.split(r"\W", annotation)[0]) in _TYPES:
        return kind
    if (operation.op_type, name) == ("Constant", "value"):
        return "Value"
    from wgrt.frontend import functions

    schema = functions.schema(operation.domain, operation.op_type, opset)
    attribute: Any = schema and schema.attributes.get(name)
    return attribute.type.name.lower() if attribute else ""


def operations(bodies: list[Body]) -> Iterator[Operation]:
    """Those of the graphs and of every graph inside them."""
    for body in bodies:
        for operation in body.operations:
            bodies.extend(operation.bodies())
            yield operation


def check_inputs(operation: Operation, operator: registry.Operator, inputs: Sequence[Any]) -> None:
    """`inputs` has None for those that are left out."""
    parameters = (p for p in operator.signature.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD)
    for parameter, value in zip(parameters, chain(inputs, repeat(None))):
        if value is None and parameter.default is parameter.empty:
            raise errors.InvalidGraph(f"{operation.label} lacks its input {parameter.name}.")


def _check_call(operation: Operation, operator: registry.Operator, opset: int) -> None:
    inputs = [name or None for name in operation.inputs]
    while inputs and inputs[-1] is None:
        inputs.pop()
    context = {name: 0 for name in ("opset", "outputs") if name in operator.signature.parameters}
    try:
        operator.signature.bind(*inputs, **operation.attributes, **context)
    except TypeError as error:
        raise errors.InvalidGraph(f"{operation.label} has the wrong inputs or attributes: {error}.") from None
    check_inputs(operation, operator, inputs)
    for name, value in operation.attributes.items():
        kind = _attribute_type(operation, operator, opset, name)
        if kind in _TYPES and not isinstance(value, (_TYPES[kind], Reference)):
            raise errors.InvalidGraph(f"{operation.label}: attribute {name} must have the type {kind}.")
