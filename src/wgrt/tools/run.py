"""Run a model once, and sum up its outputs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wgrt.tools import Report, progress
from wgrt.tools.arrays import describe, plain, tensors
from wgrt.tools.case import Case
from wgrt.tools.outputs import check_room, write

SHOWN = 6  # values of each output


def run(case: Case, names: Sequence[str] = (), target: Path | None = None) -> Report:
    session = case.open()
    names = list(dict.fromkeys(names)) or [output.name for output in session.get_outputs()]
    if target is not None:
        check_room(target, len(names))
    progress.info("Running")
    results = session.run(names, case.feeds)
    arrays = dict(pair for name, value in zip(names, results) for pair in tensors(name, value))
    if target is not None:
        write(arrays, target)
    return case.heading(session) | {"outputs": [describe(name, x) | _summary(x) for name, x in arrays.items()]}


def _summary(array: np.ndarray) -> Report:
    array = plain(array)
    summary = {"min": None, "max": None, "mean": None, "first": array.reshape(-1)[:SHOWN].tolist()}
    if array.size and array.dtype.kind != "U":
        with np.errstate(all="ignore"):
            summary |= {"min": array.min().item(), "max": array.max().item(), "mean": array.mean(dtype=float).item()}
    return summary
