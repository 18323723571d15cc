"""The float16 product on subgroup matrices, with a weight that is computed from few words, as one of 4 bits is.

A thread takes eight terms of one column, which share their words. These wait in registers as they are, and the
arithmetic is done a step later, so that it does not wait for memory.
"""

from __future__ import annotations

from dataclasses import astuple, dataclass, replace

from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.hooks import Edges, Hooks, render
from wgrt.kernels.matmul import on_units
from wgrt.kernels.matmul.on_units import Layout
from wgrt.kernels.matmul.walk import operands
from wgrt.wgsl import types
from wgrt.wgsl.block import Block
from wgrt.wgsl.emitter import Emitter, Position, Term
from wgrt.wgsl.shader import Launch, Shader, Target

MAX_WORDS = 4  # two of 8-bit numbers, a scale and a zero point

HOOKS = """
#set inside
let eighth = min(place.x, {{ eighths - 1 }}u);
let col = min(place.y, {{ columns - 1 }}u);
#endset
struct Fetched { place: vec2u, words: array<u32, {{ words|length }}> }

fn load_b(batch: u32, row: u32, column: u32) -> Fetched {
  let place = vec2u(row, column);
  {{ inside }}
  {{ offsets }}
  return Fetched(place, array({{ words|join(", ") }}));
}

fn unpacked(fetched: Fetched) -> vec4u {
  let place = fetched.place;
  {{ inside }}
  {{ arithmetic }}
  let terms = vec4u(to_float16(vec4f({{ terms[:4]|join(", ") }})), to_float16(vec4f({{ terms[4:]|join(", ") }})));
  return {{ "select(terms, vec4u(), place.x != eighth)" if ragged else "terms" }};
}
"""


@dataclass(frozen=True)
class Tile(on_units.Tile):
    """The weight lies in workgroup memory column by column."""

    b_order = "col_major"

    @property
    def b_pitch(self) -> int:
        return self.a_pitch

    @property
    def b_size(self) -> int:
        return self.b_at(0, self.n)

    def b_at(self, term: int, column: int) -> int:
        return column * self.b_pitch + term // 8


class _Fetched(Emitter):
    """Takes what it loads from `fetched.words`, and notes the tensor and the offset of each."""

    def __init__(self, shader: Shader, kernel: Kernel) -> None:
        super().__init__(shader, kernel.inputs)
        self.loads: dict[tuple[Node, Dim], int] = {}

    def _load(self, node: Node, position: Position) -> Term:
        offset, bits = graph.flatten(position, node.shape), dtypes.bits(node.dtype)
        word = f"fetched.words[{self.loads.setdefault((node, offset), len(self.loads))}]"
        if bits == 32:
            return Term(self.let(f"bitcast<{types.name(node.dtype)}>({word})"))
        return Term(self.let(types.decode(f"{word} >> {self.operand(offset % (32 // bits) * bits)}", 0, node.dtype)))


def _loads_plainly(weight: Node, kernel: Kernel) -> bool:
    """Whether it is computed, and each of its loads is of one word at a place that is known beforehand."""

    def is_plain(node: Node) -> bool:
        if node in kernel.inputs:
            return node is not weight and not types.is_wide(node.dtype)
        if isinstance(node, graph.View):
            return not node.bounds
        return isinstance(node, graph.Map | graph.Index | graph.Constant) and not graph.is_check(node)

    return all(map(is_plain, graph.walk([weight], kernel.inputs.__contains__)))


def write(kernel: Kernel, target: Target, chosen: on_units.Tile) -> list[Launch]:
    """Nothing, if the right operand is not such a weight."""
    (a, b), tile, shader = operands(kernel), Tile(*astuple(chosen)), Shader(target)
    if not (b.node.constant and b.batch_rank == 0 and b.rows % 8 == 0 and _loads_plainly(b.node, kernel)):
        return []
    later, eighths = _Fetched(shader, kernel), b.rows // 8
    first, col = 8 * sym.index("eighth", eighths), sym.index("col", b.cols)
    terms = [later.value(b.node, (first + k, col)).text for k in range(8)]
    if not 0 < len(later.loads) <= MAX_WORDS or not tile.fits(target.caps):
        return []
    hooks, now = Hooks(shader, kernel), Block(shader)
    stored = hooks.load_packed("load_a", a, Edges(tile.m, tile.k, summed="col"))
    words = [f"bitcast<u32>({shader.buffer(x).read(now.integer(offset), raw=True)})" for x, offset in later.loads]
    holes = {"words": words, "offsets": now.text(), "terms": terms, "arithmetic": later.text()}
    shader.functions.append(render(HOOKS, **holes, eighths=eighths, columns=b.cols, ragged=b.rows % tile.k != 0))
    layout = Layout.of(shader, kernel, tile)
    columns = replace(
        layout.walk.b,
        rows=tile.k // 8,
        cols=tile.n,
        address=lambda r, c: c * tile.b_pitch + r,
        word="Fetched",
        put="{array}[{at}] = unpacked({name});",
    )
    return on_units.finish("unpacking", hooks, layout.with_right(columns), compact=not stored)
