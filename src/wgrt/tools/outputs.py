"""Write a model's outputs to a .npy, .npz, .pb or JSON file."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.files import replacing
from wgrt.tools.arrays import plain
from wgrt.tools.strict_json import to_json


def check_room(target: Path, count: int) -> None:
    if target.suffix.lower() in (".npy", ".pb") and count != 1:
        raise InvalidArgument(f"{target} can hold one tensor, not {count}. Choose one with --only, or write a .npz.")


def write(arrays: Mapping[str, np.ndarray], target: Path) -> None:
    check_room(target, len(arrays))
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
