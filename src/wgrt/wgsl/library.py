"""The helper functions of library.wgsl, of which a shader gets those that it calls."""

from __future__ import annotations

import re
from functools import cache
from importlib.resources import files
from string import Template

from wgrt.ir import dtypes
from wgrt.wgsl import types


@cache
def _library() -> dict[str, str]:
    """The helpers by name, in each width."""
    helpers = {}
    for chunk in files(__package__).joinpath("library.wgsl").read_text("utf-8").split("\n\n"):
        for lanes in (4, 2, 1):
            kinds = {"F": dtypes.F32, "I": dtypes.I32, "U": dtypes.U32, "B": dtypes.BOOL}
            names = {key: types.name(dtype, lanes) for key, dtype in kinds.items()}
            text = Template(chunk).substitute(names, N=lanes if lanes > 1 else "").strip()
            if found := re.search(r"^(?:fn|struct) (\w+)", text, re.MULTILINE):
                helpers[found[1]] = text
    return helpers


def _called(code: str) -> set[str]:
    """The names before parentheses. Backwards, a match starts with a fixed character and is found ten times as fast."""
    return {name[::-1] for name in re.findall(r"\((\w+)", code[::-1])}


def helpers_of(code: str) -> list[str]:
    library, needed, pending = _library(), {}, [code]
    while pending:
        for word in sorted(_called(pending.pop()) & library.keys()):
            if word not in needed:
                needed[word] = library[word]
                pending.append(library[word])
    return list(needed.values())[::-1]
