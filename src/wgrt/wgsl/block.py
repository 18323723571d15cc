"""The statements of one WGSL function, with integer expressions written out and repeated values named once."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from typing import Any

from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Atom, Dim
from wgrt.wgsl.shader import Shader


class Block:
    """An index variable of an expression stands for the WGSL `u32` of the same name."""

    def __init__(self, shader: Shader) -> None:
        self.shader = shader
        self.memo: ChainMap[Any, Any] = ChainMap()  # what is in scope
        self._lines: list[str] = []
        self._numbers = count()

    def add(self, line: str) -> None:
        self._lines.append(line)

    def text(self) -> str:
        return "\n".join(self._lines)

    def fresh(self, stem: str = "v") -> str:
        return f"{stem}{next(self._numbers)}"

    def let(self, expression: str, stem: str = "v") -> str:
        if expression not in self.memo:
            self.memo[expression] = self.fresh(stem)
            self.add(f"let {self.memo[expression]} = {expression};")
        return self.memo[expression]

    def var(self, initial: str, stem: str = "v") -> str:
        name = self.fresh(stem)
        self.add(f"var {name} = {initial};")
        return name

    def index(self, expression: str, extent: Dim) -> Dim:
        """A u32 expression that is known to be less than `extent`, as an index variable."""
        return 0 if extent == 1 else sym.index(self.let(expression, "at"), extent)

    @contextmanager
    def scope(self, header: str) -> Iterator[None]:
        self.add(f"{header} {{")
        self.memo = self.memo.new_child()
        yield
        self.memo = self.memo.parents
        self.add("}")

    @contextmanager
    def loop(self, extent: Dim, start: str = "0u", step: int = 1) -> Iterator[Dim]:
        name = self.fresh("k")
        with self.scope(f"for (var {name} = {start}; {name} < {self.integer(extent)}; {name} += {step}u)"):
            yield sym.index(name, extent)

    def integer(self, x: Dim) -> str:
        """A u32 expression. Negative values wrap, so one comparison tests both ends of a range."""
        if not sym.is_indexed(x):
            return self.shader.size(x)
        text = ""
        for atoms, factor in sorted(sym.by_index(x).items(), key=lambda term: _is_negative(term[1])):
            negative = _is_negative(factor)
            factor = -factor if negative else factor
            factors = [*map(self._atom, atoms), *([self.shader.size(factor)] if factor != 1 or not atoms else [])]
            text += (" - " if negative else " + ") + " * ".join(factors)
        return text[3:] if text.startswith(" + ") else "0u" + text

    def operand(self, x: Dim) -> str:
        text = self.integer(x)
        return f"({text})" if " " in text else text

    def _atom(self, atom: Atom) -> str:
        if atom.name:
            return atom.name
        if atom not in self.memo:
            a, b = map(self.operand, atom.args)
            if all(map(sym.proves, atom.args)):
                forms = {"div": f"{a} / {b}", "mod": f"{a} % {b}"}
                text = forms.get(atom.kind, f"{atom.kind}({a}, {b})")
            else:
                forms = {"div": f"floor_div({a}, {b})", "mod": f"{a} - floor_div({a}, {b}) * {b}"}
                text = forms.get(atom.kind, f"u32({atom.kind}(i32({a}), i32({b})))")
            self.memo[atom] = self.let(text, "at")
        return self.memo[atom]


def _is_negative(factor: Dim) -> bool:
    return sym.proves(-1 - factor)
