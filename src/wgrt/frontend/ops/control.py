"""Control flow. A branch and a short loop are lowered in place; any other loop runs its body as a model of its own."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.containers import Anything, Subgraph
from wgrt.frontend.model import Body, Declared, Operation
from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, constant, full, stack
from wgrt.ir import dtypes, fold, guards
from wgrt.ir.guards import ShapeError
from wgrt.ir.program import Repeat

SHORT_LOOP = 16  # trips, up to which a loop of fixed length is unrolled
MAX_UNROLLED = 1024  # trips of a loop that handles sequences, which can only be unrolled


@op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Anything]:
    taken = then_branch if fetch.condition(condition) else else_branch
    try:
        return taken()
    except (errors.InvalidGraph, errors.NotImplemented):
        fetch.condition_is_certain(condition)  # a branch that is never taken need not fit the ranks
        raise


@op("Loop")
def loop(trips: Value | None = None, condition: Value | None = None, *carried: Any, body: Subgraph) -> list[Any]:
    graph = body.body
    require(len(graph.inputs) == 2 + len(carried) < 2 + len(graph.outputs), "its body does not fit its inputs")
    limit = constant(2**63 - 1, dtypes.I64) if trips is None else trips.reshape()
    going = constant(True) if condition is None else condition.reshape()
    fixed = fold.uniform_value(limit.node)
    stops_early = condition is not None and not (going.node.constant and _keeps_condition(graph))
    tensors_only = all(isinstance(value, Value) for value in (*carried, *body.captured.values()))
    if tensors_only and (fixed is None or fixed > SHORT_LOOP or stops_early):
        return _repeated(limit, going, carried, body, tests_condition=condition is not None)
    state: list[Any] = list(carried)
    history: list[list[Any]] = []
    count = fetch.ints(limit)[0]
    certain = 1 if stops_early else min(count, MAX_UNROLLED)
    while len(history) < count and (condition is None or fetch.condition(going, guess=None)):
        if len(history) == MAX_UNROLLED:
            raise errors.NotImplemented(f"a loop over sequences may take at most {MAX_UNROLLED} trips")
        results: list[Any] = body(constant(len(history), dtypes.I64), going, *state, times=certain)
        going, state = results[0], results[1 : 1 + len(state)]
        history.append(results[1 + len(state) :])
    scanned = graph.outputs[1 + len(state) :]
    if not history:
        return [*state, *(full(declared.without_trips(), 0, declared.dtype or dtypes.F32) for declared in scanned)]
    return [*state, *(stack(column, 0) for column in zip(*history))]


def _keeps_condition(body: Body) -> bool:
    """Whether the condition that the body gives is the one that it was given, or a constant."""
    name = body.outputs[0].name
    for operation in reversed(body.operations):
        if name in operation.outputs:
            if operation.op_type != "Identity":
                return operation.op_type == "Constant"
            name = operation.inputs[0]
    return name == body.inputs[1].name or name in body.initializers


def _repeated(
    limit: Value, going: Value, carried: Sequence[Value], body: Subgraph, tests_condition: bool
) -> list[Value]:
    def declare(name: str, value: Value) -> Declared:
        return Declared(name, value.dtype, tuple(dim if isinstance(dim, int) else None for dim in value.shape))

    captured: dict[str, Any] = dict(body.captured)
    # An empty tensor is constant, but its other dimensions may be sizes, which mean nothing inside the body.
    fixed = [name for name, x in captured.items() if x.node.constant and all(isinstance(dim, int) for dim in x.shape)]
    weights = {name: captured.pop(name).node for name in fixed}
    names = [*(declared.name for declared in body.body.inputs), *captured]
    args = [limit, going, *carried, *captured.values()]
    graph = replace(body.body, inputs=tuple(map(declare, names, args)), initializers=weights | body.body.initializers)
    return fetch.repeat(Repeat(replace(body.model, body=graph), len(carried), tests_condition), args)


@op("Scan", since=9)
def scan(
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    scan_input_axes: list[int] | None = None,
    scan_input_directions: list[int] | None = None,
    scan_output_axes: list[int] | None = None,
    scan_output_directions: list[int] | None = None,
) -> list[Value]:
    """A Loop whose body starts by taking one slice of each scanned input."""
    graph, kept = body.body, len(inputs) - num_scan_inputs
    require(0 <= kept < len(inputs) == len(graph.inputs), "its body or num_scan_inputs does not fit its inputs")

    def settings(values: list[int] | None, count: int) -> list[int]:
        require(not values or len(values) == count, f"{values} must have {count} values")
        return values or [0] * count

    def directed(x: Value, backwards: int) -> Value:
        return x.narrow(0, x.shape[0] - 1, x.shape[0], -1) if backwards else x

    ways = zip(
        inputs[kept:], settings(scan_input_axes, num_scan_inputs), settings(scan_input_directions, num_scan_inputs)
    )
    scanned = [directed(x.move(axis, 0), backwards) for x, axis, backwards in ways]
    if not all(guards.same(x.shape[0], scanned[0].shape[0]) for x in scanned):
        raise ShapeError("the scanned inputs differ in length")
    # A name in a file cannot hold a lone surrogate, so these cannot clash with any.
    step, going = Declared("\ud800step", None, None), Declared("\ud800going", None, None)
    whole = {f"\ud800{declared.name}": x for declared, x in zip(graph.inputs[kept:], scanned)}
    slices = (Operation("", "Gather", "its scanned input", (name, step.name), (name[1:],), {}) for name in whole)
    graph = replace(
        graph,
        inputs=(step, going, *graph.inputs[:kept]),
        outputs=(going, *graph.outputs),
        operations=(*slices, *graph.operations),
    )
    trips = Value(fold.sizes(scanned[0].shape[0]))
    results = loop(trips, None, *inputs[:kept], body=replace(body, body=graph, captured={**body.captured, **whole}))
    count = len(results) - kept
    ways = zip(results[kept:], settings(scan_output_axes, count), settings(scan_output_directions, count))
    return [*results[:kept], *(directed(y, backwards).move(0, axis) for y, axis, backwards in ways)]


@op("Scan", since=8)
def batched_scan(
    lengths: Value | None = None,
    *inputs: Value,
    body: Subgraph,
    num_scan_inputs: int,
    directions: list[int] | None = None,
) -> list[Value]:
    require(bool(inputs), "it has no inputs")
    batch, kept = guards.pin(inputs[0].shape[0]), len(inputs) - num_scan_inputs
    if batch > MAX_UNROLLED:
        raise errors.NotImplemented(f"its batch is {batch:,}, and the limit is {MAX_UNROLLED:,}")
    longest = inputs[-1].shape[1]
    rows = []
    for row, length in enumerate([longest] * batch if lengths is None else fetch.ints(lengths)):
        if not guards.decide(longest - length):
            raise ShapeError(f"a sequence length is {length}, which is more than the input has")
        own = [x.at(0, row) if k < kept else x.at(0, row).narrow(0, 0, length) for k, x in enumerate(inputs)]
        results = scan(*own, body=body, num_scan_inputs=num_scan_inputs, scan_input_directions=directions)
        rows.append([y if k < kept else y.pad(0, 0, longest - length) for k, y in enumerate(results)])
    return [stack(column, 0) for column in zip(*rows)]
