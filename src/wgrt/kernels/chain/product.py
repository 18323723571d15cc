"""A product as one step of a chain: a few rows, which lie in workgroup memory, by every column.

Each weight is used by few threads, so it goes from memory straight to registers, and the loop along `k` has no barrier.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

from wgrt.ir import views
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Matrices, render
from wgrt.kernels.matmul.walk import operands
from wgrt.kernels.slab import SlabShader
from wgrt.wgsl import types

AHEAD = 2  # quads of k whose weights a thread loads together
LOADS = 3  # what the weights of a quad cost, where a row of a block costs 1
JOIN = 12  # and what it costs to join slices

# A thread's block is some rows by one vector of columns. `slices` teams share the quads of k, and their sums meet in
# `spare`. A left operand that is not a slab already goes through `spare` too, a chunk of k at a time.
# A GPU needs loads in flight, and its compiler starts none before an earlier store, so `move` has a loop for each.
# Its block defines what `load` and `store` need for element `e`.
TEMPLATE = """
#macro move(count, type, load, store, first="t", stride=threads)
#set trips = -(-count // stride)
#if on_cpu
for (var e = {{ first }}; e < {{ count }}u; e += {{ stride }}u) {
  {{ caller()|trim }}
  let value = {{ load }};
  {{ store }};
}
#else
var values: array<{{ type }}, {{ trips }}>;
for (var i = 0u; i < {{ trips }}u; i++) {
  let e = min(i * {{ stride }}u + {{ first }}, {{ count - 1 }}u);
  {{ caller()|trim }}
  values[i] = {{ load }};
}
for (var i = 0u; i < {{ trips }}u; i++) {
  let e = i * {{ stride }}u + {{ first }};
  if (e < {{ count }}u) {
    {{ caller()|trim }}
    let value = values[i];
    {{ store }};
  }
}
#endif
#endmacro
#set finished = "finish" ~ step ~ "(0u, row, column, total)"
#set stored = "store" ~ step ~ "(row, column, value)"
for (var first = 0u; first < {{ blocks }}u; first += {{ team }}u) {
  let block = first + t % {{ team }}u;
  let slice = t / {{ team }}u;
  let works = block < {{ blocks }}u && slice < {{ slices }}u;
  let top = block / {{ across }}u * {{ rows|length }}u;
  let col = block % {{ across }}u;
  {% for i in rows %}var c{{ i }} = vec4f(); {% endfor +%}
  for (var start = 0u; start < {{ quads }}u; start += {{ chunk }}u) {
    let end = min(start + {{ chunk }}u, {{ quads }}u);
    #if left == "spare"
    workgroupBarrier();
    #call move(height * chunk, "vec4f", "load_a" ~ step ~ "(0u, row, quad)", "spare[e] = value")
    let row = row0 + e / {{ chunk }}u;
    let quad = min(start + e % {{ chunk }}u, {{ quads - 1 }}u);
    #endcall
    workgroupBarrier();
    #endif
    if (works) {
      for (var q = start + slice; q < end; q += {{ stride }}u) {
        #for j in ahead
        #for s in range(4)
        let b{{ j }}_{{ s }} = load_b{{ step }}(0u, 4u * min(q + {{ j * slices }}u, end - 1u) + {{ s }}u, col);
        #endfor
        #endfor
        #for j in ahead
        {% if j and ragged %}if (q + {{ j * slices }}u < end) {% endif %}{
          #for i in rows
          let a{{ i }} = {{ left }}[(top + {{ i }}u) * {{ chunk }}u + q + {{ j * slices }}u - start];
          #for s in range(4)
          c{{ i }} = fma(vec4f(a{{ i }}[{{ s }}]), b{{ j }}_{{ s }}, c{{ i }});
          #endfor
          #endfor
        }
        #endfor
      }
    }
  }
  #if slices == 1
  if (works) {
    var done = array({% for i in rows %}c{{ i }}, {% endfor %});
    #call move(rows|length, result, finished, stored, first="0u", stride=1)
    let row = row0 + top + e;
    let column = col;
    let total = done[e];
    #endcall
  }
  #else
  #set area = blocks * share
  for (var done = 0u; done < {{ rows|length }}u; done += {{ share }}u) {
    workgroupBarrier();
    if (works) {
      #for i in range(share)
      spare[slice * {{ area }}u + {{ i * blocks }}u + block] = c{{ i }};
      #endfor
    }
    {% for i in rows[share:] %}c{{ i - share }} = c{{ i }}; {% endfor +%}
    workgroupBarrier();
    #call move(area, result, finished, stored)
    let row = row0 + e % {{ blocks }}u / {{ across }}u * {{ rows|length }}u + done + e / {{ blocks }}u;
    let column = e % {{ across }}u;
    let total = spare[e]{% for s in range(1, slices) %} + spare[e + {{ s * area }}u]{% endfor %};
    #endcall
  }
  #endif
}
"""

STORE = """
fn store{{ step }}(row: u32, col: u32, value: {{ result }}) {
  if (row < {{ rows }}) { {{ write }} }
}
"""


@dataclass(frozen=True)
class Room:
    """What a workgroup has for its steps."""

    height: int  # rows
    threads: int
    spare: int  # vectors of workgroup memory


@lru_cache(maxsize=256)
def _layout(room: Room, quads: int, across: int) -> tuple[int, int]:
    """The rows of a thread's block and the number of slices, with which the busiest thread has the least to do."""

    def work(layout: tuple[int, int]) -> int:
        rows, slices = layout
        trips = -(-room.height // rows * across // (room.threads // slices))
        return trips * -(-quads // slices) * (rows + LOADS) + (JOIN + slices) * (slices > 1)

    layouts = [
        (rows, slices)
        for rows in (8, 4)
        for slices in range(1, 17)
        if room.height % rows == 0
        if slices == 1 or slices * room.height // rows * across <= min(room.spare, room.threads)
    ]
    return min(layouts, key=work)


def statements(kernel: Kernel, shader: SlabShader, room: Room, step: int) -> str:
    """They see `row0`, the first row of the slab, and the array `spare`."""
    (a, b), hooks, (product,) = operands(kernel), Hooks(shader, kernel), kernel.anchors
    assert isinstance(a.cols, int) and isinstance(b.cols, int)
    quads, across, edges = a.cols // 4, b.cols // 4, Edges(room.height, 4)
    rows, slices = _layout(room, quads, across)
    held = shader.slabs.get(a.node if a.node in kernel.inputs else views.without_reshape(a.node))
    if held and held.width == 4:
        left, chunk = held.name, quads
    else:
        chunks = -(-quads // (room.spare // room.height))
        left, chunk = "spare", -(-quads // chunks)
        hooks.load(f"load_a{step}", a, edges)
    hooks.load(f"load_b{step}", b, Edges(4, 4))
    hooks.elementwise(f"finish{step}", Matrices(kernel.root, 0), edges, product, lanes=4)
    write = shader.buffer(kernel.output, True).write(f"row * {across}u + col", "value", 4)
    holes = {"step": step, "result": types.name(kernel.root.dtype, 4)}
    shader.functions.append(render(STORE, **holes, rows=shader.size(a.rows), write=write))
    blocks = room.height // rows * across
    share = max(count for count in (1, 2, 4, rows) if slices == 1 or count * slices * blocks <= room.spare)
    shader.spare = max(shader.spare, room.height * chunk * (left == "spare"), share * slices * blocks * (slices > 1))
    ahead = 1 if shader.caps.on_cpu else min(AHEAD, -(-chunk // slices))
    return render(
        TEMPLATE,
        **holes,
        **vars(room),
        rows=range(rows),
        slices=slices,
        blocks=blocks,
        team=room.threads if slices == 1 else blocks,
        across=across,
        share=share,
        ahead=range(ahead),
        stride=ahead * slices,
        ragged=chunk % (ahead * slices) or quads % chunk,
        quads=quads,
        chunk=chunk,
        left=left,
        on_cpu=shader.caps.on_cpu,
    )
