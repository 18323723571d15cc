"""A tensor bound to a shader: its declaration, and the functions that read or write it at an offset.

An access of `lanes` elements takes its offset in units of `lanes`. The array is declared with the widest access that
the shader makes, so the text is written last. Types narrower than a word are packed into `u32`, float16 included.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np

from wgrt.ir import dtypes
from wgrt.wgsl import types
from wgrt.wgsl.capabilities import Capabilities


@dataclass
class Buffer:
    name: str
    dtype: np.dtype
    caps: Capabilities
    pages: int  # a tensor above the binding limit is bound in several pages
    writable: bool
    accesses: dict[str, tuple[int, bool]] = field(default_factory=dict)  # function: lanes, and whether raw

    def read(self, offset: str, lanes: int = 1, raw: bool = False) -> str:
        """An expression for `lanes` elements; with `raw`, for the words of memory that they lie in."""
        function = self.name + (f"_bits{lanes}" if raw else "" if lanes == 1 else f"_vec{lanes}")
        self.accesses[function] = lanes, raw
        return f"{function}({offset})"

    def write(self, offset: str, value: str, lanes: int = 1) -> str:
        assert self.accesses.setdefault(self.name, (lanes, False))[0] == lanes, "one width for all writes"
        return f"{self.name}({offset}, {value});"

    def _bits(self, lanes: int) -> int:
        return lanes * dtypes.bits(self.dtype)

    def _words(self, count: int) -> str:
        return types.name(self.dtype if dtypes.bits(self.dtype) == 32 else dtypes.U32, count)

    def text(self, first_binding: int) -> tuple[str, str]:
        """The declarations and the functions."""
        widest = max(self._bits(lanes) for lanes, _ in self.accesses.values())
        words = max(1, widest // 32)
        element, element_bytes = self._words(words), 4 * words
        if self.writable and widest < 32:
            element, element_bytes = ("f16", 2) if self.dtype == dtypes.F16 and self.caps.f16 else ("atomic<u32>", 4)
        arrays = [f"{self.name}_data{page or ''}" for page in range(self.pages)]
        declarations = "".join(
            f"@group(0) @binding({first_binding + page}) var<storage, {'read_write' if self.writable else 'read'}> "
            f"{array}: array<{element}>;\n"
            for page, array in enumerate(arrays)
        )
        functions = ""
        for function, (lanes, raw) in self.accesses.items():
            value = self._words(max(1, self._bits(lanes) // 32)) if raw else types.name(self.dtype, lanes)
            per_element = 8 * element_bytes // self._bits(lanes)
            place = "i" if per_element == 1 else f"i / {per_element}u"
            stores = self.writable and function == self.name
            use = self._store(lanes, element) if stores else self._load(lanes, raw, words)
            per_page = self.caps.binding_bytes // element_bytes
            body = use.replace("@", f"{arrays[-1]}[{place}{f' % {per_page}u' if self.pages > 1 else ''}]")
            for page in reversed(range(self.pages - 1)):
                inside = use.replace("@", f"{arrays[page]}[{place} % {per_page}u]")
                body = f"if ({place} / {per_page}u == {page}u) {{ {inside} }} else {{ {body} }}"
            signature = f"(i: u32, v: {value})" if stores else f"(i: u32) -> {value}"
            functions += f"fn {function}{signature} {{ {body} }}\n"
        return declarations, functions

    def _load(self, lanes: int, raw: bool, width: int) -> str:
        """Statements that return the value, with `@` for the array element that holds it."""
        bits, span = dtypes.bits(self.dtype), self._bits(lanes)
        count = max(1, span // 32)
        if count == width:
            words = "@"
        elif count == 1:
            words = f"@[i{f' / {32 // span}u' if span < 32 else ''} % {width}u]"
        else:
            words = f"{self._words(2)}(@[i % 2u * 2u], @[i % 2u * 2u + 1u])"
        if raw or bits >= 32:
            return f"return {words};"
        if span < 32:
            words += f" >> (i % {32 // span}u * {span}u)"
        word = ["w"] if count == 1 else [f"w.{c}" for c in "xyzw"[:count]]
        if self.dtype == dtypes.F16 and lanes > 1:
            values = [f"unpack2x16float({w})" for w in word]
        else:
            values = [types.decode(word[j * bits // 32], j * bits % 32, self.dtype) for j in range(lanes)]
        return f"let w = {words}; return {types.name(self.dtype, lanes)}({', '.join(values)});"

    def _store(self, lanes: int, element: str) -> str:
        """Statements that store `v`, with `@` for the array element that receives it."""
        bits, span = dtypes.bits(self.dtype), self._bits(lanes)
        if bits >= 32 or element == "f16":
            return "@ = f16(v);" if element == "f16" else "@ = v;"
        if self.dtype == dtypes.F16 and lanes > 1:
            pack = "pack2x16float" if self.caps.f16 else "pack_halves"  # hardware with float16 packs any value
            words = [f"{pack}(v.{pair})" for pair in ("xy", "zw")[: lanes // 2]]
        else:
            values = ["v"] if lanes == 1 else [f"v.{c}" for c in "xyzw"[:lanes]]
            fields = [f"({types.encode(v, self.dtype)} << {j * bits % 32}u)" for j, v in enumerate(values)]
            words = [" | ".join(fields[j : j + 32 // bits]) for j in range(0, lanes, 32 // bits)]
        if span >= 32:
            return f"@ = {element}({', '.join(words)});"
        # Other invocations own the rest of this word.
        return (
            f"let shift = i % {32 // span}u * {span}u; atomicAnd(&@, ~({2**span - 1:#x}u << shift)); "
            f"atomicOr(&@, ({words[0]}) << shift);"
        )
