"""Merge products of one tensor with several weights, such as the projections to queries, keys and values."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from wgrt.ir import build, graph, views
from wgrt.ir.graph import Node
from wgrt.passes.projection import Projection, origin_of, projections, weights_fit, with_row


def merge_products(roots: Sequence[Node]) -> list[Node]:
    users = graph.users_of(roots)
    siblings: defaultdict[Node, list[Projection]] = defaultdict(list)
    for projection in projections(users):
        readers, aligned = users[projection.end], projection.end.shape[-1] % 8 == 0
        # One that has an epilogue of its own is better left to it, and an output would have to be copied.
        if aligned and any(isinstance(user, graph.View) for user in readers) and None not in readers:
            siblings[projection.product.args[0]].append(projection)
    groups = {p.end: group for group in siblings.values() if len(group) > 1 and weights_fit(group) for p in group}
    new: dict[Node, Node] = {}
    merged: dict[Node, Node] = {}  # by the left operand

    def rule(node: Node, args: list[Node]) -> Node:
        if node not in groups:
            new[node] = build.rebuild(node, args)
            return new[node]
        group = groups[node]
        left, ends = group[0].product.args[0], [projection.end for projection in group]
        if left not in merged:
            with graph.originating(origin_of(group)):
                merged[left] = _merge(new[left], group)
        start = sum(end.shape[-1] for end in ends[: ends.index(node)])
        new[node] = views.narrow(merged[left], len(node.shape) - 1, start, node.shape[-1])
        return new[node]

    return graph.rewrite(roots, rule)


def _merge(left: Node, group: Sequence[Projection]) -> Node:
    merged = build.matmul(left, build.concat([p.product.args[1] for p in group], 1))
    scale, bias = build.concat([p.scale for p in group], 0), build.concat([p.bias for p in group], 0)
    return with_row("add", with_row("mul", merged, scale), bias)
