"""The product of packed int8 on subgroup matrices. It is exact: float16 holds a byte, and float32 a chunk's sum."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks
from wgrt.kernels.matmul import chunks, on_units
from wgrt.kernels.matmul.on_units import Layout
from wgrt.kernels.matmul.walk import operands
from wgrt.wgsl.shader import Launch, Shader, Target

CHUNK = 256  # words of four terms, each of at most 2^14, so that a sum stays within 2^24

# A word holds four terms. They go to workgroup memory in the order 0, 2, 1, 3, which takes the fewest steps.
DECLARATIONS = """
// Bytes 0 and 2 as float16. Each goes into the fraction of 1024, with its sign turned into an offset of 128.
fn widened(word: u32) -> u32 { return bitcast<u32>(bitcast<vec2h>((word & 0x00ff00ffu) ^ 0x64806480u) - 1152h); }

fn all_widened(v: vec4u) -> vec4u { return vec4u(widened(v.x), widened(v.y), widened(v.z), widened(v.w)); }

fn stash_row(at: u32, v: vec2u) { tile[at] = all_widened(vec4u(v.x, v.x >> 8u, v.y, v.y >> 8u)); }

// A word for each of eight columns.
fn load_b(batch: u32, row: u32, col: u32) -> array<vec4u, 2> {
  return array(load_b_four(batch, row, col * 2u), load_b_four(batch, row, col * 2u + 1u));
}

fn stash_columns(at: u32, v: array<vec4u, 2>) {
  let even = vec4u(v[0].xz, v[1].xz);
  let odd = vec4u(v[0].yw, v[1].yw);
  let early = (even & vec4u(0xffffu)) | (odd << vec4u(16u));
  let late = (even >> vec4u(16u)) | (odd & vec4u(0xffff0000u));
  #for terms in ["early", "late", "early >> vec4u(8u)", "late >> vec4u(8u)"]
  tile[at + {{ loop.index0 * tile.b_pitch }}u] = all_widened({{ terms }});
  #endfor
}
"""


@dataclass(frozen=True)
class Tile(on_units.Tile):
    """Its `k` counts terms, and not words."""


def write(kernel: Kernel, target: Target, tile: Tile) -> list[Launch]:
    shader = Shader(target)
    (a, b), hooks = operands(kernel), Hooks(shader, kernel)
    stored = hooks.load_packed("load_a", a, Edges(tile.m, tile.k, summed="col"), words=2)
    stored &= hooks.load_packed("load_b_four", b, Edges(tile.k // 4, 4 * tile.n, summed="row"))
    hooks.store(a.batch_rank, Edges(tile.m, tile.n))
    layout = Layout.of(shader, kernel, tile, "vec2u", "stash_row({at}, {name});")
    columns = replace(
        layout.walk.b,
        rows=tile.k // 4,
        address=lambda r, c: 4 * r * tile.b_pitch + c,
        word="array<vec4u, 2>",
        put="stash_columns({at}, {name});",
    )
    layout = layout.with_right(columns, step=tile.k // 4)
    holes = {"compact": not stored, "span": {"start": "start", "end": "end"}}
    return chunks.finish(layout, "integers", on_units.TEMPLATE, DECLARATIONS, CHUNK, "vec4i(round({}))", **holes)
