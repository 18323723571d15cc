"""Pieces of a user's WGSL, which know what they depend on and where in Python they were written."""

from __future__ import annotations

import inspect
import linecache
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from wgrt.compute.elements import PREFIX, element
from wgrt.errors import InvalidArgument


class CompileError(InvalidArgument):
    """A user's WGSL is wrong, or does something that cannot be made safe."""


def _caller() -> tuple[str, int]:
    frame = inspect.currentframe()
    while frame and frame.f_back and str(frame.f_globals.get("__name__")).startswith(f"{__package__}."):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else ("", 0)


@dataclass(frozen=True)
class Line:
    path: str
    number: int
    text: str

    @property
    def marker(self) -> str:
        """The comment that follows the line in a shader, and so appears in what a driver says about it."""
        return "// {}:{}".format(re.sub(r"[^\w.]", "", os.path.basename(self.path), flags=re.ASCII), self.number)

    def error(self, problem: str) -> CompileError:
        return CompileError(f'File "{self.path}", line {self.number}\n    {self.text.strip()}\n{problem}')


@dataclass(frozen=True, eq=False)
class Snippet:
    """WGSL declarations. `uses` are those that it needs, and `types` gives WGSL names to NumPy dtypes."""

    code: str
    uses: Sequence[Snippet | str] = ()
    types: Mapping[str, Any] = field(default_factory=dict)
    _place: tuple[str, int] = field(default_factory=_caller, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.code, str):
            raise InvalidArgument(f"WGSL must be given as a string, not as a {type(self.code).__name__}.")
        if not isinstance(self.uses, list | tuple) or not all(isinstance(x, Snippet | str) for x in self.uses):
            raise InvalidArgument("Argument 'uses' must be a list of snippets or strings.")
        object.__setattr__(self, "uses", tuple(Snippet(x) if isinstance(x, str) else x for x in self.uses))
        for name, spec in self.types.items():
            element(spec, f"Type {name!r}")

    def lines(self) -> list[Line]:
        """They are numbered as in the Python file: from the nearest place that has their text, or else the call."""
        (path, called), texts = self._place, self.code.removeprefix("\ufeff").splitlines() or [""]
        source = linecache.getlines(path)
        scores = {
            start: sum(text.strip() in line for text, line in zip(texts, source[start:]) if text.strip())
            for start in range(len(source))
        }
        best = max(scores, key=lambda start: (scores[start], -abs(start + 1 - called)), default=0)
        first = best + 1 if scores.get(best) else called
        return [Line(path, number, text) for number, text in enumerate(texts, first)]

    def closure(self) -> list[Snippet]:
        """What it depends on, each text once, and then itself."""
        found: dict[Snippet, None] = {}

        def visit(snippet: Snippet | str) -> None:
            if isinstance(snippet, Snippet) and snippet not in found:
                for used in snippet.uses:
                    visit(used)
                found[snippet] = None

        visit(self)
        *used, _ = found
        return [*{(snippet.code, *snippet.types): snippet for snippet in used}.values(), self]


def blame(message: str, lines: Iterable[Line]) -> CompileError:
    """A driver's complaint about a user's shader, as an error at the user's line if it shows one."""
    by_marker = {line.marker: line for line in lines}
    # naga may show a whole function, and underlines the causes of a fault before the fault.
    underlined = re.findall(r"(// [\w.]*:\d+)\n[ │]*[\^-]", message)
    line = next((by_marker[marker] for marker in reversed(underlined) if marker in by_marker), None)
    message = re.sub(rf"\b{PREFIX}", "", message)
    complaints = re.findall(r"(?:\berror: |^ += (?!note))(.+)", message, re.MULTILINE) or [message]
    return line.error(complaints[-1]) if line else CompileError(message)
