"""Find the last key that each query of an attention sees, so that its kernel can stop there.

A causal mask then halves the work, however the model builds it. Layers share their mask, and so they share this too.
"""

from __future__ import annotations

from functools import reduce

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node

HIDDEN = -1e30  # a score of at most this has no weight, unless all of its row are as low


def score_operands(scores: Node, product: Node) -> set[Node]:
    """The tensors that join the product on its way to the scores."""
    chain = graph.between(product, scores)
    return {arg for step in chain - {product} for arg in step.args if fold.uniform_value(arg) is None} - chain


def last_keys(scores: Node, product: Node) -> Node | None:
    """One for each row, or -1 if all its keys are hidden.

    None if the mask is the same for every query, or is as large as the scores, so that reading it would not repay.
    """
    masks = _masks(scores, product)
    used = set().union(*(views.used_axes(mask) for mask, _ in masks))
    shape, key = tuple(dim if k in used else 1 for k, dim in enumerate(scores.shape)), len(scores.shape) - 1
    if not {key - 1, key} <= used or sym.estimate(sym.product(shape)) == sym.estimate(scores.size):
        return None
    own = graph.axes(shape)
    each = [_seen(views.view(mask, shape, own), hidden_by) for mask, hidden_by in masks]
    seen = reduce(lambda a, b: build.elementwise("and", [a, b]), each)
    keys = build.elementwise("where", [seen, build.index(shape, own[key]), build.full(shape, -1, dtypes.I32)])
    return views.broadcast(build.reduce("max", keys, [key]), (*scores.shape[:-1], 1))


def _masks(scores: Node, product: Node) -> list[tuple[Node, bool | None]]:
    """The last steps of the chain, each as its mask and the truth value that hides a key, or None if it is added."""
    masks: list[tuple[Node, bool | None]] = []
    node, chain = scores, graph.between(product, scores)
    while isinstance(node, graph.Map) and len(steps := [x for x in node.args if x in chain]) == 1:
        others = [x for x in node.args if x not in chain]
        if node.op == "where" and others[0] is node.args[0] and _hides(others[1]):
            masks.append((others[0], others[1] is node.args[1]))
        elif node.op == "add":
            masks.append((others[0], None))
        elif node.op != "convert" and not (node.op == "max" and _hides(others[0])):
            break
        (node,) = steps
    return [] if score_operands(node, product) else masks  # an earlier tensor could hide the keys that these leave


def _hides(fill: Node) -> bool:
    value = fold.uniform_value(fill)
    return value is not None and float(value) <= HIDDEN


def _seen(mask: Node, hidden_by: bool | None) -> Node:
    if hidden_by is None:
        mask = build.elementwise("less_equal", [mask, build.full(mask.shape, HIDDEN, dtypes.F32)])
    return mask if hidden_by is False else build.elementwise("not", [mask])
