"""A product with a weight, and the constant scale and bias that follow it. Passes join such projections."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node

MAX_BYTES = 128 << 20  # of a joined weight, which should fit one binding everywhere


@dataclass(frozen=True)
class Projection:
    """`end` is `product * scale + bias`, with a constant scale and bias for each column."""

    product: Node
    end: Node
    scale: Node
    bias: Node


def projections(users: Mapping[Node, list[Node | None]]) -> list[Projection]:
    products = (node for node in users if isinstance(node, graph.MatMul) and dtypes.is_float(node.dtype))
    return [_peel(product, users) for product in products if _has_plain_weight(product)]


def weights_fit(group: Sequence[Projection]) -> bool:
    return sym.proves(MAX_BYTES - sum(projection.product.args[1].nbytes for projection in group))


def origin_of(group: Sequence[Projection]) -> str:
    steps = graph.walk([p.end for p in group], stop=lambda node: node.constant or isinstance(node, graph.MatMul))
    return graph.origin_of(step for step in steps if not step.constant)


def is_neutral(op: str, row: Node) -> bool:
    return bool((evaluate(row) == build.identity(op, row.dtype)).all())


def with_row(op: str, x: Node, row: Node) -> Node:
    """`x` times or plus a constant for each column."""
    if is_neutral(op, row):
        return x
    return build.elementwise(op, [x, views.broadcast(fold.materialise(row), x.shape)], x.dtype)


def _has_plain_weight(product: Node) -> bool:
    weight = product.args[1]
    return fold.is_weight(weight) and len(weight.shape) == 2 and not product.constant


def _peel(product: Node, users: Mapping[Node, list[Node | None]]) -> Projection:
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
    return Projection(product, end, scale, bias)
