"""A user's kernel as nodes of a model's graph."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from wgrt.compute import writer
from wgrt.compute.writer import Argument, Definition
from wgrt.frontend.value import Value
from wgrt.ir import fold, graph
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.sibling import Sibling
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels import map, registry
from wgrt.wgsl.shader import Launch, Target


@dataclass(eq=False, repr=False)
class Custom(graph.Standalone):
    """The output `first` of a kernel. The arguments are its inputs, and what the outputs that were given start as."""

    definition: Definition
    first: str
    given: tuple[str, ...]  # the name of each argument
    grid: Shape
    shapes: tuple[tuple[str, Shape], ...]
    uniforms: tuple[tuple[str, tuple[Dim, ...]], ...]

    def _fixed(self) -> bool:
        return False  # NumPy cannot run the code

    def output(self, name: str) -> graph.Node:
        dtype = self.definition.tensors[name].dtype
        shape = (*dict(self.shapes)[name], *dtype.shape)
        return self if name == self.first else fold.finish(Sibling(shape, dtype.base, (self,), name))


def outputs(
    definition: Definition,
    given: Mapping[str, Value],
    grid: Shape,
    shapes: Mapping[str, Shape],
    uniforms: Mapping[str, tuple[Dim, ...]],
) -> list[Value]:
    first = min(definition.outputs, key=lambda name: 0 in shapes[name])  # an empty tensor has no kernel
    dtype = definition.tensors[first].dtype
    args = tuple(x.expand(*shapes[name], *definition.tensors[name].dtype.shape).node for name, x in given.items())
    facts = first, tuple(given), grid, tuple(shapes.items()), tuple(uniforms.items())
    node = graph.intern(Custom((*shapes[first], *dtype.shape), dtype.base, args, definition, *facts))
    return [Value(fold.finish(node.output(name))) for name in definition.outputs]


@registry.template(Custom)
def _launches(kernel: Kernel, target: Target) -> list[Launch]:
    node = kernel.root
    assert isinstance(node, Custom)
    given, written = dict(zip(node.given, node.args)), {name: node.output(name) for name in node.definition.outputs}
    copies = [
        group(graph.Map(output.shape, output.dtype, (given[name],), "copy"), kernel.inputs, output)
        for name, output in written.items()
        if name in given and output.size != 0
    ]
    arguments = {name: Argument((given | written)[name], shape, name not in given) for name, shape in node.shapes}
    own = writer.launches(node.definition, arguments, dict(node.uniforms), node.grid, target, kernel.inputs)
    return [*(launch for copy in copies for launch in map.together([copy], target)), *own]


@registry.template(Sibling)
def _written_already(kernel: Kernel, target: Target) -> list[Launch]:
    return []
