"""Lower a model to a program, one operator at a time. Functions and subgraphs are inlined."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import count
from typing import Any

from wgrt import errors
from wgrt.frontend import expansion, fetch, registry, support
from wgrt.frontend import ops as _  # noqa: F401 (fills the registry)
from wgrt.frontend.containers import Absent, Anything, Subgraph, Tensors
from wgrt.frontend.model import Body, Declared, Model, Operation, Reference, Shapes
from wgrt.frontend.value import Value
from wgrt.ir import graph, guards, limits
from wgrt.ir import symbolic as sym
from wgrt.ir.program import Nested, Program, map_nested, number_name
from wgrt.ir.symbolic import Dim
from wgrt.scopes import setting

_TAKE_CONTAINERS = ("Identity", "Loop", "ConcatFromSequence", "Sequence", "Optional")
# What a lowering meets when a node breaks a rule that it does not check, such as a rank or the length of a list.
_MALFORMED = (ArithmeticError, AssertionError, AttributeError, LookupError, MemoryError, TypeError, ValueError)


def lower(model: Model, shapes: Shapes | None, assumptions: guards.Assumptions) -> Program:
    """`shapes` are those of a run's inputs, or None at load. Raises NeedsHints if no progress can be made."""
    body = model.body
    fed = [v for v in body.inputs if (v.name not in body.initializers if shapes is None else v.name in shapes)]
    inputs = _inputs(fed, shapes, assumptions)
    scope: dict[str, Any] = {declared.name: Absent() for declared in body.inputs if declared.optional}
    scope.update((name, _wrapped(value)) for name, value in inputs.items())
    pauses = fetch.Pauses(assumptions)
    outputs = None
    try:
        with fetch.recording(pauses):
            outputs = list(map(_unwrapped, _Lowering(model, pauses).run(body, scope, "n", 0)))
    except (guards.NeedsHints, guards.ShapeError) as error:
        if isinstance(error, guards.ShapeError) and not assumptions.guessed:
            raise
        if shapes is None:
            raise guards.NeedsHints from None
    return Program(inputs, tuple(pauses.made.values()), outputs)


def _check_size(value: Anything, what: str) -> None:
    """Refuse a tensor that is too large in every run."""
    if isinstance(value, Value) and value.rank > limits.MAX_RANK:
        raise errors.NotImplemented(f"{what} has rank {value.rank}, and the limit is {limits.MAX_RANK}")
    if isinstance(value, Value):
        least = [max(0, sym.value_range(dim)[0]) for dim in value.shape]
        if any(isinstance(dim, int) and dim < 0 for dim in value.shape):
            raise guards.ShapeError(f"{what} would have the shape {guards.show(*value.shape)}")
        if max(least, default=0) > sym.MAX_SIZE or math.prod(least) > limits.MAX_ELEMENTS:
            raise errors.OutOfMemory(
                f"{what} has the shape {guards.show(*value.shape)}, but the limits are {sym.MAX_SIZE:,} for a "
                f"dimension and {limits.MAX_ELEMENTS:,} elements"
            )


def _standard_function(operation: Operation, attributes: Mapping[str, Any], inputs: Sequence[Any], opset: int) -> Body:
    from wgrt.frontend import functions  # which imports `onnx`; see `protos`

    return functions.standard(operation, attributes, inputs, opset)


def _wrapped(value: Nested[graph.Input]) -> Anything:
    wrapped = map_nested(fetch.arrived, value)
    return Absent() if wrapped is None else Tensors(tuple(wrapped)) if isinstance(wrapped, list) else wrapped


def _unwrapped(value: Anything) -> Nested[graph.Node]:
    if isinstance(value, Tensors):
        return [item.node for item in value.items]
    return value.node if isinstance(value, Value) else None


def _inputs(
    fed: Sequence[Declared], shapes: Shapes | None, assumptions: guards.Assumptions
) -> dict[str, Nested[graph.Input]]:
    named: dict[tuple[str, int | None], Dim] = {}
    numbers = count()

    def tensor(declared: Declared, actual: tuple[int | None, ...] | None) -> graph.Input:
        prefix, dims = f"in{next(numbers)}", declared.shape
        if actual is not None and (dims is None or len(dims) != len(actual)):
            dims = (None,) * len(actual)
        assert dims is not None and declared.dtype is not None
        if len(dims) > limits.MAX_RANK:
            raise errors.NotImplemented(
                f"Input {declared.name!r} has rank {len(dims)}, and the limit is {limits.MAX_RANK}."
            )
        shape = []
        for axis, dim in enumerate(dims):
            name, value = number_name(prefix, axis), None if actual is None else actual[axis]
            assumptions.hints.update({} if value is None else {name: value})
            own = dim if isinstance(dim, int) and value in (None, dim) else fetch.unknown(name, assumptions)
            # Dimensions of one name share a size, in the runs in which they are equal.
            shape.append(named.setdefault((dim, value), own) if isinstance(dim, str) else own)
        with graph.originating(f"input {declared.name!r}"):
            return graph.Input(tuple(shape), declared.dtype, (), declared.name)

    if shapes is not None:
        return {v.name: map_nested(lambda shape: tensor(v, shape), shapes[v.name]) for v in fed}  # noqa: B023
    if any(declared.shape is None or declared.sequence or declared.optional for declared in fed):
        raise guards.NeedsHints
    return {declared.name: tensor(declared, None) for declared in fed}


class _Lowering:
    def __init__(self, model: Model, pauses: fetch.Pauses) -> None:
        self.model, self.pauses, self.operations = model, pauses, 0
        self.expansion, self.times = expansion.Expansion(model), 1  # how often the present graph will be written out

    def run(self, body: Body, scope: dict[str, Any], place: str, depth: int) -> list[Anything]:
        self.operations += len(body.operations)
        expansion.check(max(self.operations, self.times * self.expansion.size(body)), depth)
        scope = {name: Value(node) for name, node in body.initializers.items()} | scope
        for number, operation in enumerate(body.operations):
            try:
                # The steps of a function keep the name of the node that calls it.
                with nullcontext() if "f" in place else graph.originating(operation.label), graph.rationed():
                    results = self._apply(operation, scope, body.given, f"{place}{number}", depth)
                missing = [name for name in operation.outputs[len(results) :] if name]
                if missing:
                    raise errors.NotImplemented(f"its output {missing[0]!r} is not supported")
                for result in results:
                    _check_size(result, "its result")
            except errors.Error as error:
                raise type(error)(f"{operation.label}: {str(error).rstrip('.')}.") from error.__cause__
            scope.update((name, value) for name, value in zip(operation.outputs, results) if name)
        return [scope[declared.name] for declared in body.outputs]

    def _apply(
        self, operation: Operation, scope: Mapping[str, Any], given: Mapping[str, Any], place: str, depth: int
    ) -> Sequence[Anything]:
        inputs = [scope[name] if name else None for name in operation.inputs]
        while inputs and inputs[-1] is None:
            inputs.pop()
        attributes = {
            name: given[value.name] if isinstance(value, Reference) else value
            for name, value in operation.attributes.items()
            if not isinstance(value, Reference) or value.name in given
        }
        opset = self.model.opsets.get(operation.domain, 1)
        function = self.model.functions.get((operation.domain, operation.op_type))
        operator = operation.operator or self.model.operator(operation.domain, operation.op_type)
        if function is None and not operation.op_type.startswith(_TAKE_CONTAINERS):
            registry.require(all(x is None or isinstance(x, Value) for x in inputs), "its inputs must be tensors")
        if operator is None:
            body = function or _standard_function(operation, attributes, inputs, opset)
            arguments = dict.fromkeys(declared.name for declared in body.inputs)
            arguments.update(zip(arguments, inputs))
            return self.run(replace(body, given=body.given | attributes), arguments, f"{place}f", depth + 1)
        for name, value in attributes.items():
            if isinstance(value, graph.Node):
                attributes[name] = Value(value)
            elif isinstance(value, Body):
                attributes[name] = self._subgraph(replace(value, given=dict(given)), scope, place + name[0], depth + 1)
        context = {"opset": opset, "outputs": len(operation.outputs)}
        attributes |= {name: value for name, value in context.items() if name in operator.signature.parameters}
        self.pauses.place, self.pauses.count = place, 0
        if "f" in place:  # the caller of a function decides which inputs its steps get
            support.check_inputs(operation, operator, inputs)
        custom = (operation.domain, operation.op_type) in self.model.operators
        try:
            with setting(sym.users_equality, guards.same if custom else None):
                results = operator.lower(*inputs, **attributes)
        except _MALFORMED as error:
            if custom or isinstance(error, errors.Error):
                raise
            raise errors.InvalidGraph(f"its inputs or attributes do not fit together ({error!r})") from error
        results = results if isinstance(results, list | tuple) else [results]
        if custom and not all(isinstance(x, Value) for x in results):
            raise errors.InvalidGraph("its function must return a tensor of the model, or a tuple of them")
        return results

    def _subgraph(self, body: Body, outer: Mapping[str, Any], place: str, depth: int) -> Subgraph:
        calls = count()

        def inline(body: Body, scope: dict[str, Anything], times: int = 1) -> list[Anything]:
            registry.require(all(v.name in scope for v in body.inputs), "its graph takes more inputs than it is given")
            before = self.pauses.place, self.pauses.count, self.times
            self.times *= times
            results = self.run(body, scope, f"{place}{next(calls)}_", depth)
            self.pauses.place, self.pauses.count, self.times = before
            return results

        return Subgraph(body, {name: outer[name] for name in sorted(body.captured)}, self.model, inline)
