"""Tensors of which a workgroup holds some rows, its slab, in workgroup memory."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from wgrt.ir import dtypes
from wgrt.ir.graph import Node
from wgrt.wgsl import operations, types
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.shader import Shader, Target


@dataclass
class Slab(Buffer):
    """It takes offsets into the whole tensor. Its elements are as wide as its writes, so no two threads share one."""

    size: int = 0  # in elements
    width: int = 0
    memory: Buffer | None = None  # that gets every write too

    def write(self, offset: str, value: str, lanes: int = 1) -> str:
        self.width = lanes
        place = f"{self.name}[({offset}) % {self.size // lanes}u]"
        if self.memory is None:
            return f"{place} = {value};"
        rounded = "kept"
        if dtypes.working(self.dtype) != self.dtype:  # so that the readers of the slab and of memory see one value
            parts = ["kept"] if lanes == 1 else [f"kept[{lane}]" for lane in range(lanes)]
            casts = (operations.apply("cast", [part], dtypes.F32, self.dtype) for part in parts)
            rounded = f"{types.name(self.dtype, lanes)}({', '.join(casts)})"
        return f"{{ let kept = {value}; {place} = {rounded}; {self.memory.write(offset, place, lanes)} }}"

    def read(self, offset: str, lanes: int = 1, raw: bool = False) -> str:
        assert not raw, "it holds values, not their packed words"
        if lanes == self.width:
            return f"{self.name}[({offset}) % {self.size // lanes}u]"
        if lanes == 1:
            return f"{self.name}[({offset}) % {self.size}u / {self.width}u][({offset}) % {self.width}u]"
        parts = (self.read(f"({offset}) * {lanes}u + {lane}u") for lane in range(lanes))
        return f"{types.name(self.dtype, lanes)}({', '.join(parts)})"

    def declaration(self) -> str:
        return f"var<workgroup> {self.name}: array<{types.name(self.dtype, self.width)}, {self.size // self.width}>;"


class SlabShader(Shader):
    def __init__(self, target: Target, sizes: Mapping[Node, int], stored: Collection[Node]) -> None:
        """`sizes` has the elements in the slab of each tensor that is held. The `stored` ones go to memory as well."""
        super().__init__(target)
        self.spare = 0  # the vectors of workgroup memory that the steps use in turn
        self.slabs = {
            node: Slab(f"slab{number}", node.dtype, self.caps, 1, True, size=size)
            for number, (node, size) in enumerate(sizes.items())
        }
        for node in filter(stored.__contains__, sizes):
            self.slabs[node].memory = super().buffer(node, True)

    def declarations(self) -> str:
        spare = [f"var<workgroup> spare: array<vec4f, {self.spare}>;"] * (self.spare > 0)
        return "\n".join([*(slab.declaration() for slab in self.slabs.values()), *spare])

    def buffer(self, tensor: Node, writable: bool = False) -> Buffer:
        return self.slabs.get(tensor) or super().buffer(tensor, writable)
