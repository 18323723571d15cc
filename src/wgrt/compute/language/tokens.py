"""The tokens of some snippets, each with the text that the shader gets in its place."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass

from wgrt.compute.snippets import CompileError, Line, Snippet

END = ""  # the token after each snippet

_NUMBER = r"0[xX][\da-fA-F.]+(?:[pP][-+]?\d+)?[iufh]?|(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?[iufh]?"
_TOKEN = re.compile(rf"(\s*)({_NUMBER}|\w+|\+\+|--|&&|\|\||->|(?:<<|>>|[-+*/%&|^=!<>])=?|\S)")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Token:
    text: str
    space: str  # before it
    row: int  # in `Tokens.lines`
    written: str
    partner: int = -1  # of an opening bracket


class Tokens:
    """`place` is the number of the next token to be read."""

    def __init__(self, snippets: Iterable[Snippet]) -> None:
        self.lines: list[Line] = []
        self.all: list[Token] = []
        self.place = 0
        for snippet in snippets:
            self.last_start = len(self.all)
            self._read(snippet.lines())

    def _read(self, lines: list[Line]) -> None:
        comments: list[Line] = []  # those that are open
        opened: list[int] = []
        start = len(self.all)
        for row, line in enumerate(lines, len(self.lines)):
            self.lines.append(line)
            for space, text in _TOKEN.findall(_without_comments(line, comments)):
                if text in _CLOSERS:
                    opened.append(len(self.all))
                elif text in _CLOSERS.values():
                    if not opened or _CLOSERS[self.all[opened[-1]].text] != text:
                        raise line.error(f"This {text!r} closes nothing.")
                    self.all[opened.pop()].partner = len(self.all)
                elif text == "@":
                    raise line.error("'@' cannot be used: wgrt writes the bindings and the entry point.")
                self.all.append(Token(text, " " * bool(space), row, text))
        if comments:
            raise comments[0].error("This comment is never closed.")
        if opened:
            raise self.error(opened[-1], f"This {self.all[opened[-1]].text!r} is never closed.")
        self.all.append(Token(END, "", self.all[-1].row if len(self.all) > start else len(self.lines) - 1, ""))

    def error(self, k: int, problem: str) -> CompileError:
        return self.lines[self.all[k].row].error(problem)

    def peek(self, ahead: int = 0) -> str:
        return self.all[min(self.place + ahead, len(self.all) - 1)].text

    def take(self) -> int:
        self.place += 1
        return self.place - 1

    def accept(self, *texts: str) -> bool:
        found = self.peek() in texts
        self.place += found
        return found

    def expect(self, text: str) -> int:
        if text == ">" and self.peek() in (">>", ">=", ">>="):  # it ends a template, and the rest is another token
            self.all[self.place].text = self.peek()[1:]
            return self.place
        if self.peek() != text:
            raise self.unexpected("a semicolon" if text == ";" else repr(text))
        return self.take()

    def name(self) -> int:
        if not self.peek().isidentifier():
            raise self.unexpected("a name")
        return self.take()

    def unexpected(self, wanted: str) -> CompileError:
        """It shows the line of the token before, which is where a semicolon is missed."""
        found = repr(self.peek()) if self.peek() else "the end"
        before = self.place > 0 and self.all[self.place - 1].text not in (END, ";", "{", "}")
        return self.error(self.place - before, f"Expected {wanted}, but found {found}.")

    def skip_to(self, *texts: str) -> None:
        """To the next of these that is not inside further brackets."""
        while self.peek() not in (*texts, END):
            self.place = max(self.place, self.all[self.place].partner) + 1

    def write(self, k: int, text: str) -> None:
        self.all[k].written = text

    def wrap(self, first: int, last: int, before: str, after: str) -> None:
        self.all[first].written = before + self.all[first].written
        self.all[last].written += after

    def text(self, start: int, end: int | None = None) -> str:
        """Each line ends in a comment that says where in Python it was written."""
        rows: dict[int, str] = {}
        for token in self.all[start:end]:
            rows[token.row] = rows.get(token.row, "") + token.space + token.written
        return "".join(f"{text}  {self.lines[row].marker}\n" for row, text in rows.items() if text)


def _without_comments(line: Line, comments: list[Line]) -> str:
    """`comments` are the block comments that are open, which nest."""
    code, rest = "", line.text
    while found := re.search(r"/\*|\*/" if comments else r"/\*|//", rest):
        code += "" if comments else rest[: found.start()] + " "
        rest = "" if found[0] == "//" else rest[found.end() :]
        if found[0] == "/*":
            comments.append(line)
        elif found[0] == "*/":
            comments.pop()
    return code if comments else code + rest
