"""Lower a model to a program, one operator at a time. Functions and the branch that an If takes are inlined."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from contextlib import nullcontext
from typing import Any

from wgrt import errors
from wgrt.frontend import fetch, functions, registry
from wgrt.frontend import ops as _  # noqa: F401 (fills the registry)
from wgrt.frontend.model import Body, Declared, Model, Operation, Reference
from wgrt.frontend.value import Value
from wgrt.ir import fold, graph, guards
from wgrt.ir.program import Program, Unknown

MAX_NESTING = 64  # of subgraphs and functions

Scope = MutableMapping[str, Value | None]
Subgraph = Callable[..., list[Value]]  # how an operator receives a graph attribute


def lower(model: Model, shapes: Mapping[str, tuple[int, ...]] | None, assumptions: guards.Assumptions) -> Program:
    """`shapes` are those of a run's inputs, or None at load. Raises NeedsHints if no progress can be made."""
    body = model.body
    fed = [v for v in body.inputs if (v.name not in body.initializers if shapes is None else v.name in shapes)]
    inputs = _inputs(fed, shapes, assumptions)
    scope: Scope = {node.name: Value(fold.finish(node) if node.size == 0 else node) for node in inputs}
    fetches = fetch.Fetches(assumptions)
    try:
        with fetch.recording(fetches):
            results = _Lowering(model, fetches).run(body, scope, {}, "n", 0)
        outputs = {declared.name: value.node for declared, value in zip(body.outputs, results)}
    except (guards.NeedsHints, guards.ShapeError) as error:
        if isinstance(error, guards.ShapeError) and not assumptions.guessed:
            raise
        if shapes is None:
            raise guards.NeedsHints from None
        outputs = None
    return Program(inputs, tuple(fetches.made.values()), outputs)


def size_name(position: int, axis: int) -> str:
    return f"in{position}_{axis}"


def _inputs(
    fed: Sequence[Declared], shapes: Mapping[str, tuple[int, ...]] | None, assumptions: guards.Assumptions
) -> dict[graph.Input, tuple[Unknown, ...]]:
    inputs = {}
    named: dict[tuple[str, int | None], Unknown] = {}
    for position, declared in enumerate(fed):
        if declared.shape is None and shapes is None:
            raise guards.NeedsHints
        assert declared.dtype is not None
        actual = None if shapes is None else shapes[declared.name]
        unknowns = []
        for axis, dim in enumerate([None] * len(actual or ()) if declared.shape is None else declared.shape):
            name = size_name(position, axis)
            if actual is not None:
                assumptions.hints[name] = actual[axis]
            expected = dim if isinstance(dim, int) else fetch.unknown(name, assumptions).expected
            if isinstance(dim, str):  # dimensions of one name share a size, in the runs in which they are equal
                expected = named.setdefault((dim, actual and actual[axis]), Unknown(name, expected)).expected  # type: ignore[arg-type]
            unknowns.append(Unknown(name, expected))
        with graph.originating(f"input {declared.name!r}"):
            node = graph.Input(tuple(u.expected for u in unknowns), declared.dtype, (), declared.name)
        inputs[node] = tuple(unknowns)
    return inputs


class _Lowering:
    def __init__(self, model: Model, fetches: fetch.Fetches) -> None:
        self.model, self.fetches = model, fetches

    def run(self, body: Body, scope: Scope, given: Mapping[str, Any], place: str, depth: int) -> list[Value]:
        """`given` are the attributes of the function call that the body belongs to."""
        if depth > MAX_NESTING:
            raise errors.InvalidGraph(f"graphs and functions are nested more than {MAX_NESTING} deep")
        own = scope.maps[0] if isinstance(scope, ChainMap) else scope
        own.update({name: Value(node) for name, node in body.initializers.items() if name not in own})
        for number, operation in enumerate(body.operations):
            inputs = [scope[name] if name else None for name in operation.inputs]
            try:
                # The steps of a function keep the name of the node that calls it.
                with nullcontext() if "f" in place else graph.originating(operation.label):
                    results = self._apply(operation, inputs, scope, given, f"{place}{number}", depth)
                missing = [name for name in operation.outputs[len(results) :] if name]
                if missing:
                    raise errors.NotImplemented(f"its output {missing[0]!r} is not supported")
            except errors.Error as error:
                raise type(error)(f"{operation.label}: {str(error).rstrip('.')}.") from None
            scope.update((name, value) for name, value in zip(operation.outputs, results) if name)
        return [scope[declared.name] for declared in body.outputs]  # type: ignore[misc]

    def _apply(
        self,
        operation: Operation,
        inputs: list[Value | None],
        scope: Scope,
        given: Mapping[str, Any],
        place: str,
        depth: int,
    ) -> Sequence[Value]:
        attributes = {
            name: given[value.name] if isinstance(value, Reference) else value
            for name, value in operation.attributes.items()
            if not isinstance(value, Reference) or value.name in given
        }
        while inputs and inputs[-1] is None:
            inputs.pop()
        opset = self.model.opsets.get(operation.domain, 1)
        local = self.model.functions.get((operation.domain, operation.op_type))
        operator = registry.find(operation.domain, operation.op_type, opset)
        if operator is None:
            body = local or functions.standard(operation, attributes, inputs, opset)
            arguments: Scope = dict.fromkeys(declared.name for declared in body.inputs)
            arguments.update(zip(arguments, inputs))
            return self.run(body, arguments, body.defaults | attributes, f"{place}f", depth + 1)
        for name, value in attributes.items():
            if isinstance(value, graph.Node):
                attributes[name] = Value(value)
            elif isinstance(value, Body):
                attributes[name] = self._subgraph(value, scope, given, f"{place}{name[0]}", depth + 1)
        context = {"opset": opset, "outputs": len(operation.outputs)}
        attributes |= {name: value for name, value in context.items() if name in operator.signature.parameters}
        self.fetches.place, self.fetches.count = place, 0
        results = operator.lower(*inputs, **attributes)
        return [results] if isinstance(results, Value) else results

    def _subgraph(self, body: Body, outer: Scope, given: Mapping[str, Any], place: str, depth: int) -> Subgraph:
        calls = 0

        def call(*arguments: Value) -> list[Value]:
            nonlocal calls
            calls += 1
            registry.require(len(arguments) == len(body.inputs), f"its graph takes {len(body.inputs)} inputs")
            own: Scope = {declared.name: value for declared, value in zip(body.inputs, arguments)}
            before = self.fetches.place, self.fetches.count
            results = self.run(body, ChainMap(own, outer), given, f"{place}{calls}_", depth)
            self.fetches.place, self.fetches.count = before
            return results

        return call
