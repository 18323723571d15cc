"""Several kernels in one dispatch. A workgroup takes the same few rows through each, with a barrier between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wgrt.ir import build, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels import columns, matmul_slab
from wgrt.kernels.matmul_slab import Room
from wgrt.kernels.slab import SlabShader
from wgrt.wgsl.emitter import Emitter
from wgrt.wgsl.shader import Launch, Target


@dataclass(frozen=True, kw_only=True)
class Chain(Kernel):
    """The result of each step has `rows` rows of a fixed width. A row needs only that row of the earlier results."""

    steps: tuple[Kernel, ...]
    stored: frozenset[Node]  # the results that something outside the chain needs
    rows: Dim
    room: Room
    before: tuple[Kernel, ...] = ()  # what was split off the first step, and runs on its own

    @property
    def is_plain(self) -> bool:
        return False

    def nodes(self) -> list[Node]:
        return [node for step in self.steps for node in step.nodes()]

    def structure(self) -> tuple[tuple[object, ...], list[Node]]:
        keys, used = zip(*(step.structure() for step in self.steps))
        stored = tuple(step.output in self.stored for step in self.steps)
        return (keys, stored, self.rows, self.room), [node for nodes in used for node in nodes]


def leading(node: Node, rows: Dim) -> int | None:
    """How many of a node's first axes make up the rows, if some do."""
    return next((rank for rank in range(len(node.shape) + 1) if sym.product(node.shape[:rank]) == rows), None)


def width(node: Node, rows: Dim) -> Dim:
    return sym.product(node.shape[leading(node, rows) :])


def slab_sizes(steps: Sequence[Kernel], rows: Dim, height: int) -> dict[Node, int]:
    """The elements that a workgroup holds, of each result that a later step reads."""
    held = (step.output for step in steps if any(step.output in later.inputs for later in steps))
    return {node: height * sym.estimate(width(node, rows)) for node in held}


def write(chain: Chain, target: Target) -> Launch:
    room = chain.room
    shader = SlabShader(target, slab_sizes(chain.steps, chain.rows, room.height), chain.stored)
    parts, declarations = [], []
    for number, step in enumerate(chain.steps):
        if step.anchors and isinstance(step.anchors[0], graph.MatMul):
            parts.append(matmul_slab.statements(step, shader, room, number))
        else:
            text, declared = _items(step, shader, chain, number)
            parts.append(text)
            declarations.append(declared)
    body = f"let row0 = group * {room.height}u;\n" + "\nworkgroupBarrier();\n".join(parts)
    declarations += [slab.declaration() for slab in shader.slabs.values()]
    declarations += [f"var<workgroup> spare: array<vec4f, {shader.spare}>;"] * (shader.spare > 0)
    name, groups = f"chain {len(chain.steps)}x{room.height}", sym.ceildiv(chain.rows, room.height)
    return shader.finish(name, body, threads=room.threads, groups=groups, declarations="\n".join(declarations))


def _items(step: Kernel, shader: SlabShader, chain: Chain, number: int) -> tuple[str, str]:
    """The statements and the declarations of a step that is elementwise or a reduction."""
    root, room = step.root, chain.room
    across = sym.estimate(width(root, chain.rows))
    sums = columns.Columns(step, shader, across % 4 == 0, f"total{number}_") if step.anchors else None
    body = sums.body if sums else Emitter(shader, step.inputs, 4 if across % 4 == 0 else 1)
    count, slices, declarations = across // body.lanes, 1, ""
    while (
        sums
        and room.height == 1
        and 2 * slices * count <= room.threads
        and 8 * slices <= sym.estimate(build.reduced_size(sums.first), typical=256)
    ):
        slices *= 2
    team = room.threads // slices
    with body.scope(f"for (var first = 0u; first < {room.height * count}u; first += {team}u)"):
        body.add(f"let item = row0 * {count}u + first + t % {team}u;")
        body.add(f"let end = min(row0 + {room.height}u, {body.integer(chain.rows)}) * {count}u;")
        if sums:
            declarations = sums.compute("end", slices)
        else:
            with body.scope("if (item < end)"):
                offset = sym.index("item", root.size // body.lanes) * body.lanes + body.lane
                body.store(step.output, offset, body.vector(root, graph.unflatten(offset, root.shape)))
    return body.text(), declarations
