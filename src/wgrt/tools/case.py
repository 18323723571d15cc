"""A model with inputs: what every report is about."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from wgrt.engine.supply import open_model
from wgrt.errors import InvalidArgument
from wgrt.session.feeds import Signature
from wgrt.session.inference import InferenceSession
from wgrt.tools import Report, progress
from wgrt.tools.arrays import describe, tensors
from wgrt.tools.draw import draw
from wgrt.tools.inputs import Feeds, read_inputs


@dataclass(frozen=True)
class Case:
    path: Path
    feeds: Feeds
    drawn: frozenset[str]

    def open(self) -> InferenceSession:
        progress.info("Compiling %s", self.path.name)
        return InferenceSession(self.path)

    def heading(self, session: InferenceSession) -> Report:
        """How each report begins."""
        context = session._context
        return {
            "model": str(self.path),
            "adapter": context.device.adapter.info["device"],
            "driver": context.driver.name,
            "inputs": [
                describe(part, array) | {"drawn": name in self.drawn}
                for name, value in self.feeds.items()
                for part, array in tensors(name, value)
            ],
        }


def prepare(
    path: Path,
    inputs: Sequence[str] = (),
    dims: Sequence[str] = (),
    shapes: Sequence[str] = (),
    draw_missing: bool = False,
    seed: int = 0,
) -> Case:
    """From the command's arguments. With no `inputs`, all are drawn."""
    sizes = {name: _numbers(text, "--dim", "batch=4", most=1)[0] for name, text in assignments(dims, "--dim").items()}
    whole = {name: _numbers(text, "--shape", "x=1,3,224,224") for name, text in assignments(shapes, "--shape").items()}
    progress.info("Reading %s", path.name)
    supply = open_model(path)
    signature = Signature(supply.interface)
    given = read_inputs(inputs, signature)
    for name in whole:
        signature.check_input_name(name)
        if name in given:
            raise InvalidArgument(f"Input {name!r} is given, so --shape cannot set its shape.")
    missing = [name for name in signature.required if name not in given and not signature.inputs[name].optional]
    if inputs and missing and not draw_missing:
        more = f" and {len(missing) - 5} more" * (len(missing) > 5)
        raise InvalidArgument(f"The model also needs {', '.join(map(repr, missing[:5]))}{more}. Give them, or --draw.")
    drawn = draw(supply, given, sizes, whole, seed)
    feeds = given | drawn
    ordered = {name: feeds[name] for name in signature.inputs if name in feeds}
    return Case(path, ordered, frozenset(drawn))


def assignments(arguments: Iterable[str], flag: str) -> dict[str, str]:
    """From arguments of the form NAME=VALUE."""
    found: dict[str, str] = {}
    for argument in arguments:
        name, _, value = (part.strip() for part in argument.rpartition("="))
        if not name:
            raise InvalidArgument(f"{flag} takes NAME=VALUE, not {argument!r}.")
        if found.setdefault(name, value) != value:
            raise InvalidArgument(f"{flag} sets {name!r} twice.")
    return found


def _numbers(text: str, flag: str, example: str, most: int = 32) -> tuple[int, ...]:
    if most > 1 and text in ("[]", "()"):  # the shape of a scalar
        return ()
    parts = re.split(r"\s*[,xX]\s*", text.strip("[](), "))
    if len(parts) > most or not all(re.fullmatch("[0-9]{1,10}", part) for part in parts):
        raise InvalidArgument(f"{flag} takes whole numbers, as in {example}, not {text!r}.")
    return tuple(map(int, parts))
