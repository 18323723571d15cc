"""The files that come with a language model, and what they say about it."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wgrt.errors import InvalidArgument
from wgrt.frontend.folders import find_model

_GENAI = "genai_config.json"  # which onnxruntime-genai's builder writes, with all that is read here under "model"


def locate(source: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The ONNX file, and the folder that holds its settings and its tokenizer.

    A repository keeps its models in `onnx/`, and their settings either with them or one level up.
    """
    path = Path(source).expanduser()
    file, folder = find_model(path), path if path.is_dir() else path.parent
    own = any((folder / name).is_file() for name in ("config.json", _GENAI, "tokenizer.json"))
    return file, folder.absolute().parent if folder.absolute().name == "onnx" and not own else folder


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """One of the JSON files; nothing if it is not there."""
    path = folder / name
    try:
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InvalidArgument(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise InvalidArgument(f"{path} must hold a JSON object.")
    if name == _GENAI and not isinstance(settings := settings.get("model", {}), dict):
        raise InvalidArgument(f'"model" in {path} must be a JSON object.')
    return settings


def stated_lengths(folder: Path) -> list[int]:
    """Of the context. Models that have no limit state -1."""
    lengths = [*_numbers(folder, "config.json", "max_position_embeddings", "n_positions")]
    return [length for length in (*lengths, *_numbers(folder, _GENAI, "context_length")) if length > 0]


def stated_stop_ids(folder: Path) -> set[int]:
    files = "generation_config.json", "config.json", _GENAI
    return {token for name in files for token in _numbers(folder, name, "eos_token_id")}


def _numbers(folder: Path, name: str, *keys: str) -> Iterator[int]:
    """Each key may hold a whole number, a list of them, or nothing."""
    settings = read_settings(folder, name)
    for key in keys:
        value = settings.get(key)
        for number in value if isinstance(value, list) else [value]:
            if isinstance(number, int) or (isinstance(number, float) and number.is_integer()):
                yield int(number)
            elif number is not None:
                raise InvalidArgument(f'"{key}" in {folder / name} is {json.dumps(value)}, not a whole number.')
