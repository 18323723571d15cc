"""One step of generation as a model: the decoder, its cache updated in place, and the choice of the next token.

The tokens and the cache are buffers with room to spare. A step reads `count` tokens from place `start` on, and writes
their keys and values and the token that follows. So the host need not know one token to encode the next step.
Rows of a batch are padded on the left, and end together.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from inspect import signature
from typing import Any

from wgrt.frontend import fetch
from wgrt.frontend.containers import Subgraph
from wgrt.frontend.model import Body, Declared, Model, Operation
from wgrt.frontend.registry import Operator
from wgrt.frontend.value import Value, constant, full, iota, where
from wgrt.generate.decoder import Decoder, grouped_attentions
from wgrt.generate.sampling import Method, choose
from wgrt.ir import build, dtypes, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim

_BIAS = "\ud800bias"  # a name that no file can hold
_BIAS_INPUT = 10  # of GroupQueryAttention


def step_model(decoder: Decoder, batch: int, method: Method) -> Model:
    """Its inputs are `span` (start, count, and the new token's place), `pads`, `numbers`, `tokens` and the caches."""
    inputs = (
        Declared("span", dtypes.I64, (3,)),
        Declared("pads", dtypes.I32, (batch, 1)),
        Declared("numbers", dtypes.F32, (3 + batch,)),
        Declared("tokens", dtypes.I32, (batch, "capacity")),
        *(Declared(c.past, c.dtype, (batch, c.heads, "capacity", c.head)) for c in decoder.caches),
    )
    outputs = tuple(Declared(f"new {declared.name}", None, None) for declared in inputs[3:])
    lower = partial(_step, decoder, method)
    names = tuple(v.name for v in inputs), tuple(v.name for v in outputs)
    step = Operation("", "", "Generating", *names, {"body": decoder.model.body}, Operator(1, lower, signature(lower)))
    return replace(decoder.model, body=Body(inputs, outputs, {}, (step,), frozenset()))


def _step(
    decoder: Decoder,
    method: Method,
    span: Value,
    pads: Value,
    numbers: Value,
    tokens: Value,
    *caches: Value,
    body: Subgraph,
) -> list[Value]:
    start, count, target = fetch.dims(span)
    count = 1 if guards.same(count, 1) else count
    end, capacity = start + count, tokens.shape[1]
    if not guards.decide(sym.all_of(capacity - end, capacity - 1 - target)):
        raise guards.ShapeError("the cache is full")
    results = _decode(decoder, body, tokens, pads, start, end, caches)
    presents = {results[spec.present].node: cache.node for spec, cache in zip(decoder.caches, caches)}
    real = None if tokens.shape[0] == 1 else (iota((1, count), 1) + start >= pads).unsqueeze(1, 3)
    logits, *updates = _in_place(results[decoder.logits].node, presents, start, count, real)
    last = Value(_last_row(logits)).squeeze(1).convert(dtypes.F32)
    token = choose(last, tokens.narrow(1, 0, end), numbers, method)
    written = graph.Update(tokens.shape, tokens.dtype, (tokens.node, token.contiguous().node), 1, target)
    return list(map(Value, [written, *updates]))


def _decode(
    decoder: Decoder, body: Subgraph, tokens: Value, pads: Value, start: Dim, end: Dim, caches: tuple[Value, ...]
) -> list[Any]:
    batch, places, model = tokens.shape[0], iota((1, end), 1), body.body
    real = full((1, end), True, dtypes.BOOL) if batch == 1 else places >= pads
    given = {spec.past: cache.narrow(2, 0, start) for spec, cache in zip(decoder.caches, caches)}
    given["input_ids"] = tokens.narrow(1, start, end - start)
    given["position_ids"] = (places.narrow(1, start, end - start) - (0 if batch == 1 else pads)).maximum(0)
    given["attention_mask"] = real
    given["use_cache_branch"] = constant([start != 0])
    given["num_logits_to_keep"] = constant(1)
    if grouped := grouped_attentions(model):
        # These take only each row's length from the mask, so they learn of padding from a bias. Their rotary
        # embeddings depend on distances alone, which padding does not change.
        given["attention_mask"] = full((batch, end), 1, dtypes.I64)
        if batch != 1:
            padding = where(real, 0.0, -1e30).unsqueeze(1, 2)
            biased = {id(op): _with_bias(op, padding) for op in grouped}
            operations = (new for op in model.operations for new in biased.get(id(op), [op]))
            model = replace(model, operations=tuple(operations))
    scope: dict[str, Any] = {
        v.name: given[v.name].cast(v.dtype) for v in model.inputs if v.name in given and v.dtype is not None
    }
    return body.inline(replace(model, inputs=()), scope)


def _with_bias(attention: Operation, bias: Value) -> list[Operation]:
    """The operations that do what a GroupQueryAttention does, with `bias` added to any that it has."""

    def add(own: Value | None = None) -> Value:
        return bias if own is None else own.wide().fit(-1, bias.shape[-1]) + bias

    inputs = [*attention.inputs, *[""] * (_BIAS_INPUT + 1 - len(attention.inputs))]
    total = Operation("", "", attention.label, (inputs[_BIAS_INPUT],), (_BIAS,), {}, Operator(1, add, signature(add)))
    inputs[_BIAS_INPUT] = _BIAS
    return [total, replace(attention, inputs=tuple(inputs))]


def _in_place(logits: Node, presents: Mapping[Node, Node], start: Dim, count: Dim, real: Value | None) -> list[Node]:
    """The logits, then each cache with only the new part of its present written: the rest is its past already.

    Places that are not `real` get zeros. Padding attends to nothing, which may give NaN, and no mask hides a NaN.
    """
    updates: dict[Node, Node] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        rebuilt, cache = build.rebuild(node, args), presents.get(node)
        if cache is None:
            return rebuilt
        expected = (*cache.shape[:2], start + count, cache.shape[3])
        if len(node.shape) != 4 or not all(map(guards.same, node.shape, expected)):
            raise guards.ShapeError(f"a present has shape {guards.show(*node.shape)}, not {guards.show(*expected)}")
        part = _new_part(rebuilt, cache, start, count)
        part = part if real is None else where(real, Value(part), 0).convert(cache.dtype).node
        updates[node] = graph.Update(cache.shape, cache.dtype, (cache, part), 2, start)
        return views.view(updates[node], node.shape, graph.axes(node.shape))

    return [graph.rewrite([logits, *presents], rule)[0], *(updates[node] for node in presents)]


def _new_part(present: Node, cache: Node, start: Dim, count: Dim) -> Node:
    """The end of a present. It must not read the cache, which it is written to."""
    if isinstance(present, graph.Concat) and present.axis == 2 and present.args[-1].shape[2] == count:
        part = present.args[-1]  # so that fusion cannot choose to store the whole
    else:
        part = views.narrow(present, 2, start, count)
    return graph.replace_node(part, cache, build.full(cache.shape, 0, cache.dtype))


def _last_row(node: Node, steps: int = 8) -> Node:
    """The last position of `[batch, sequence, ...]`, cut out before the last product so that it computes no other."""
    if isinstance(node, graph.MatMul) and len(node.args[1].shape) == 2:
        return build.matmul(views.narrow(node.args[0], 1, node.shape[1] - 1, 1), node.args[1])
    if isinstance(node, graph.Map) and steps:
        return build.elementwise(node.op, [_last_row(arg, steps - 1) for arg in node.args], node.dtype)
    return views.narrow(node, 1, node.shape[1] - 1, 1)
