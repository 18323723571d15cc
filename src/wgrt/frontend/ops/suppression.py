"""NonMaxSuppression: sort each class's boxes by score, suppress them greedily, and list those that are kept."""

from __future__ import annotations

import math

from wgrt.frontend import fetch
from wgrt.frontend.ops.ordering import argsort, selected
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, concat, constant, full, stack, where
from wgrt.ir import dtypes, fold, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.suppress import Suppress


@op("NonMaxSuppression")
def non_max_suppression(
    boxes: Value,
    scores: Value,
    most_per_class: Value | None = None,
    iou_threshold: Value | None = None,
    score_threshold: Value | None = None,
    *,
    center_point_box: int = 0,
) -> Value:
    one_of("center_point_box", center_point_box, (0, 1))
    require(boxes.rank == scores.rank == 3, "the boxes and the scores must have three dimensions")
    batches, classes, length = scores.shape
    if not all(map(guards.same, boxes.shape, (batches, length, 4))):
        raise ShapeError(f"boxes of shape {show(*boxes.shape)} do not fit scores of shape {show(*scores.shape)}")
    most = 0 if most_per_class is None else fetch.scalar(fetch.dims(most_per_class), "max_output_boxes_per_class")
    limit = guards.extent(sym.minimum(most, length))
    if batches * classes * limit == 0:
        return full((0, 3), 0, dtypes.I64)
    a, b = boxes.expand(batches, length, 4).chunks(2, 2)
    corners = concat([a - b / 2, a + b / 2] if center_point_box else [a.minimum(b), a.maximum(b)], 2)
    passing = ~scores.isnan() if score_threshold is None else scores > score_threshold.reshape()
    order = argsort(where(passing, scores, -math.inf), descending=True)
    threshold = constant(0, dtypes.F32) if iou_threshold is None else iou_threshold.reshape()
    args = corners, order, passing.cast(dtypes.I32).sum(2, False), threshold, Value(fold.sizes(limit, dtypes.I32))
    kept = Value(fold.finish(Suppress((batches, classes, limit), dtypes.I32, tuple(arg.node for arg in args))))
    offsets = selected(kept >= 0)
    rows = offsets / limit
    return stack([rows / classes, rows.rem(classes), kept.reshape(kept.size).take(0, offsets)], 1).cast(dtypes.I64)
