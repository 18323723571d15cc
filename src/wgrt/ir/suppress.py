"""Greedy suppression of overlapping boxes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wgrt.ir import graph


@dataclass(eq=False, repr=False)
class Suppress(graph.Standalone):
    """The boxes that overlap no earlier one that was kept: `[batch, class, limit]` of their numbers, then -1.

    The arguments are `(boxes, order, counts, threshold, limit)`. A box is its two least coordinates and then its two
    greatest. Each class tries the first `counts[batch, class]` boxes of `order[batch, class]`. Two boxes overlap if
    their intersection over their union exceeds the threshold.
    """

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        boxes, order, counts, threshold, limit = args
        result = np.full((*counts.shape, int(limit)), -1, self.dtype)
        for row in np.ndindex(counts.shape):
            low, high = boxes[row[0], :, :2], boxes[row[0], :, 2:]
            areas, left = (high - low).prod(-1), order[row][: counts[row]]
            for place in range(int(limit)):
                if left.size:
                    result[(*row, place)] = best = left[0]
                    left = left[1:]
                    sides = np.minimum(high[left], high[best]) - np.maximum(low[left], low[best])
                    shared = sides.clip(min=0).prod(-1)
                    left = left[~(shared / (areas[left] + areas[best] - shared) > threshold)]
        return result
