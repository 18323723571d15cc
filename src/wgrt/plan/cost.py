"""The arithmetic and the reads of kernels, for profiles. One row of a table does not cost what the whole table does."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim


def cost_of(kernels: Iterable[Kernel]) -> tuple[Dim, dict[Node, Dim]]:
    """Their operations, and a bound on the elements that they use of each input, unless that is just its size."""
    flops: Dim = 0
    used: defaultdict[Node, Dim] = defaultdict(int)
    for kernel in kernels:
        wanted: defaultdict[Node, Dim] = defaultdict(int, {kernel.root: kernel.root.size})
        for node in reversed(kernel.nodes()):
            count = node.args[1].size if isinstance(node, graph.Update) else wanted[node]
            if count != node.size and sym.estimate(count) > sym.estimate(node.size):
                count = node.size
            flops += _flops(kernel, node, count)
            for arg in node.args:
                wanted[arg] += arg.size if isinstance(node, graph.Call) else count
        for node in kernel.inputs:
            used[node] += wanted[node]
    return flops, {node: count for node, count in used.items() if count != node.size}


def _flops(kernel: Kernel, node: Node, count: Dim) -> Dim:
    """Those of products and reductions, or in a kernel that has none, one for each Map on each of `count` elements."""
    if isinstance(node, graph.MatMul | graph.Attention):
        return 2 * node.size * node.args[0].shape[-1]
    if isinstance(node, graph.Reduce):
        summed = node.args[0]
        return summed.size * (2 if isinstance(summed, graph.Map) and summed not in kernel.inputs else 1)
    return count if isinstance(node, graph.Map) and not kernel.anchors and node.op != "copy" else 0
