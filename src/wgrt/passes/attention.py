"""Recognise attention by what it computes: a product, anything elementwise, a softmax along rows, and a product.

Views have been sunk by now, so reshapes, transposes and the placing of the scale do not matter.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.passes.masks import last_keys, score_operands

MAX_SCORE_OPERANDS = 3  # masks and biases, each of which takes a binding
MAX_SCORE_STEPS = 24


def recognise_attention(roots: Sequence[Node], max_head: int) -> list[Node]:
    users = graph.users_of(roots)
    new: dict[Node, Node] = {}

    def rule(node: Node, args: list[Node]) -> Node:
        found = _match(node, users, max_head) if isinstance(node, graph.MatMul) else None
        if found is None or isinstance(new[found[1]], graph.Attention):
            new[node] = build.rebuild(node, args)
        else:
            scores, product, nan_to_zero = found
            scores, product = _scale_last(new[scores], new[product])
            with graph.originating(graph.origin_of([_plain(node.args[0]), node])):
                has_binding = len(score_operands(scores, product)) < MAX_SCORE_OPERANDS
                last = last_keys(scores, product) if has_binding else None
                operands = scores, product, args[1], *([last] if last else [])
                new[node] = graph.Attention(node.shape, node.dtype, operands, nan_to_zero)
        return new[node]

    return graph.rewrite(roots, rule)


def _unscaled(node: Node) -> tuple[Node, float]:
    inner = node.args[0] if isinstance(node, graph.View) and not node.bounds else node
    factor = fold.uniform_value(inner.args[1]) if _is(inner, "mul") and inner.args[0].dtype == inner.dtype else None
    if factor is None:
        return node, 1.0
    return inner.args[0] if inner is node else build.rebuild(node, [inner.args[0]]), float(factor)


def _scale_last(scores: Node, product: Node) -> tuple[Node, Node]:
    """Move constant factors from the queries and keys to their product, where they need no tensor of their own."""
    (queries, first), (keys, second) = map(_unscaled, product.args)
    plain = graph.with_args(product, [queries, keys])
    scaled = build.elementwise("mul", [plain, build.full(plain.shape, first * second, dtypes.F32)])
    return graph.replace_node(scores, product, scaled), plain


def _is(node: Node, op: str) -> bool:
    return isinstance(node, graph.Map) and node.op == op


def _plain(node: Node) -> Node:
    """Look through reshapes and changes between float types."""
    while True:
        retyped = (_is(node, "cast") or _is(node, "convert")) and dtypes.is_float(node.args[0].dtype)
        if not (retyped and dtypes.is_float(node.dtype)) and not views.is_reshape(node):
            return node
        node = node.args[0]


def _row_statistic(node: Node, op: str) -> Node | None:
    """`x`, if the node is `op` along the last axis of `x`, broadcast back."""
    reduction = _plain(node.args[0]) if views.is_broadcast(node) else None
    if isinstance(reduction, graph.Reduce) and reduction.op == op and reduction.axes == (len(node.shape) - 1,):
        return reduction.args[0]
    return None


def _softmax_input(weights: Node) -> Node | None:
    if not _is(weights, "div") or _row_statistic(weights.args[1], "add") is not weights.args[0]:
        return None
    if not _is(weights.args[0], "exp") or not _is(shifted := weights.args[0].args[0], "sub"):
        return None
    return shifted.args[0] if _row_statistic(shifted.args[1], "max") is shifted.args[0] else None


def _match(node: Node, users: Mapping[Node, list[Node | None]], max_head: int) -> tuple[Node, Node, bool] | None:
    weights, values = _plain(node.args[0]), node.args[1]
    nan_to_zero = _is(weights, "where") and _is(weights.args[0], "isnan") and fold.uniform_value(weights.args[1]) == 0
    if nan_to_zero:
        if weights.args[0].args[0] is not weights.args[2]:
            return None
        weights = _plain(weights.args[2])
    logits = _softmax_input(weights)
    if logits is None or node.constant or node.dtype == dtypes.F64:
        return None
    scores = views.without_reshape(logits)
    region = graph.walk(
        [scores], stop=lambda n: not isinstance(n, graph.Map) or n.depth < scores.depth - MAX_SCORE_STEPS
    )
    products = [n for n in region if isinstance(n, graph.MatMul) and dtypes.is_float(n.dtype) and not n.constant]
    if not products:
        return None
    product = max(products, key=lambda n: n.depth)
    keys, length = product.args[1], values.shape[-2]
    if not all(isinstance(head, int) and head <= max_head for head in (keys.shape[-2], values.shape[-1])):
        return None
    batches = sym.product(values.shape[:-2])
    if not logits.shape[-1] == keys.shape[-1] == length or sym.product(keys.shape[:-2]) != batches:
        return None
    # Everything from the first product on must be read only on the way to the second.
    inside = graph.between(product, node.args[0])
    if values in inside or any(user not in inside and user is not node for n in inside for user in users[n]):
        return None
    elementwise = all(isinstance(n, graph.Map) for n in graph.between(product, scores) - {product})
    if not elementwise or len(score_operands(scores, product)) > MAX_SCORE_OPERANDS:
        return None
    return scores, product, nan_to_zero
