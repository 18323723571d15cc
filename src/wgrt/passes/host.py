"""Hand to NumPy what a GPU cannot compute: float64 and strings."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from wgrt.ir import build, dtypes, fold, graph
from wgrt.ir.graph import Node
from wgrt.ir.program import Evaluate, Pause, Program, leaves, map_nested


def is_host_type(dtype: np.dtype) -> bool:
    return dtype == dtypes.F64 or dtypes.kind(dtype) not in "fiub"


def _needs_host(node: Node) -> bool:
    if isinstance(node, graph.Input):
        return False
    return is_host_type(node.dtype) or (any(is_host_type(arg.dtype) for arg in node.args) and not fold.is_weight(node))


def move_to_host(program: Program) -> Program:
    """Each tensor that leaves the host's part of the graph becomes the result of a pause, as late as it can."""
    if not any(map(_needs_host, graph.walk(program.roots()))):
        return program
    pauses: list[Pause] = []
    new: dict[Node, Node] = {}

    def result(node: Node) -> Node:
        if node not in new:
            region = graph.walk([node], stop=lambda n: n in new or not _needs_host(n))
            edge = tuple(n for n in region if (n in new or not _needs_host(n)) and not n.constant)
            new[node] = handed_back = graph.Input(node.shape, node.dtype, (), "")
            args = tuple(new[n] for n in edge)
            pauses.append(Pause(f"host{len(pauses)}", node.origin, Evaluate(node, edge), args, (handed_back,)))
        return new[node]

    def prepare(roots: list[Node]) -> None:
        for node in graph.walk(roots, stop=lambda n: n in new or fold.is_weight(n)):
            if node not in new and not _needs_host(node):
                with graph.originating(node.origin):
                    new[node] = node if fold.is_weight(node) else build.rebuild(node, list(map(result, node.args)))

    for pause in program.pauses:
        prepare(list(pause.args))
        args = tuple(map(result, pause.args))
        pauses.append(replace(pause, args=args))
    prepare(leaves(program.outputs or ()))
    outputs = None if program.outputs is None else [map_nested(result, value) for value in program.outputs]
    return Program(program.inputs, tuple(pauses), outputs)
