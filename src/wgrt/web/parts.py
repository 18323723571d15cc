"""The files that hold weights, shaders and plans. Each is named by its content, so it can be cached for ever."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

from wgrt.ir import dtypes
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node

T = TypeVar("T", bound=Hashable)

FOLDER = "parts"
NAME = re.compile(r"wgrt-[0-9a-f]{32}\.(bin|json)")
SHARD_BYTES = 8 << 20


def digest(data: bytes | bytearray) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def compact(value: Any) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()


def grouped(profiles: Iterable[Sequence[Iterable[T]]]) -> list[list[T]]:
    """What each plan of each profile uses, in groups that are downloaded together.

    Items go together if in every profile the same plan is the first to use them. So a browser gets nothing that is only
    for other adapters, and nothing at the start that is only for later plans.
    """
    first_users: dict[T, dict[int, int]] = {}
    for profile, plans in enumerate(profiles):
        for plan, items in enumerate(plans):
            for item in items:
                first_users.setdefault(item, {}).setdefault(profile, plan)
    groups: dict[Hashable, list[T]] = {}
    for item, users in first_users.items():
        groups.setdefault(tuple(users.items()), []).append(item)
    return list(groups.values())


class Parts:
    def __init__(self, root: Path) -> None:
        self._root = root
        (root / FOLDER).mkdir()

    def write(self, data: bytes | bytearray, suffix: str) -> dict[str, Any]:
        name = f"{FOLDER}/wgrt-{digest(data)}{suffix}"
        (self._root / name).write_bytes(data)
        return {"file": name, "bytes": len(data)}


class Shaders:
    """`files` each hold a list of sources, and `places` gives the file and the position of each source."""

    def __init__(self, groups: Sequence[Sequence[str]], parts: Parts) -> None:
        self.files = [parts.write(compact(group), ".json") for group in groups]
        self.places = {source: (file, k) for file, group in enumerate(groups) for k, source in enumerate(group)}


class Weights:
    """Weights are numbered, and cut into pieces that fill the shards. Equal ones of a group are stored once."""

    def __init__(self, groups: Iterable[Sequence[Node]], parts: Parts, release_pages: Callable[[], None]) -> None:
        self._parts = parts
        self.sizes: list[int] = []
        self.shards: list[dict[str, Any]] = []
        self.numbers: dict[Node, int] = {}
        self._shards_of: dict[int, list[int]] = {}
        self._data = bytearray()
        self._pieces: list[tuple[int, int, int]] = []
        for group in groups:
            stored: dict[str, int] = {}
            for node in group:
                data = dtypes.pack(evaluate(node)).tobytes()
                self.numbers[node] = stored.setdefault(digest(data), len(self.sizes))
                if self.numbers[node] == len(self.sizes):
                    self._add(data + bytes(-len(data) % 4))
                release_pages()
            self._flush()

    def shards_for(self, weights: Mapping[int, Node]) -> list[int]:
        return sorted({shard for node in weights.values() for shard in self._shards_of[self.numbers[node]]})

    def _add(self, data: bytes) -> None:
        number, start = len(self.sizes), 0
        self.sizes.append(len(data))
        self._shards_of[number] = []
        while start < len(data):
            piece = data[start : start + SHARD_BYTES - len(self._data)]
            self._pieces.append((number, start, len(piece)))
            self._shards_of[number].append(len(self.shards))
            self._data += piece
            start += len(piece)
            if len(self._data) == SHARD_BYTES:
                self._flush()

    def _flush(self) -> None:
        if self._pieces:
            self.shards.append(self._parts.write(self._data, ".bin") | {"pieces": self._pieces})
            self._data, self._pieces = bytearray(), []
