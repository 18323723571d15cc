"""Run a model once, sum up its outputs, and write them to a file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.files import replacing
from wgrt.ir import dtypes
from wgrt.tools import Report, progress
from wgrt.tools.case import Case, describe, tensors
from wgrt.tools.formats import to_json

SHOWN = 6  # values of each output


def run(case: Case, names: Sequence[str] = (), target: Path | None = None) -> Report:
    session = case.open()
    names = list(dict.fromkeys(names)) or [output.name for output in session.get_outputs()]
    if target is not None:
        _check_room(target, len(names))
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


def plain(array: np.ndarray) -> np.ndarray:
    """The same values in a type that NumPy has of itself, and can save without a pickle."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:  # from ml_dtypes
        return array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
    return array


def _check_room(target: Path, count: int) -> None:
    if target.suffix.lower() in (".npy", ".pb") and count != 1:
        raise InvalidArgument(f"{target} can hold one tensor, not {count}. Choose one with --only, or write a .npz.")


def write(arrays: Mapping[str, np.ndarray], target: Path) -> None:
    _check_room(target, len(arrays))
    with replacing(target) as path, path.open("wb") as file:
        match target.suffix.lower():
            case ".npy":
                np.save(file, plain(*arrays.values()))
            case ".pb":
                from onnx import numpy_helper

                ((name, array),) = arrays.items()
                file.write(numpy_helper.from_array(array, name).SerializeToString())
            case ".json":
                file.write(to_json({name: plain(array).tolist() for name, array in arrays.items()}).encode())
            case _:  # np.savez takes the names as keywords, so it cannot save an output named "file"
                with ZipFile(file, "w") as archive:
                    for name, array in arrays.items():
                        with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                            np.save(member, plain(array))
