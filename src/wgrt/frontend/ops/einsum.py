"""Einsum, as views, sums and one matrix product for each further operand."""

from __future__ import annotations

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from wgrt.frontend.registry import op, require
from wgrt.frontend.value import Value, broadcast_shapes, matmul
from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim

Label = str | int  # a letter, or an axis of the ellipsis counted from its end

_TERM = r"[a-zA-Z]*(?:\.\.\.)?[a-zA-Z]*"


class _Term(NamedTuple):
    value: Value
    labels: list[Label]  # one for each axis, with none twice

    def grouped(self, *groups: Sequence[Label]) -> Value:
        """With one axis for each group of labels."""
        sizes = dict(zip(self.labels, self.value.shape))
        ordered = self.value.transpose(*(self.labels.index(label) for group in groups for label in group))
        return ordered.reshape(*(sym.product(sizes[label] for label in group) for group in groups))

    def summed(self, kept: Collection[Label]) -> _Term:
        axes = [k for k, label in enumerate(self.labels) if label not in kept]
        total = self.value.sum(axes, keepdims=False).convert(self.value.dtype) if axes else self.value
        return _Term(total, [label for label in self.labels if label in kept])


def _labels(term: str, rank: int) -> list[Label]:
    head, dots, tail = term.partition("...")
    labels: list[Label] = [*head, *range(len(head + tail) - rank if dots else 0, 0), *tail]
    require(len(labels) == rank, f"the term {term!r} does not fit rank {rank}")
    return labels


def _diagonal(x: Value, labels: list[Label], sizes: dict[Label, Dim]) -> _Term:
    """A label that repeats becomes one axis. An axis of 1 is dropped, which is how it broadcasts."""
    x = x.expand(*(1 if dim == 1 else sizes[label] for label, dim in zip(labels, x.shape)))
    kept = list(dict.fromkeys(label for label, dim in zip(labels, x.shape) if dim != 1))
    shape = tuple(sizes[label] for label in kept)
    if len(kept) == sum(dim != 1 for dim in x.shape):
        return _Term(x.reshape(*shape), kept)
    own = dict(zip(kept, graph.axes(shape)))
    return _Term(x.view(shape, [own.get(label, 0) for label in labels]), kept)


def _contract(a: _Term, b: _Term, needed: set[Label], sizes: dict[Label, Dim]) -> _Term:
    a, b = a.summed({*needed, *b.labels}), b.summed({*needed, *a.labels})
    batch = [label for label in a.labels if label in b.labels and label in needed]
    inner = [label for label in a.labels if label not in needed]
    rows = [label for label in a.labels if label not in b.labels]
    columns = [label for label in b.labels if label not in a.labels]
    each = [[label] for label in batch]
    product = matmul(a.grouped(*each, rows, inner), b.grouped(*each, inner, columns))
    labels = batch + rows + columns
    return _Term(product.reshape(*(sizes[label] for label in labels)), labels)


@op("Einsum")
def einsum(*operands: Value, equation: str) -> Value:
    equation = equation.replace(" ", "")
    require(bool(re.fullmatch(rf"{_TERM}(,{_TERM})*(->{_TERM})?", equation)), f"{equation!r} is not an equation")
    left, arrow, right = equation.partition("->")
    require(left.count(",") + 1 == len(operands), f"{equation!r} does not have {len(operands)} operands")
    inputs = [_labels(term, x.rank) for term, x in zip(left.split(","), operands)]
    sizes: dict[Label, Dim] = {}
    for labels, x in zip(inputs, operands):
        for label, dim in zip(labels, x.shape):
            (sizes[label],) = broadcast_shapes((sizes.get(label, 1),), (dim,))
    if not arrow:
        right = "..." + "".join(sorted(letter for letter in left if letter.isalpha() and left.count(letter) == 1))
    spread = sum(isinstance(label, int) for label in sizes) * ("..." in right)
    output = _labels(right, len(right.replace("...", "")) + spread)
    require(len(sizes.keys() & set(output)) == len(output), f"the result of {equation!r} has a new or repeated letter")
    result, *rest = (_diagonal(x, labels, sizes) for x, labels in zip(operands, inputs))
    for k, term in enumerate(rest, 1):
        result = _contract(result, term, set(output).union(*(later.labels for later in rest[k:])), sizes)
    result = result.summed(output)
    return result.grouped(*([label] * (label in result.labels) for label in output))
