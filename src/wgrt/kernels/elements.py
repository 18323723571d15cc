"""What the templates of Standalone nodes share: functions that load and store one element, given its position."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wgrt.ir import graph
from wgrt.ir.graph import Node
from wgrt.ir.scan import Code
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels.hooks import render
from wgrt.wgsl import operations, types
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.emitter import Emitter, Position
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256
BUSY = 1024  # workgroups that fill a large GPU

# The rest of an atomic accessor's signature after its name, and its statement.
_UPDATE = "_{verb}(i: u32, v: {type}) -> {type}", "return atomic{operation}({place}, v);"
_ATOMICS = {
    "Load": ("(i: u32) -> {type}", "return atomicLoad({place});"),
    "Store": ("_store(i: u32, v: {type})", "atomicStore({place}, v); return;"),
    "CompareExchangeWeak": (
        "_{verb}(i: u32, old: {type}, v: {type}) -> vec2<{type}>",
        "let r = atomicCompareExchangeWeak({place}, old, v); return vec2(r.old_value, {type}(r.exchanged));",
    ),
}


def scratch(name: str, shape: Shape, dtype: np.dtype) -> Node:
    """A tensor that lives only between the launches of one kernel."""
    return graph.Input(shape, dtype, (), name)


@dataclass
class _AtomicBuffer(Buffer):
    operations: Collection[str] = ()

    def text(self, first_binding: int) -> tuple[str, str]:
        arrays = [f"{self.name}_data{page or ''}" for page in range(self.pages)]
        kind = types.name(self.dtype)
        declarations = "".join(
            f"@group(0) @binding({binding}) var<storage, read_write> {array}: array<atomic<{kind}>>;\n"
            for binding, array in enumerate(arrays, first_binding)
        )
        needed = ["Load", *sorted({*self.operations} - {"Load"})]
        return declarations, "".join(self._function(operation, arrays) for operation in needed)

    def _function(self, operation: str, arrays: Sequence[str]) -> str:
        """It applies one of WGSL's atomic functions at the offset `i`, in the page that holds that."""
        kind, page = types.name(self.dtype), self.caps.binding_bytes // 4
        signature, statement = _ATOMICS.get(operation, _UPDATE)
        lines = []
        for number, array in enumerate(arrays):
            place = f"&{array}[i % {page}u]" if self.pages > 1 else f"&{array}[i]"
            line = statement.format(operation=operation, place=place, type=kind)
            lines.append(line if array == arrays[-1] else f"if (i / {page}u == {number}u) {{ {line} }}")
        head = self.name + signature.format(verb=operation.lower(), type=kind)
        return "\n  ".join([f"fn {head} {{", *lines]) + "\n}\n"


class ElementShader(Shader):
    """The functions take one u32 for each axis, and it must be in range. With `lanes`, the last one counts vectors."""

    def __init__(self, target: Target, stored: Collection[Node]) -> None:
        super().__init__(target)
        self.stored = stored

    def define(self, signature: str, body: str) -> None:
        self.functions.append(f"fn {signature} {{\n{body}\n}}")

    def _body(self, node: Node, lanes: int) -> tuple[Emitter, list[str], Position]:
        body, shape = Emitter(self, self.stored, lanes), node.shape
        grid = graph.axes(shape if lanes == 1 else (*shape[:-1], shape[-1] // lanes))
        position = grid if lanes == 1 else (*grid[:-1], grid[-1] * lanes + body.lane)
        return body, [f"i{k}: u32" for k in range(len(shape))], position

    def load(self, name: str, node: Node, lanes: int = 1) -> None:
        """Define `name(position)`, with whatever is not stored written inline."""
        body, parameters, position = self._body(node, lanes)
        body.add(f"return {body.vector(node, position)};")
        self.define(f"{name}({', '.join(parameters)}) -> {types.name(node.dtype, lanes)}", body.text())

    def store(self, name: str, tensor: Node, lanes: int = 1) -> None:
        """Define `name(position, value)`."""
        body, parameters, position = self._body(tensor, lanes)
        body.store(tensor, graph.flatten(position, tensor.shape), "value")
        self.define(f"{name}({', '.join(parameters)}, value: {types.name(tensor.dtype, lanes)})", body.text())

    def load_coded(self, name: str, node: Node, code: Code) -> None:
        """Define `name(row, place)`, which gives the element whose words lie along the last of three axes."""
        self.load(f"{name}_word", node)
        words = "".join(f"let w{k} = {name}_word(row, place, {k}u);\n" for k in range(len(code.words)))
        self.define(f"{name}(row: u32, place: u32) -> {code.type}", f"{words}return {code.built};")

    def store_coded(self, name: str, tensor: Node, code: Code) -> None:
        """Define `name(row, place, value)`."""
        self.store(f"{name}_word", tensor)
        stores = (f"{name}_word(row, place, {k}u, {word});" for k, word in enumerate(code.words))
        self.define(f"{name}(row: u32, place: u32, value: {code.type})", "\n".join(stores))

    def atomic(self, name: str, tensor: Node, operations: Collection[str] = ("Store",)) -> None:
        """On 32-bit integers, define `name(offset)`, `name_min(offset, value)` for the operation "Min", and so on."""
        pages = self.target.pages(tensor)
        self._buffers[tensor, True] = _AtomicBuffer(name, tensor.dtype, self.caps, pages, True, operations=operations)

    def combine(self, op: str, dtype: np.dtype, lanes: int = 1) -> None:
        """Define `combine(a, b)`."""
        kind = types.name(dtype, lanes)
        text = operations.apply(op, ["a", "b"], dtype, dtype, lanes)
        self.define(f"combine(a: {kind}, b: {kind}) -> {kind}", f"return {text};")

    def launch(self, name: str, template: str, groups: Dim, threads: int = THREADS, **holes: Any) -> Launch:
        """`template` is the declarations, a line of `---`, and the entry point's body. It can call `size(dim)`."""
        declarations, _, body = render(template, size=self.size, threads=threads, **holes).rpartition("---\n")
        return self.finish(name, body, threads=threads, groups=groups, declarations=declarations)
