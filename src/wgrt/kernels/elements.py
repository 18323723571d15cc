"""What the templates of Standalone nodes share: functions that load and store one element, given its position."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

import numpy as np

from wgrt.ir import dtypes, graph
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels.hooks import render
from wgrt.wgsl import operations, types
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.emitter import Emitter, Position
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256

_ATOMIC = """
fn {{ name }}(i: u32) -> i32 {
#for array in arrays[:-1]
  if (i / {{ page }}u == {{ loop.index0 }}u) { return atomicLoad(&{{ array }}[i % {{ page }}u]); }
#endfor
  return atomicLoad(&{{ arrays[-1] }}[i % {{ page }}u]);
}
#for operation in ("Min", "Store")
fn {{ name }}_{{ operation | lower }}(i: u32, v: i32) {
#for array in arrays
  if (i / {{ page }}u == {{ loop.index0 }}u) { atomic{{ operation }}(&{{ array }}[i % {{ page }}u], v); }
#endfor
}
#endfor
"""


def scratch(name: str, shape: Shape, dtype: np.dtype) -> Node:
    """A tensor that lives only between the launches of one kernel."""
    return graph.Input(shape, dtype, (), name)


class _AtomicBuffer(Buffer):
    def text(self, first_binding: int) -> tuple[str, str]:
        arrays = [f"{self.name}_data{page or ''}" for page in range(self.pages)]
        declarations = "".join(
            f"@group(0) @binding({binding}) var<storage, read_write> {array}: array<atomic<i32>>;\n"
            for binding, array in enumerate(arrays, first_binding)
        )
        return declarations, render(_ATOMIC, name=self.name, arrays=arrays, page=self.caps.binding_bytes // 4) + "\n"


class ElementShader(Shader):
    """The functions take one u32 for each axis, and it must be in range. With `lanes`, the last one counts vectors."""

    def __init__(self, target: Target, stored: Collection[Node], small: Collection[Node] = ()) -> None:
        super().__init__(target, frozenset(small))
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

    def atomic(self, name: str, tensor: Node) -> None:
        """Define `name(offset)`, `name_store(offset, value)` and `name_min(offset, value)` on an int32 tensor."""
        self._buffers[tensor, True] = _AtomicBuffer(name, dtypes.I32, self.caps, self.caps.pages(tensor), True)

    def combine(self, op: str, dtype: np.dtype, lanes: int = 1) -> None:
        """Define `combine(a, b)`."""
        kind = types.name(dtype, lanes)
        text = operations.apply(op, ["a", "b"], dtype, dtype, lanes)
        self.define(f"combine(a: {kind}, b: {kind}) -> {kind}", f"return {text};")

    def launch(self, name: str, template: str, groups: Dim, threads: int = THREADS, **holes: Any) -> Launch:
        """`template` is the declarations, a line of `---`, and the entry point's body. It can call `size(dim)`."""
        declarations, _, body = render(template, size=self.size, threads=threads, **holes).rpartition("---\n")
        return self.finish(name, body, threads=threads, groups=groups, declarations=declarations)
