"""Losses over classes, which lie along axis 1."""

from __future__ import annotations

from typing import Any

from wgrt.frontend.ops.activation import log_softmax
from wgrt.frontend.ops.indexing import gather, gather_elements
from wgrt.frontend.registry import attributes_of, one_of, op
from wgrt.frontend.value import Value, full, where
from wgrt.ir import dtypes


@op("NegativeLogLikelihoodLoss")
def likelihood_loss(
    x: Value, labels: Value, weights: Value | None = None, *, ignore_index: int | None = None, reduction: str = "mean"
) -> Value:
    one_of("reduction", reduction, ("none", "sum", "mean"))
    ignored = full((), False, dtypes.BOOL) if ignore_index is None else labels.cast(dtypes.I64).equal(ignore_index)
    labels = where(ignored, 0, labels)
    weight = where(ignored, 0, full(labels.shape, 1, x.dtype) if weights is None else gather(weights, labels))
    loss = where(ignored, 0, -gather_elements(x, labels.unsqueeze(1), axis=1).squeeze(1) * weight)
    if reduction == "none":
        return loss
    return (loss.sum(keepdims=False) / (weight.sum(keepdims=False) if reduction == "mean" else 1)).convert(x.dtype)


@op("SoftmaxCrossEntropyLoss")
@attributes_of(likelihood_loss)
def cross_entropy_loss(x: Value, labels: Value, weights: Value | None = None, **attributes: Any) -> list[Value]:
    logs = log_softmax(x, axis=1)
    return [likelihood_loss(logs, labels, weights, **attributes), logs]
