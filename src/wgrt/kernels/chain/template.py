"""The shader of a chain: its steps one after another, with what lies between them in slabs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wgrt.ir import build, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Compound, Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels import columns, rows
from wgrt.kernels.chain import product
from wgrt.kernels.chain.locality import width
from wgrt.kernels.chain.product import Room
from wgrt.kernels.hooks import render
from wgrt.kernels.slab import SlabShader
from wgrt.wgsl import operations, types
from wgrt.wgsl.emitter import Emitter
from wgrt.wgsl.shader import Launch, Target

ROWS = """
{
  let member = t % {{ team }}u;
  let row = min(row0 + t / {{ team }}u, {{ count }} - 1u);
  let real = row == row0 + t / {{ team }}u;
  {{ statements }}
}
"""


@dataclass(frozen=True, kw_only=True)
class Chain(Compound):
    """The result of each step has `rows` rows of a fixed width. A row needs only that row of the earlier results."""

    rows: Dim
    room: Room
    before: tuple[Kernel, ...] = ()  # what was split off the first step, and runs on its own

    def structure(self) -> tuple[tuple[object, ...], list[Node]]:
        key, tensors = super().structure()
        return (*key, self.rows, self.room), tensors


def product_of(step: Kernel) -> Node | None:
    return next((node for node in step.anchors if isinstance(node, graph.MatMul)), None)


def by_rows(step: Kernel, rows: Dim) -> bool:
    """Whether a step reduces whole rows, as a norm does."""
    reductions = (node for node in step.anchors if isinstance(node, graph.Reduce) and node.size == rows)
    return any(sym.product(node.shape[: node.axes[0]]) == rows and build.is_row_reduction(node) for node in reductions)


def slab_sizes(steps: Sequence[Kernel], rows: Dim, height: int) -> dict[Node, int]:
    """The elements that a workgroup holds, of each result that a later step reads."""
    held = (step.output for step in steps if any(step.output in later.inputs for later in steps))
    return {node: height * width(node, rows) for node in held}


def write(chain: Chain, target: Target) -> Launch:
    room = chain.room
    shader, parts = SlabShader(target, slab_sizes(chain.steps, chain.rows, room.height), chain.stored), []
    for number, step in enumerate(chain.steps):
        if product_of(step):
            parts.append(product.statements(step, shader, room, number))
        elif room.height > 1 and by_rows(step, chain.rows):
            parts.append(_rows(step, shader, chain))
        else:
            parts.append(_items(step, shader, chain, number))
    body = f"let row0 = group * {room.height}u;\n" + "\nworkgroupBarrier();\n".join(parts)
    name, groups = f"chain {len(chain.steps)}x{room.height}", sym.ceildiv(chain.rows, room.height)
    return shader.finish(name, body, threads=room.threads, groups=groups, declarations=shader.declarations())


def _rows(step: Kernel, shader: SlabShader, chain: Chain) -> str:
    """A step that reduces whole rows, with a team of threads for each."""
    team, count = chain.room.threads // chain.room.height, shader.size(chain.rows)

    def across(body: Emitter, reduction: graph.Reduce, own: str) -> str:
        op, dtype, parts = reduction.op, reduction.dtype, f"parts{len(shader.functions)}"
        shader.functions.append(f"var<workgroup> {parts}: array<{types.name(dtype)}, {chain.room.threads}>;")
        body.add(f"{parts}[t] = {own};\nworkgroupBarrier();")
        total = body.var(f"{parts}[t - member]")
        with body.loop(team, "1u") as other:
            value = body.let(f"{parts}[t - member + {body.integer(other)}]")
            body.add(f"{total} = {operations.apply(op, [total, value], dtype, dtype)};")
        return total

    text = rows.statements(step, shader, rows.Team(team, "member", "row", "real"), across)
    return render(ROWS, team=team, count=count, statements=text)


def _items(step: Kernel, shader: SlabShader, chain: Chain, number: int) -> str:
    """A step that is elementwise, or has a sum for each element."""
    root, room, across = step.root, chain.room, width(step.output, chain.rows)
    sums = columns.Columns(step, shader, across % 4 == 0, f"total{number}_") if step.anchors else None
    body = sums.body if sums else Emitter(shader, step.inputs, 4 if across % 4 == 0 else 1)
    count, slices = across // body.lanes, 1
    if sums and room.height == 1:  # threads that would be idle share the sums, which then take one trip of the loop
        most = min(room.threads // count, sym.estimate(build.reduced_size(sums.first), typical=256) // 4)
        slices = 1 << max(most.bit_length() - 1, 0)
    team = room.threads // slices
    with body.scope(f"for (var first = 0u; first < {room.height * count}u; first += {team}u)"):
        body.add(f"let item = row0 * {count}u + first + t % {team}u;")
        body.add(f"let end = min(row0 + {room.height}u, {body.integer(chain.rows)}) * {count}u;")
        if sums:
            shader.functions.append(sums.compute("end", slices))
        else:
            with body.scope("if (item < end)"):
                offset = sym.index("item", root.size // body.lanes) * body.lanes + body.lane
                body.store(step.output, offset, body.vector(root, graph.unflatten(offset, root.shape)))
    return body.text()
