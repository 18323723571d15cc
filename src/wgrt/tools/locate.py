"""Find a model: a file, a folder that holds one, or a file of a Hugging Face repository."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgrt.errors import Error, InvalidArgument, NoSuchFile
from wgrt.frontend.folders import find_model

USUAL_FILES = ("onnx/model.onnx", "model.onnx")


@dataclass(frozen=True)
class ModelName:
    model: str
    file: str | None = None
    revision: str | None = None

    def fetch(self) -> tuple[Path, ModelName]:
        """The ONNX file on this machine, and a name that means the very same file to another process."""
        path = Path(self.model).expanduser()
        if self._is_repository():
            return _download(self)
        if self.revision is not None:
            raise InvalidArgument(f"--revision is for a Hugging Face repository, and {path} is a path.")
        path = find_model(path / (self.file or ""))
        return path, ModelName(str(path.absolute()))

    def _is_repository(self) -> bool:
        """A mistyped path is not sent to the hub."""
        path = Path(self.model)
        named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", self.model) and path.suffix.lower() != ".onnx"
        asked = self.file is not None or self.revision is not None
        return bool(named) and not path.exists() and (asked or not path.parent.exists())


def _download(name: ModelName) -> tuple[Path, ModelName]:
    try:
        import huggingface_hub as hub
    except ImportError:
        raise NoSuchFile(
            f"There is no file or folder {name.model}. To download from Hugging Face, install wgrt's `hub` extra."
        ) from None
    wanted = name.file or "a model"
    try:
        file = posixpath.normpath(name.file or _only_model(hub, name))
        path = Path(hub.hf_hub_download(name.model, file, revision=name.revision))
        commit = path.parents[file.count("/")].name
        for location in sorted(_external_files(path)):
            wanted = posixpath.normpath(posixpath.join(posixpath.dirname(file), location))
            hub.hf_hub_download(name.model, wanted, revision=commit)
    except Error:
        raise
    except Exception as error:  # those of the hub and of its HTTP client have no common base
        reason = " ".join(str(error).strip().splitlines()[:3])
        raise NoSuchFile(f"{name.model} is not a path, and Hugging Face did not give {wanted}: {reason}") from error
    return path, ModelName(name.model, file, commit)


def _only_model(hub: Any, name: ModelName) -> str:
    """The usual names are tried first, since the cache answers for them without a network."""
    from huggingface_hub.errors import EntryNotFoundError

    for file in USUAL_FILES:
        with suppress(EntryNotFoundError):
            hub.hf_hub_download(name.model, file, revision=name.revision)
            return file
    found = [file for file in hub.list_repo_files(name.model, revision=name.revision) if file.endswith(".onnx")]
    if not found:
        raise NoSuchFile(f"The repository {name.model} has no .onnx file.")
    if len(found) > 1:
        raise InvalidArgument(f"{name.model} has {len(found)} models. Name one with --file: {', '.join(found[:20])}.")
    return found[0]


def _external_files(path: Path) -> set[str]:
    """What is wrong with a model, or with a location outside its folder, is for the loader to say."""
    import onnx
    from google.protobuf.message import DecodeError  # type: ignore[import-untyped]

    def locations(message: Any) -> Iterator[str]:
        if isinstance(message, onnx.TensorProto):
            yield from (entry.value for entry in message.external_data if entry.key == "location")
            return
        for field, value in message.ListFields():
            if field.message_type is not None:
                for item in [value] if hasattr(value, "ListFields") else value:
                    yield from locations(item)

    with suppress(DecodeError):
        found = set(locations(onnx.ModelProto.FromString(path.read_bytes())))
        return {location for location in found if not posixpath.normpath(location).startswith(("/", "../"))}
    return set()
