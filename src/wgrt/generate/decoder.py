"""Recognise a language model's inputs, its cache and its limits."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.frontend import support
from wgrt.frontend.loader import load
from wgrt.frontend.lower import lower
from wgrt.frontend.model import Body, Declared, Model, Operation
from wgrt.generate.settings import locate, stated_lengths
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
    def takes_padding(self) -> bool:
        """Whether rows can be padded on the left. GroupQueryAttention is told of that only in the outermost graph."""
        body = self.model.body
        inner = [*self.model.functions.values(), *(graph for op in body.operations for graph in op.bodies())]
        if any(op.op_type == "GroupQueryAttention" for op in support.operations(inner)):
            return False
        inputs = {declared.name for declared in body.inputs}
        return {"position_ids", "attention_mask"} <= inputs or bool(grouped_attentions(body))


def grouped_attentions(body: Body) -> list[Operation]:
    return [operation for operation in body.operations if operation.op_type == "GroupQueryAttention"]


def open_decoder(source: str | os.PathLike[str]) -> Decoder:
    file, folder = locate(source)
    model = load(file)
    support.check(model)
    outputs = [declared.name for declared in model.body.outputs]
    logits = outputs.index("logits") if "logits" in outputs else 0
    return Decoder(model, _caches(model, file), logits, _context_length(model, folder))


def _caches(model: Model, file: Path) -> tuple[Cache, ...]:
    """It refuses a model that has inputs which a step could not feed."""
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
    return tuple(
        Cache(past.name, number, np.dtype(past.dtype), shape[1], shape[3])
        for past, number, shape in zip(pasts, presents, shapes)
    )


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
    """The least of what the files state and of the lengths of the rotary tables."""
    tables = (model.body.initializers.get(name) for op in grouped_attentions(model.body) for name in op.inputs[7:8])
    rows = [guards.pin(table.shape[0]) for table in tables if table is not None]
    return min([*stated_lengths(folder), *rows], default=None)
