"""Attention for core WebGPU: a workgroup takes a tile of queries through all the keys, with a running softmax.

Both products run in registers. Whatever the model does to the scores (scale, mask, bias, cap) is the hook `score`.
"""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels.attention.softmax import define_softmax, operands
from wgrt.kernels.hooks import Edges, Hooks, Staged, render
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Shader, Target

# Thread (tx, ty) owns the query rows ty, ty + down, ..., and of those the vectors tx, tx + across, ... of both the
# scores and the result. Keys and values take turns in `kv`.
TEMPLATE = """
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} * {{ tile.queries }}u;
let tx = t % {{ across }}u;
let ty = t / {{ across }}u;
{{ q.declare() }}
{{ k.declare() }}
{{ v.declare() }}
{{ q.fetch("row0", "0u") }}
{{ k.fetch("0u", "0u") }}
{{ q.stash("queries") }}
#for i in rows
let r{{ i }} = ty + {{ i * down }}u;
var top{{ i }} = -0x1.fffffep+127f;
var total{{ i }} = 0.0;
{% for j in outs %}var o{{ i }}_{{ j }} = vec4f(); {% endfor +%}
#endfor
let end = reach(batch, row0);
for (var key0 = 0u; key0 < end; key0 += {{ tile.keys }}u) {
  {{ k.stash("kv") }}
  workgroupBarrier();
  {{ v.fetch("key0", "0u") }}

  // Scores
  #for i in rows
  {% for j in keys %}var s{{ i }}_{{ j }} = vec4f(); {% endfor +%}
  #endfor
  for (var d = 0u; d < {{ depth // 4 }}u; d++) {
    #for i in rows
    let q{{ i }} = queries[r{{ i }} * {{ q_pitch }}u + d];
    #endfor
    #for j in keys
    #for c in range(4)
    let k{{ j }}_{{ c }} = kv[(tx + {{ j * across }}u) * {{ depth + 1 }}u + {{ c * depth // 4 }}u + d];
    #endfor
    #for c in "xyzw"
    let k{{ j }}{{ c }} = vec4f(k{{ j }}_0.{{ c }}, k{{ j }}_1.{{ c }}, k{{ j }}_2.{{ c }}, k{{ j }}_3.{{ c }});
    #for i in rows
    s{{ i }}_{{ j }} = fma(vec4f(q{{ i }}.{{ c }}), k{{ j }}{{ c }}, s{{ i }}_{{ j }});
    #endfor
    #endfor
    #endfor
  }

  // Running softmax
  #for i in rows
  var own{{ i }} = vec4f(top{{ i }});
  #for j in keys
  s{{ i }}_{{ j }} = scores(batch, row0 + r{{ i }}, key0 + 4u * tx + {{ 4 * j * across }}u, s{{ i }}_{{ j }});
  own{{ i }} = max(own{{ i }}, s{{ i }}_{{ j }});
  #endfor
  partials[r{{ i }} * {{ across }}u + tx] = largest(own{{ i }});
  #endfor
  workgroupBarrier();
  {{ v.stash("kv") }}
  if (key0 + {{ tile.keys }}u < end) {{ k.fetch("key0 + %du" % tile.keys, "0u") }}
  #for i in rows
  {
    var top = top{{ i }};
    #for part in range(across)
    top = max(top, partials[r{{ i }} * {{ across }}u + {{ part }}u]);
    #endfor
    let shrink = exp(top{{ i }} - top);
    top{{ i }} = top;
    total{{ i }} *= shrink; {% for j in outs %}o{{ i }}_{{ j }} *= shrink; {% endfor +%}
    #for j in keys
    let p{{ j }} = exp(s{{ i }}_{{ j }} - top);
    total{{ i }} += p{{ j }}.x + p{{ j }}.y + p{{ j }}.z + p{{ j }}.w;
    weights[r{{ i }} * {{ weights_pitch }}u + tx + {{ j * across }}u] = p{{ j }};
    #endfor
  }
  #endfor
  workgroupBarrier();

  // Weighted values
  for (var quad = 0u; quad < {{ tile.keys // 4 }}u; quad++) {
    #for i in rows
    let w{{ i }} = weights[r{{ i }} * {{ weights_pitch }}u + quad];
    #endfor
    #for c in range(4)
    #for j in outs
    let v{{ c }}_{{ j }} = kv[(4u * quad + {{ c }}u) * {{ v_pitch }}u + tx + {{ j * across }}u];
    #for i in rows
    o{{ i }}_{{ j }} = fma(vec4f(w{{ i }}[{{ c }}]), v{{ c }}_{{ j }}, o{{ i }}_{{ j }});
    #endfor
    #endfor
    #endfor
  }
  workgroupBarrier();
}
#for i in rows
partials[r{{ i }} * {{ across }}u + tx] = total{{ i }};
#endfor
workgroupBarrier();
#for i in rows
{
  var total = 0.0;
  #for part in range(across)
  total += partials[r{{ i }} * {{ across }}u + {{ part }}u];
  #endfor
  let row = row0 + r{{ i }};
  #for j in outs
  let col{{ j }} = tx + {{ j * across }}u;
  store(batch, row, col{{ j }}, finish(batch, row, col{{ j }}, mean(o{{ i }}_{{ j }}, total)));
  #endfor
}
#endfor
"""


@dataclass(frozen=True)
class Tile:
    queries: int
    keys: int
    across: int  # threads that share a row of queries
    rows: int  # queries of one thread


@dataclass(frozen=True)
class Layout:
    """A tile's place in workgroup memory, for heads of `depth` in the keys and `width` in the values."""

    tile: Tile
    depth: int
    width: int

    @staticmethod
    def of(kernel: Kernel, tile: Tile) -> Layout:
        q, _, v, _ = operands(kernel)
        return Layout(tile, sym.estimate(sym.round_up(q.cols, 4)), sym.estimate(sym.round_up(v.cols, 4 * tile.across)))

    @property
    def threads(self) -> int:
        return self.tile.queries // self.tile.rows * self.tile.across

    @property
    def pitches(self) -> dict[str, int]:
        return {
            "q_pitch": self.depth // 4 + 1,
            "v_pitch": self.width // 4 + 1,
            "weights_pitch": self.tile.keys // 4 + 1,
        }

    @property
    def memory(self) -> dict[str, tuple[str, int]]:
        tile, pitch = self.tile, self.pitches
        return {
            "queries": ("vec4f", tile.queries * pitch["q_pitch"]),
            "kv": ("vec4f", tile.keys * max(pitch["q_pitch"], pitch["v_pitch"])),
            "weights": ("vec4f", tile.queries * pitch["weights_pitch"]),
            "partials": ("f32", tile.queries * tile.across),
        }

    def fits(self, caps: Capabilities) -> bool:
        size = sum((4 if element == "f32" else 16) * count for element, count in self.memory.values())
        return size <= caps.workgroup_bytes and self.threads <= caps.workgroup_threads


def write(kernel: Kernel, target: Target, layout: Layout) -> list[Launch]:
    tile, depth, width, threads = layout.tile, layout.depth, layout.width, layout.threads
    shader, pitch = Shader(target), layout.pitches
    hooks, (q, k, v, _) = Hooks(shader, kernel), operands(kernel)
    hooks.load("load_q", q, Edges(tile.queries, depth, summed="col"))
    hooks.load("load_k", k, Edges(tile.keys, depth, summed="col"))
    hooks.load("load_v", v, Edges(tile.keys, width))
    hooks.store(v.batch_rank, Edges(tile.queries, width))
    define_softmax(hooks, tile.queries, tile.keys)
    tiles, down = sym.ceildiv(q.rows, tile.queries), threads // tile.across
    body = render(
        TEMPLATE,
        **pitch,
        tile=tile,
        across=tile.across,
        tiles=shader.size(tiles),
        depth=depth,
        down=down,
        rows=range(tile.rows),
        keys=range(tile.keys // 4 // tile.across),
        outs=range(width // 4 // tile.across),
        q=Staged(shader, "load_q", tile.queries, depth // 4, threads, lambda r, c: r * pitch["q_pitch"] + c),
        # A thread reads four neighbouring keys, so it is every fourth row that must shift its bank.
        k=Staged(shader, "load_k", tile.keys, depth // 4, threads, lambda r, c: r * (depth // 4) + r // 4 + c),
        v=Staged(shader, "load_v", tile.keys, width // 4, threads, lambda r, c: r * pitch["v_pitch"] + c),
    )
    memory = "\n".join(f"var<workgroup> {name}: array<{t}, {count}>;" for name, (t, count) in layout.memory.items())
    name = f"attention {tile.queries}x{tile.keys}"
    return [shader.finish(name, body, threads=threads, groups=q.batches * tiles, declarations=memory)]
