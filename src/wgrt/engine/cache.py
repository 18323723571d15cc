"""The disk cache of compiled plans. Whatever goes wrong with it costs time, and never a result.

An entry is a zip file, whose checksums catch damage: one JSON document in the form of `plan.codec`, and the bytes of
the arrays that compiling made. The model's weights are not copied. An entry says where they lie in the model's files.
"""

from __future__ import annotations

import hashlib
import json
import logging
import os
import tempfile
import zipfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from wgrt import errors
from wgrt.frontend.model import Body, Declared, Interface, Model, Operation, Reference
from wgrt.frontend.source import Place, Source
from wgrt.ir import dtypes, fold, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.interning import Interned
from wgrt.ir.packed import Words
from wgrt.plan import codec

MAX_BYTES = 1 << 30
MAX_ENTRIES = 1000
MAX_ENTRY_BYTES = 128 << 20
SUFFIX = ".plan"

_RECORDS = {
    *codec.RECORDS,
    *(Interface, Declared, Place, Model, Body, Operation, Reference),
    *(graph.Input, graph.Sizes, graph.Index, graph.Map, graph.View, graph.Concat, graph.Gather),
    *(graph.Reduce, graph.MatMul, graph.PackedMatMul, Words),
}
_DAMAGED = (OSError, EOFError, RuntimeError, zipfile.BadZipFile, errors.Error, *codec.MALFORMED)
_constants = Interned()  # by content, so that the plans of several entries share them on the device
_log = logging.getLogger("wgrt.cache")


def folder(name: str) -> Path | None:
    """One of the cache's folders, or None if it is turned off."""
    setting = os.environ.get("WGRT_CACHE")
    return None if setting == "off" else Path(setting or platformdirs.user_cache_path("wgrt")) / name


def name_of(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]


@cache
def _version() -> str:
    """Of the code itself, so that no edit can leave a stale plan."""
    package = Path(__file__).parent.parent
    files = sorted(path for path in package.rglob("*") if path.suffix in (".py", ".wgsl"))
    return hashlib.sha256(b"\0".join(path.read_bytes() for path in files)).hexdigest()


class Shelf:
    """The entries of one model. `variant` is whatever else its plans depend on."""

    def __init__(self, place: Path, source: Source, variant: object) -> None:
        self._folder, self._source = place, source
        self._prefix = name_of(_version(), source.digest(), variant)

    def variant_for(self, part: Model) -> str | None:
        """For a model that was made of this one, as a loop's body is. None if it cannot be written."""
        with suppress(codec.Unwritable):
            return hashlib.sha256(b"".join(self._members(part, self._prefix).values())).hexdigest()
        return None

    def _path(self, name: str) -> Path:
        return self._folder / f"{self._prefix}-{name}{SUFFIX}"

    def names(self, start: str) -> list[str]:
        """Of the entries whose names start so, the one that was used last coming first."""
        found = _newest_first(self._folder, self._path(f"{start}*").name)
        return [path.stem.partition("-")[2] for path, _ in found]

    def get(self, name: str) -> Any:
        """None if there is no such entry, or no sound one."""
        path = self._path(name)
        try:
            with zipfile.ZipFile(path) as archive:
                value = self._read(archive, path.name)
        except _DAMAGED as error:
            _log.debug("no use for %s: %r", path, error)
            return None
        with suppress(OSError):
            os.utime(path)
        return value

    def _read(self, archive: zipfile.ZipFile, name: str) -> Any:
        if any(x.compress_type != zipfile.ZIP_STORED or x.file_size > MAX_ENTRY_BYTES for x in archive.infolist()):
            raise ValueError("it is compressed or too large")
        document = json.loads(archive.read("entry.json"))
        if document["name"] != name or any(self._source.digest(at) != was for at, was in document["files"].items()):
            raise ValueError("it is of another model")

        arrays = archive.read("arrays")

        def constant(dtype: np.dtype, stored: np.dtype, shape: tuple[int, ...], offset: int) -> graph.Node:
            node = graph.Constant(shape, dtype, (), array := np.ndarray(shape, stored, arrays, offset))
            if array.size <= fold.SMALL:
                return graph.intern(node)
            return _constants.first((dtype, stored, shape, hashlib.sha256(array.tobytes()).digest()), node)

        source = self._source
        return codec.read(
            document["table"], _RECORDS, {"array": constant, "weight": source.constant, "source": lambda: source}
        )

    def put(self, name: str, value: Any) -> None:
        path = self._path(name)
        try:
            _store(path, self._members(value, path.name))
        except (OSError, codec.Unwritable) as error:
            _log.debug("%s is not written: %r", path, error)

    def _members(self, value: Any, name: str) -> dict[str, Any]:
        arrays = bytearray()

        def other(node: Any) -> codec.Row:
            if node is self._source:
                return "source", ()
            if not isinstance(node, graph.Node) or not node.foldable or node.dtype == dtypes.STRING:
                raise codec.Unwritable(type(node).__name__)
            if node in self._source.places:
                return "weight", [self._source.places[node]]
            if not sym.proves(MAX_ENTRY_BYTES - len(arrays) - node.nbytes):
                raise codec.Unwritable("it is too large")
            array, offset = node.array if isinstance(node, graph.Constant) else evaluate(node), len(arrays)
            arrays.extend(array.tobytes() + bytes(-array.nbytes % 8))
            return "array", (node.dtype, array.dtype, array.shape, offset)

        table = codec.write(value, _RECORDS, other)
        files = self._source.digests()
        members: dict[str, Any] = {
            "entry.json": json.dumps({"name": name, "files": files, "table": table}).encode(),
            "arrays": arrays,
        }
        if sum(map(len, members.values())) > MAX_ENTRY_BYTES:
            raise codec.Unwritable("it is too large")
        return members


def _store(path: Path, members: dict[str, Any]) -> None:
    """Others see the whole file or none of it. One that a killed writer leaves is evicted in its turn."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor, partial = tempfile.mkstemp(SUFFIX, "partial", path.parent)
    try:
        with open(descriptor, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for name, data in members.items():
                archive.writestr(name, data)
        os.replace(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
    _evict(path.parent)


def _newest_first(place: Path, pattern: str) -> list[tuple[Path, os.stat_result]]:
    entries = []
    with suppress(OSError):
        for path in place.glob(pattern):
            with suppress(FileNotFoundError):
                entries.append((path, path.stat()))
    return sorted(entries, key=lambda entry: -entry[1].st_mtime_ns)


def _evict(place: Path) -> None:
    total = 0
    for count, (path, status) in enumerate(_newest_first(place, f"*{SUFFIX}"), 1):
        total += status.st_size
        if total > MAX_BYTES or count > MAX_ENTRIES:
            path.unlink(missing_ok=True)
