"""Find a language model's file, and recognise its inputs, its cache and its limits."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument, NoSuchFile
from wgrt.frontend import support
from wgrt.frontend.loader import load
from wgrt.frontend.lower import lower
from wgrt.frontend.model import Body, Declared, Model, Operation
from wgrt.ir import guards
from wgrt.ir.graph import Node

PLAIN_INPUTS = ("input_ids", "attention_mask", "position_ids", "use_cache_branch", "num_logits_to_keep")


@dataclass(frozen=True)
class Cache:
    """One tensor of keys or values, `[batch, heads, sequence, head]`."""

    past: str
    present: int  # its place among the model's outputs
    dtype: np.dtype
    heads: int
    head: int


@dataclass(frozen=True)
class Decoder:
    model: Model
    caches: tuple[Cache, ...]
    logits: int  # their place among the model's outputs
    context_length: int | None

    @property
    def has_positions(self) -> bool:
        return any(declared.name == "position_ids" for declared in self.model.body.inputs)

    @property
    def takes_padding(self) -> bool:
        """Whether rows can be padded on the left. GroupQueryAttention is told of that only in the outermost graph."""
        body = self.model.body
        inner = [*self.model.functions.values(), *(graph for op in body.operations for graph in op.bodies())]
        if any(op.op_type == "GroupQueryAttention" for op in support.operations(inner)):
            return False
        return self.has_positions or bool(grouped_attentions(body))


def grouped_attentions(body: Body) -> list[Operation]:
    return [operation for operation in body.operations if operation.op_type == "GroupQueryAttention"]


def read_settings(folder: Path, name: str) -> dict[str, Any]:
    """One of the JSON files that come with a model; nothing if it is not there."""
    path = folder / name
    try:
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InvalidArgument(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise InvalidArgument(f"{path} must hold a JSON object.")
    return settings


def genai_settings(folder: Path) -> dict[str, Any]:
    """What onnxruntime-genai's builder wrote about the model."""
    settings = read_settings(folder, "genai_config.json").get("model", {})
    if not isinstance(settings, dict):
        raise InvalidArgument(f'"model" in {folder / "genai_config.json"} must be a JSON object.')
    return settings


def _settings_folder(folder: Path) -> Path:
    """A repository keeps its models in `onnx/`, and their settings either with them or one level up."""
    own = any((folder / name).is_file() for name in ("config.json", "genai_config.json", "tokenizer.json"))
    return folder.absolute().parent if folder.absolute().name == "onnx" and not own else folder


def locate(source: str | os.PathLike[str]) -> tuple[Path, Path]:
    """The ONNX file, and the folder that holds its settings and its tokenizer."""
    path = Path(source)
    if not path.exists():
        raise NoSuchFile(f"There is no file or folder {path}.")
    if not path.is_dir():
        return path, _settings_folder(path.parent)
    found = sorted([*path.glob("*.onnx"), *path.glob("onnx/*.onnx")])
    usual = [file for file in found if file.name in ("model.onnx", "decoder_model_merged.onnx")]
    if not found:
        raise NoSuchFile(f"There is no .onnx file in {path}.")
    if not usual and len(found) > 1:
        raise InvalidArgument(f"{path} holds several models. Name one of: {', '.join(map(str, found))}.")
    return (usual or found)[0], _settings_folder(path)


def open_decoder(source: str | os.PathLike[str]) -> Decoder:
    file, folder = locate(source)
    model = load(file)
    support.check(model)
    inputs = [declared for declared in model.body.inputs if declared.name not in model.body.initializers]
    outputs = [declared.name for declared in model.body.outputs]
    pasts = [declared for declared in inputs if declared.name.startswith("past")]
    presents = [number for number, name in enumerate(outputs) if name.startswith("present")]
    if not pasts or len(pasts) != len(presents) or any(len(past.shape or ()) != 4 for past in pasts):
        raise InvalidArgument(
            f"{file} has no cache that wgrt recognises. It needs inputs named past... of shape "
            "[batch, heads, sequence, head], each with an output named present.... Export it with its cache."
        )
    unknown = [declared.name for declared in inputs if declared not in pasts and declared.name not in PLAIN_INPUTS]
    if unknown or not any(declared.name == "input_ids" for declared in inputs):
        raise InvalidArgument(
            f"{file} has the inputs {', '.join(unknown) or 'of its cache'}, but besides its cache a decoder must have "
            f"input_ids, and may have only {', '.join(PLAIN_INPUTS[1:])}."
        )
    # Names pair them where they can: some exports list all the keys before the values.
    by_name = {outputs[number].removeprefix("present"): number for number in presents}
    suffixes = [past.name.removeprefix("past_key_values").removeprefix("past") for past in pasts]
    presents = [by_name[suffix] for suffix in suffixes] if by_name.keys() == set(suffixes) else presents
    shapes: list[Any] = [past.shape for past in pasts]
    if not all(isinstance(shape[1], int) and isinstance(shape[3], int) for shape in shapes):
        results = _first_step(model, inputs)
        shapes = [results[number].shape for number in presents]
    caches = tuple(
        Cache(past.name, number, np.dtype(past.dtype), shape[1], shape[3])
        for past, number, shape in zip(pasts, presents, shapes)
    )
    return Decoder(model, caches, outputs.index("logits") if "logits" in outputs else 0, _context_length(model, folder))


def _first_step(model: Model, inputs: list[Declared]) -> list[Node]:
    """The outputs for an empty cache, whose shapes say what the inputs' declarations do not."""
    shapes = {v.name: tuple(dim if isinstance(dim, int) else 1 for dim in v.shape or ()) for v in inputs}
    shapes |= {name: (*shape[:2], 0, shape[3]) for name, shape in shapes.items() if name.startswith("past")}
    assumptions = guards.Assumptions()
    with guards.assuming(assumptions):
        results: Any = lower(model, shapes, assumptions).outputs
    if results is None:
        raise InvalidArgument("The model does not say how many heads its cache has, or how wide they are.")
    return results


def _context_length(model: Model, folder: Path) -> int | None:
    config = read_settings(folder, "config.json")
    stated = [config.get("max_position_embeddings"), config.get("n_positions")]
    stated.append(genai_settings(folder).get("context_length"))
    tables = (model.body.initializers.get(name) for op in grouped_attentions(model.body) for name in op.inputs[7:8])
    stated += [table.shape[0] for table in tables if table is not None]
    return min((int(length) for length in stated if isinstance(length, int | float)), default=None)
