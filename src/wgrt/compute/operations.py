"""A user's own way to combine two elements, or to order them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wgrt.compute.elements import Element
from wgrt.compute.snippets import Line, Snippet
from wgrt.compute.source import Source
from wgrt.ir.scan import Code

# What the templates of scan and merge declare.
_TEMPLATES = (
    "tile",
    "sums",
    "scan_tile",
    "told",
    "board_store",
    "board_add",
    "last_missing",
    "pin",
    "combine",
    "neutral",
    "precedes",
    "place_at",
    "merged",
)
_ACCESSORS = tuple(name + suffix for name in ("load", "store", "total", "key_at") for suffix in ("", "_word"))


class _Function:
    def __init__(self, code: str, uses: Sequence[Snippet | str] = ()) -> None:
        self._body = Snippet(code, uses)

    def lines(self) -> list[Line]:
        return [line for snippet in self._body.closure() for line in snippet.lines()]

    def _text(self, name: str, result: str, kind: Element) -> str:
        source = Source(self._body, ("a", "b", "T"), hidden=(*_TEMPLATES, *_ACCESSORS))
        if source.workgroup_bytes:
            raise source.error(0, "An operation or an order cannot use workgroup memory.")
        tokens = source.tokens[source.start :]
        if not tokens:
            raise source.lines[-1].error("An operation or an order cannot be empty.")
        if all(token.text != "return" for token in tokens):
            tokens[0].space, tokens[-1].after = "return ", ";"
        declarations, body = source.finish([], {"T": kind})
        return f"{declarations}\nfn {name}(a: T, b: T) -> {result} {{\n{body}}}"


class Operation(_Function):
    """An associative function of `a` and `b`, both of type `T`: an expression, or statements that return."""

    def __init__(self, code: str, identity: Any, uses: Sequence[Snippet | str] = ()) -> None:
        super().__init__(code, uses)
        self.identity = identity

    def code(self, kind: Element) -> Code:
        neutral = kind.constant(kind.array(self.identity, "Argument 'identity'"))
        return kind.code(f"{self._text('combine', 'T', kind)}\nfn neutral() -> T {{ return {neutral}; }}")


class Order(_Function):
    """Whether `a` comes strictly before `b`, both of type `T`: an expression, or statements that return."""

    def code(self, kind: Element) -> Code:
        return kind.code(self._text("precedes", "bool", kind))
