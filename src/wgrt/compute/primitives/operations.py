"""A user's own way to combine two elements, or to order them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from wgrt.compute.elements import PREFIX, Element
from wgrt.compute.language import types
from wgrt.compute.language.expressions import Meaning
from wgrt.compute.language.source import Source
from wgrt.compute.snippets import Line, Snippet
from wgrt.ir.scan import Code


class _Function:
    def __init__(self, code: str, uses: Sequence[Snippet | str] = ()) -> None:
        self._body = Snippet(code, uses)

    def lines(self) -> list[Line]:
        return [line for snippet in self._body.closure() for line in snippet.lines()]

    def _text(self, name: str, result: str, kind: Element) -> str:
        operand = Meaning(types.of_element(kind))
        source = Source(self._body, {"a": operand, "b": operand}, aliases={"T": kind})
        if source.workgroup:
            raise source.tokens.error(0, "An operation or an order cannot use workgroup memory.")
        head = f"fn {name}({PREFIX}a: {kind.type}, {PREFIX}b: {kind.type}) -> {result}"
        return f"{source.declarations([])}\n{head} {{\n{source.body()}}}"


class Operation(_Function):
    """An associative function of `a` and `b`, both of type `T`: an expression, or statements that return."""

    def __init__(self, code: str, identity: Any, uses: Sequence[Snippet | str] = ()) -> None:
        super().__init__(code, uses)
        self.identity = identity

    def code(self, kind: Element) -> Code:
        neutral = kind.constant(kind.array(self.identity, "Argument 'identity'"))
        return kind.code(
            f"{self._text('combine', kind.type, kind)}\nfn neutral() -> {kind.type} {{ return {neutral}; }}"
        )


class Order(_Function):
    """Whether `a` comes strictly before `b`, both of type `T`: an expression, or statements that return."""

    def code(self, kind: Element) -> Code:
        return kind.code(self._text("precedes", "bool", kind))
