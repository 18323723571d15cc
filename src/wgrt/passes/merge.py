"""Merge products of one tensor with several weights, such as the projections to queries, keys and values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node

MAX_BYTES = 128 << 20  # of the merged weight, which should fit one binding everywhere


@dataclass(frozen=True)
class _Projection:
    """`end` is `product * scale + bias`, with a constant scale and bias for each column."""

    product: Node
    end: Node
    scale: Node
    bias: Node


def merge_products(roots: Sequence[Node]) -> list[Node]:
    users = graph.users_of(roots)
    siblings: defaultdict[Node, list[_Projection]] = defaultdict(list)
    for node in users:
        if isinstance(node, graph.MatMul) and dtypes.is_float(node.dtype) and _has_plain_weight(node):
            projection = _peel(node, users)
            readers = users[projection.end]
            # One that has an epilogue of its own is better left to it, and an output would have to be copied.
            if any(isinstance(user, graph.View) for user in readers) and None not in readers:
                siblings[node.args[0]].append(projection)
    groups = {
        projection.end: group
        for group in siblings.values()
        if len(group) > 1 and sym.proves(MAX_BYTES - sum(p.product.args[1].nbytes for p in group))
        for projection in group
    }
    new: dict[Node, Node] = {}
    merged: dict[Node, Node] = {}  # by the left operand

    def rule(node: Node, args: list[Node]) -> Node:
        if node not in groups:
            new[node] = build.rebuild(node, args)
            return new[node]
        group = groups[node]
        left, ends = group[0].product.args[0], [projection.end for projection in group]
        if left not in merged:
            steps = graph.walk(ends, stop=lambda n: n.constant or isinstance(n, graph.MatMul))
            with graph.originating(graph.origin_of(step for step in steps if not step.constant)):
                merged[left] = _merge(new[left], group)
        start = sum(end.shape[-1] for end in ends[: ends.index(node)])
        new[node] = views.narrow(merged[left], len(node.shape) - 1, start, node.shape[-1])
        return new[node]

    return graph.rewrite(roots, rule)


def _has_plain_weight(product: Node) -> bool:
    weight = product.args[1]
    return fold.is_weight(weight) and len(weight.shape) == 2 and weight.shape[1] % 8 == 0 and not product.constant


def _peel(product: Node, users: Mapping[Node, list[Node | None]]) -> _Projection:
    columns, last = product.shape[-1:], len(product.shape) - 1
    end, scale, bias = product, build.full(columns, 1, dtypes.F32), build.full(columns, 0, dtypes.F32)
    while len(users[end]) == 1 and isinstance(step := users[end][0], graph.Map) and step.op in ("add", "mul", "div"):
        operand = step.args[step.args[0] is end]
        if operand is end or not views.used_axes(operand) <= {last} or (step.op == "div" and step.args[0] is not end):
            break
        vector = views.view(operand, columns, (*[0] * last, *graph.axes(columns)))
        if not vector.constant:
            break
        bias = build.elementwise(step.op, [bias, vector], dtypes.F32)
        scale = scale if step.op == "add" else build.elementwise(step.op, [scale, vector], dtypes.F32)
        end = step
    return _Projection(product, end, scale, bias)


def _merge(left: Node, group: Sequence[_Projection]) -> Node:
    merged = build.matmul(left, build.concat([p.product.args[1] for p in group], 1))
    for op, neutral, parts in ("mul", 1, [p.scale for p in group]), ("add", 0, [p.bias for p in group]):
        if not all(fold.uniform_value(part) == neutral for part in parts):
            row = fold.materialise(build.concat(parts, 0))
            merged = build.elementwise(op, [merged, views.broadcast(row, merged.shape)], merged.dtype)
    return merged
