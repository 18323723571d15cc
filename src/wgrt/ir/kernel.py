"""A fusion group: the part of a graph that one shader computes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, Self

from wgrt.ir import graph
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim


@dataclass(frozen=True)
class Kernel:
    """Computes `root` from the stored `inputs`, with everything between them inlined.

    `anchors` are the Call nodes in between, arguments first. There is none, or one, or several reductions along the
    same rows. Each is read only at the position of the element of `root` that is being computed.
    """

    root: Node
    inputs: frozenset[Node]
    anchors: tuple[Node, ...]
    output: Node  # the stored tensor that receives the result: `root`, unless a template has rewritten the kernel
    when: Dim = 0  # the condition under which it runs

    @property
    def is_plain(self) -> bool:
        """Whether it always runs, with a thread for each element. Such kernels can run side by side."""
        return not self.anchors and self.when == 0

    @property
    def stores(self) -> tuple[Node, ...]:
        return (self.output,)

    def nodes(self) -> list[Node]:
        return [node for node in graph.walk([self.root], self.inputs.__contains__) if node not in self.inputs]

    def checks_indices(self) -> bool:
        return any(map(graph.is_check, self.nodes()))

    def structure(self) -> tuple[tuple[object, ...], list[Node]]:
        """A key that is equal for kernels that differ only in which tensors they use, and those tensors in order."""
        nodes = graph.walk([self.root], self.inputs.__contains__)
        number = {node: k for k, node in enumerate(nodes)}

        def describe(node: Node) -> object:
            if node in self.inputs:
                return node.shape, node.dtype, node.constant
            if isinstance(node, graph.Constant):
                return node
            fields = (getattr(node, name) for name in graph.field_names(node) if name != "args")
            return type(node), *fields, *map(number.get, node.args), node.origin * graph.is_check(node)

        return tuple(map(describe, nodes)), [*(node for node in nodes if node in self.inputs), self.output]

    def replacing(self, anchor: Node, equivalent: Node, *stored: Node) -> Kernel:
        """The same kernel with its anchor computed another way, which may read further stored tensors."""
        return group(
            graph.replace_node(self.root, anchor, equivalent, self.inputs), self.inputs.union(stored), self.output
        )


@dataclass(frozen=True, kw_only=True)
class Compound(Kernel):
    """Several kernels, in order, that one shader computes. The root and the output are those of the last."""

    steps: tuple[Kernel, ...]
    stored: frozenset[Node]  # the results that go to memory, since something else needs them

    @classmethod
    def of(cls, steps: Sequence[Kernel], readers: Mapping[Node, int], **fields: Any) -> Self:
        reads, results = Counter(node for step in steps for node in step.inputs), [step.output for step in steps]
        return cls(
            root=steps[-1].root,
            inputs=frozenset(reads.keys() - results),
            anchors=tuple(node for step in steps for node in step.anchors),
            output=results[-1],
            steps=tuple(steps),
            stored=frozenset(n for n in results if readers[n] > reads[n] or isinstance(n, graph.Update)),
            **fields,
        )

    @property
    def is_plain(self) -> bool:
        return False

    @property
    def stores(self) -> tuple[Node, ...]:
        return tuple(step.output for step in self.steps if step.output in self.stored)

    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step.nodes()]

    def structure(self) -> tuple[tuple[object, ...], list[Node]]:
        keys, used = zip(*(step.structure() for step in self.steps))
        stored = tuple(step.output in self.stored for step in self.steps)
        return (type(self), keys, stored), [node for nodes in used for node in nodes]

    def bindings(self, pages: Callable[[Node], int]) -> int:
        tensors = self.inputs | {node.args[0] if isinstance(node, graph.Update) else node for node in self.stored}
        return sum(map(pages, tensors)) + self.checks_indices()


def readers_of(stages: Iterable[Iterable[Kernel]], roots: Iterable[Node]) -> Counter[Node]:
    """How many kernels read each tensor. Being a root counts as one."""
    return Counter(chain(roots, (node for stage in stages for kernel in stage for node in kernel.inputs)))


def group(root: Node, stored: frozenset[Node] | set[Node], output: Node | None = None) -> Kernel:
    """The kernel that computes `root` when the nodes in `stored` are in memory."""
    nodes = graph.walk([root], lambda node: node in stored and node is not root)
    inputs = frozenset(node for node in nodes if node in stored and node is not root)
    inner = {node.args[1] for node in nodes if isinstance(node, graph.Attention) and node not in inputs}
    anchors = tuple(node for node in nodes if isinstance(node, graph.Call) and node not in inputs and node not in inner)
    return Kernel(root, inputs, anchors, output or root)
