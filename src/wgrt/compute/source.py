"""Make a user's WGSL safe to run with the driver's bounds checks off.

Memory is reached only through brackets, so each pair must be one of three kinds: on a tensor, where it becomes a call
that tests the index; on an array whose declaration gives its length, where the index is clamped; or around a literal,
which the driver's compiler checks. Names that would reach or replace anything generated are renamed.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import pairwise

from wgrt.compute.elements import Element, element
from wgrt.compute.snippets import CompileError, Line, Snippet

MAX_PRIVATE_BYTES = 16384  # of the arrays of one thread

_TOKEN = re.compile(r"\w+|(?:[-+*/%&|^=!<>]|<<|>>)=|\+\+|--|\S")
_GENERATED = re.compile(r"(in|put)\d+(_\w*)?|(wgrt|user)_\w*|sizes|Sizes|status|main")
_ARRAY = re.compile(r"array < (?:atomic < \w+ >|(\w+)(?: < \w+ >)?) , ([1-9]\d*)u? >")
_DECLARED = re.compile(r"(?:var(?: < (\w+) >)?|let|const) (\w+) [:=]$")
_CLOSERS = {"(": ")", "[": "]", "{": "}"}


@dataclass
class Token:
    text: str
    space: str  # before it
    row: int  # in `Source.lines`
    written: str  # what the shader gets in its place
    after: str = ""
    partner: int = -1  # of a bracket


class Source:
    """A body and the snippets that it uses. `given` are the names that the body sees; `hidden` are out of reach."""

    def __init__(self, body: Snippet, given: Collection[str], hidden: Collection[str] = ()) -> None:
        self.lines: list[Line] = []
        self.tokens: list[Token] = []
        self.types: dict[str, Element] = {}
        for snippet in body.closure():
            self.start, self._first_row = len(self.tokens), len(self.lines)  # of the body, which comes last
            self._read(snippet.lines())
            self.types |= {name: element(spec, name) for name, spec in snippet.types.items()}
        declared = {b.text for a, b in pairwise(self.tokens) if a.text in ("fn", "struct", "alias")}
        self._rename(lambda name: name in declared or name in self.types or name in hidden, given)
        self.workgroup_bytes = 0
        self._arrays = self._find_arrays(given)
        self.tested: set[int] = set()  # the brackets that have been made safe

    def at(self, k: int) -> str:
        return self.tokens[k].text if 0 <= k < len(self.tokens) else ""

    def error(self, k: int, problem: str) -> CompileError:
        return self.lines[self.tokens[k].row].error(problem)

    def is_member(self, k: int) -> bool:
        """Whether a name is that of a field, where it is used or declared."""
        structs = (token for j, token in enumerate(self.tokens[:k]) if self.at(j - 2) == "struct")
        return self.at(k - 1) == "." or (self.at(k + 1) == ":" and any(token.partner > k for token in structs))

    def next_outside(self, k: int, wanted: Collection[str]) -> int:
        """The first wanted token from `k` on that is not inside further brackets, or else where those around end."""
        while self.at(k) and self.at(k) not in wanted and self.at(k) not in _CLOSERS.values():
            k = max(k, self.tokens[k].partner) + 1
        return k

    def _read(self, lines: list[Line]) -> None:
        depth, opened = 0, []  # of comments; brackets
        for row, line in enumerate(lines, len(self.lines)):
            self.lines.append(line)
            code = ""
            for piece in re.split(r"(/\*|\*/|//)", line.text):
                if piece == "//" and not depth:
                    break
                closes = piece == "*/" and depth > 0
                depth += (piece == "/*") - closes
                code += " " if depth or closes else piece
            if found := re.search(r"@|[^\t\r -~]", code):
                raise line.error(f"{found[0]!r} cannot be used: wgrt writes the attributes, and code must be ASCII.")
            for found in _TOKEN.finditer(code):
                token = Token(found[0], " " * code[: found.start()][-1:].isspace(), row, found[0])
                if token.text in _CLOSERS:
                    opened.append(len(self.tokens))
                elif token.text in _CLOSERS.values():
                    if not opened or _CLOSERS[self.at(opened[-1])] != token.text:
                        raise line.error(f"This {token.text!r} closes nothing.")
                    self.tokens[opened.pop()].partner = len(self.tokens)
                self.tokens.append(token)
        if opened:
            raise self.error(opened[-1], f"This {self.at(opened[-1])!r} is never closed.")

    def _rename(self, is_own: Callable[[str], bool], given: Collection[str]) -> None:
        for k, token in enumerate(self.tokens):
            kept = k >= self.start and token.text in given
            if (is_own(token.text) or _GENERATED.fullmatch(token.text)) and not kept and not self.is_member(k):
                token.written = f"user_{token.text}"

    def _text(self, start: int, end: int) -> str:
        return " ".join(token.text for token in self.tokens[max(start, 0) : end])

    def _find_arrays(self, given: Collection[str]) -> dict[str, int]:
        """The length of each array that has a name. The name may then only be indexed, so nothing can shadow it."""
        lengths: dict[str, int] = {}
        declarations, private_bytes = set(), 0
        for k in (k for k, token in enumerate(self.tokens) if token.text == "array"):
            if not (array := _ARRAY.match(self._text(k, k + 10))):
                raise self.error(k, "Write an array as array<type, length>, with a literal length and no array inside.")
            declared = _DECLARED.search(self._text(k - 6, k))
            nbytes = int(array[2]) * self._bytes(array[1] or "u32", k)
            if declared and declared[1] == "workgroup":
                self.workgroup_bytes += nbytes + -nbytes % 16
            elif (private_bytes := private_bytes + nbytes) > MAX_PRIVATE_BYTES:
                raise self.error(k, f"The arrays of a thread may take {MAX_PRIVATE_BYTES:,} bytes in all.")
            after = k + len(array[0].split())
            if declared and self.at(self.tokens[after].partner + 1 if self.at(after) == "(" else after) in ";=":
                if declared[2] in given or lengths.setdefault(declared[2], int(array[2])) != int(array[2]):
                    raise self.error(k, f"The name {declared[2]!r} is taken. Give this array another.")
                declarations.add(k - 2)
        for k, token in enumerate(self.tokens):
            if token.text in lengths and k not in declarations and self.at(k + 1) != "[" and not self.is_member(k):
                raise self.error(k, f"{token.text!r} names an array, so it can only be used with an index.")
        return lengths

    def _bytes(self, kind: str, k: int, nested: bool = False) -> int:
        """At most how large an element of the array at `k` is."""
        if kind in self.types:
            return self.types[kind].nbytes + -self.types[kind].nbytes % self.types[kind].alignment
        for j, token in enumerate(self.tokens):
            if token.text in ("struct", "alias") and self.at(j + 1) == kind:
                if nested or self.at(j + 2) != "{":
                    break
                members = [self.at(m + 1) for m in range(j, self.tokens[j + 2].partner) if self.at(m) == ":"]
                return len(members) * max((self._bytes(member, k, nested=True) for member in members), default=4)
        else:
            if built_in := re.fullmatch(r"[fiu]32|bool|atomic|vec(\d)[fiu]?|mat(\d)x(\d)f?", kind):
                return {None: 4, "2": 8}.get(built_in[1] or built_in[3], 16) * int(built_in[2] or 1)
        raise self.error(k, f"An array cannot hold {kind!r}: only numbers, vectors, matrices and structs of those.")

    def finish(self, types: Iterable[Element], aliases: Mapping[str, Element] | None = None) -> tuple[str, str]:
        """The declarations, with those of the `types` too, and the body."""
        for k, token in enumerate(self.tokens):
            if token.text != "[" or k in self.tested:
                continue
            if self.at(k - 1) in self._arrays and self.at(k - 2) != ".":
                token.written, self.tokens[token.partner].written = (
                    "[min(u32(",
                    f"), {self._arrays[self.at(k - 1)] - 1}u)]",
                )
            elif not re.fullmatch(r"\d+[iu]?", self._text(k + 1, token.partner)):
                raise self.error(
                    k,
                    "This index cannot be checked. Only tensors, and variables that are declared as "
                    "array<type, length>, take an index that is not a literal.",
                )
        rows = [""] * len(self.lines)
        for token in self.tokens:
            rows[token.row] += token.space + token.written + token.after
        rows = [f"{row}  {line.marker}\n" if row else "" for row, line in zip(rows, self.lines)]
        named = {f"user_{name}": kind for name, kind in self.types.items()} | dict(aliases or {})
        head = [*dict.fromkeys(text for kind in (*types, *named.values()) for text in kind.declarations)]
        head += [f"alias {name} = {kind.type};" for name, kind in named.items()]
        return "\n".join([*head, "".join(rows[: self._first_row])]), "".join(rows[self._first_row :])
