"""The bytes of a model: its own file, read whole, and its external data, which is memory-mapped.

Large tensors are views of these bytes, and are known by their place in them.
"""

from __future__ import annotations

import hashlib
import mmap
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeAlias

import numpy as np

from wgrt import errors
from wgrt.frontend.overrides import Overrides
from wgrt.ir import dtypes, fold
from wgrt.ir.graph import Node
from wgrt.workers import Workers

PathOrBytes: TypeAlias = str | os.PathLike[str] | bytes

OWN = ""  # the location of the model's own file
HASHED_AT_ONCE = 8 << 20  # bytes, by one thread


@dataclass(frozen=True)
class Place:
    location: str
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


@dataclass(frozen=True)
class _Mapped:
    path: Path
    data: mmap.mmap | bytes
    stamp: tuple[int, int, int]


class Source:
    def __init__(self, path_or_bytes: PathOrBytes = b"", overrides: Overrides | None = None) -> None:
        self.overrides = overrides or Overrides()
        self.path: Path | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self.path = Path(os.path.abspath(path_or_bytes))
            if not self.path.is_file():
                raise errors.NoSuchFile(f"There is no model file at {self.path}.")
            self.data = np.fromfile(self.path, np.uint8)
            self.data.flags.writeable = False
        else:
            self.data = np.frombuffer(bytes(path_or_bytes), np.uint8)
        self.external: dict[str, _Mapped] = {}
        self.places: dict[Node, Place] = {}
        self._constants: dict[Place, Node] = {}
        self._digests: dict[str, str] = {}

    def constant(self, place: Place, what: str = "A tensor") -> Node:
        """The same node each time, so that plans share the weights that are made of it."""
        if place not in self._constants:
            data, end = self._bytes(place.location, what), place.offset + dtypes.nbytes(place.dtype, place.shape)
            if not 0 <= place.offset <= end <= data.size:
                raise errors.InvalidGraph(
                    f"{what} ends at byte {end} of {place.location!r}, which has {data.size}. It may be cut short."
                )
            array = dtypes.unpack(data[place.offset : end], place.dtype, place.shape)
            if array.size <= fold.SMALL:  # such a constant is shared with other models
                return fold.constant(array.copy())
            self._constants[place] = node = fold.constant(array)
            self.places[node] = place
        return self._constants[place]

    def _bytes(self, location: str, what: str) -> np.ndarray:
        if location != OWN and location in self.overrides.files:
            return self.overrides.files[location]
        if location != OWN and location not in self.external:
            self.external[location] = self._map(location, what)
        return self.data if location == OWN else np.frombuffer(self.external[location].data, np.uint8)

    def _map(self, location: str, what: str) -> _Mapped:
        if self.path is None and not self.overrides.folder:
            raise errors.InvalidArgument(
                f"{what} is stored in the file {location!r}. Open the model by its path, not as bytes."
            )
        folder = self.path.parent if self.path else Path(self.overrides.folder)
        path = Path(os.path.normpath(folder / location))
        if not path.is_relative_to(folder):
            raise errors.InvalidGraph(f"{what} names {location!r}, which is outside the model's folder.")
        if not os.path.isfile(path):
            raise errors.NoSuchFile(f"{what} is stored in {path}, which does not exist.")
        if not any(map(path.resolve().is_relative_to, self._homes(folder))):
            raise errors.InvalidGraph(
                f"{what} is stored in {path}, a link to {path.resolve()}, which is outside the model's folder."
            )
        with path.open("rb") as file:
            stamp = _stamp(os.fstat(file.fileno()))
            return _Mapped(path, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if stamp[1] else b"", stamp)

    def _homes(self, folder: Path) -> list[Path]:
        """Where a link may lead. The Hugging Face cache links each file into a folder `blobs` further up."""
        own = [folder.resolve(), *([self.path.resolve().parent] if self.path else [])]
        return [*own, *(parent / "blobs" for place in own for parent in place.parents)]

    def digest(self, location: str = OWN) -> str:
        """Of a file's whole content. Its pieces are hashed on threads, and then their hashes."""
        if location not in self._digests:
            data = self._bytes(location, "A tensor")

            def piece(start: int) -> bytes:
                found = hashlib.sha256(data[start : start + HASHED_AT_ONCE].data).digest()
                if location != OWN:
                    _release(self.external[location].data, start, HASHED_AT_ONCE)
                return found

            with Workers(os.cpu_count(), "wgrt-hash") as threads:
                pieces = b"".join(threads.map(piece, range(0, data.size, HASHED_AT_ONCE)))
            self._digests[location] = hashlib.sha256(pieces).hexdigest()
        return self._digests[location]

    def digests(self) -> dict[str, str]:
        """By location, of each file that has been used."""
        return {location: self.digest(location) for location in (OWN, *self.external)}

    def release_pages(self) -> None:
        """Let go of what has been read of the mapped files. It is read again if it is needed."""
        for file in self.external.values():
            _release(file.data, 0, len(file.data))

    def check_unchanged(self) -> None:
        """A mapped file that was rewritten in place would give other weights, or a crash if it is shorter."""
        for file in self.external.values():
            now = _stamp(file.path.stat()) if file.path.exists() else None
            if now is not None and now[0] == file.stamp[0] and now != file.stamp:
                raise errors.InvalidGraph(f"{file.path} has changed since the model was opened. Open a new session.")


def _release(data: mmap.mmap | bytes, start: int, length: int) -> None:
    if isinstance(data, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        data.madvise(mmap.MADV_DONTNEED, start, length)


def _stamp(status: os.stat_result) -> tuple[int, int, int]:
    return status.st_ino, status.st_size, status.st_mtime_ns
