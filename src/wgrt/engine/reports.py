"""The numbers that host steps report. They become sizes and guards of the later stages."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from wgrt.frontend.tensors import type_code
from wgrt.ir import dtypes


def fetched_numbers(array: np.ndarray) -> list[int]:
    """Floats are given by their bits."""
    numeric = dtypes.kind(array.dtype) in "iu"
    return (array if numeric else array.view(f"u{array.itemsize}")).reshape(-1).tolist()


def loop_numbers(results: Iterable[tuple[np.dtype, Sequence[Any]]]) -> list[Any]:
    """The ONNX type, the rank and the dimensions of each result."""
    return [number for dtype, shape in results for number in (type_code(dtype), len(shape), *shape)]
