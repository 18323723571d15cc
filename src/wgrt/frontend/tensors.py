"""ONNX tensors as arrays. External data is memory-mapped, and must lie in the model's folder."""

from __future__ import annotations

import mmap
import os
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

from wgrt import errors
from wgrt.ir import dtypes


def dtype_of(code: int) -> np.dtype:
    try:
        return np.dtype(helper.tensor_dtype_to_np_dtype(code))
    except KeyError:
        raise errors.InvalidGraph(f"{code} is not an ONNX element type.") from None


def type_name(dtype: np.dtype) -> str:
    """As ONNX Runtime writes it: `tensor(float)`."""
    return f"tensor({onnx.TensorProto.DataType.Name(helper.np_dtype_to_tensor_dtype(dtype)).lower()})"


class TensorReader:
    def __init__(self, folder: Path | None) -> None:
        self._folder = folder
        self._files: dict[Path, tuple[mmap.mmap | bytes, tuple[int, int, int]]] = {}

    def read(self, tensor: onnx.TensorProto) -> np.ndarray:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        try:
            if min(shape, default=0) < 0:
                raise ValueError("a dimension is negative")
            if tensor.data_location != onnx.TensorProto.EXTERNAL:
                return numpy_helper.to_array(tensor)
            return dtypes.unpack(self._external(tensor, dtypes.nbytes(dtype, shape)), dtype, shape)
        except errors.Error:
            raise
        except (ValueError, TypeError) as error:
            raise errors.InvalidGraph(
                f"The data of tensor {tensor.name!r} does not fit its shape {list(shape)}: {error}."
            ) from None

    def _external(self, tensor: onnx.TensorProto, nbytes: int) -> np.ndarray:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location, offset = entries.get("location", ""), int(entries.get("offset", 0))
        if self._folder is None:
            raise errors.InvalidArgument(
                f"Tensor {tensor.name!r} is stored in the file {location!r}. Open the model by its path, not as bytes."
            )
        # Judged by name, not by target: the Hugging Face cache is made of symbolic links.
        path = Path(os.path.normpath(self._folder / location))
        if not path.is_relative_to(self._folder):
            raise errors.InvalidGraph(
                f"Tensor {tensor.name!r} names {location!r}, which is outside the model's folder."
            )
        if not path.is_file():
            raise errors.NoSuchFile(f"Tensor {tensor.name!r} is stored in {path}, which does not exist.")
        if path not in self._files:
            with path.open("rb") as file:
                mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if path.stat().st_size else b""
            self._files[path] = mapped, _stamp(path)
        data = np.frombuffer(self._files[path][0], np.uint8)
        if int(entries.get("length", nbytes)) != nbytes:
            raise ValueError(f"it takes {nbytes} bytes, not {entries['length']}")
        if not 0 <= offset <= data.size - nbytes:
            raise errors.InvalidGraph(
                f"{path} has {data.size} bytes, but tensor {tensor.name!r} ends at {offset + nbytes}. "
                "The file may be cut short."
            )
        return data[offset : offset + nbytes]

    def release_pages(self) -> None:
        """Let go of what has been read of the mapped files. It is read again if it is needed."""
        for mapped, _ in self._files.values():
            if isinstance(mapped, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
                mapped.madvise(mmap.MADV_DONTNEED)

    def check_unchanged(self) -> None:
        """A mapped file that was rewritten in place would give other weights, or a crash if it is shorter."""
        for path, (_, (inode, *content)) in self._files.items():
            now = _stamp(path) if path.exists() else None
            if now is not None and now[0] == inode and list(now[1:]) != content:
                raise errors.InvalidGraph(f"{path} has changed since the model was opened. Open a new session.")


def _stamp(path: Path) -> tuple[int, int, int]:
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns
