"""The matrix product for an adapter that runs on a CPU: no workgroup memory, and no barriers.

Such an adapter switches between threads at every barrier, and its caches already do what staging would. Each load is
dear there, so a thread keeps a block of results and uses what it loads several times.
"""

from __future__ import annotations

from wgrt.ir import symbolic as sym
from wgrt.ir.graph import PackedMatMul
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, render
from wgrt.kernels.matmul import ACCUMULATE
from wgrt.kernels.product import operands
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Shader, Target

ROWS, COLS = 4, 8  # of one thread's results; more run little faster, and take longer to compile
THREADS = 16

# The results go out through an array and a loop, so that the epilogue is compiled once.
TEMPLATE = """
let block = group * {{ threads }}u + t;
if (block >= {{ blocks }}) { return; }
let batch = block / {{ per_batch }};
let row0 = block % {{ per_batch }} / {{ across }} * {{ rows|length }}u;
let col0 = block % {{ across }} * {{ cols|length }}u;
#for i in rows
{% for j in cols %}var c{{ i }}_{{ j }} = {{ sums }}(); {% endfor +%}
#endfor
for (var k = 0u; k < {{ depth }}; k += 4u) {
  #for i in rows
  let a{{ i }} = load_a(batch, row0 + {{ i }}u, k / 4u);
  #endfor
  #for step in range(4)
  #for j in cols
  let b{{ step }}_{{ j }} = load_b(batch, k + {{ step }}u, col0 + {{ j }}u);
  #for i in rows
  c{{ i }}_{{ j }} = accumulate(a{{ i }}[{{ step }}], b{{ step }}_{{ j }}, c{{ i }}_{{ j }});
  #endfor
  #endfor
  #endfor
}
var all = array({% for i in rows %}{% for j in cols %}c{{ i }}_{{ j }}, {% endfor %}{% endfor %});
for (var e = 0u; e < {{ rows|length * cols|length }}u; e++) {
  let row = row0 + e / {{ cols|length }}u;
  let col = col0 + e % {{ cols|length }}u;
  store(batch, row, col, finish(batch, row, col, all[e]));
}
"""


def write(kernel: Kernel, target: Target) -> list[Launch]:
    shader = Shader(target)
    (a, b), hooks = operands(kernel), Hooks(shader, kernel)
    (product,) = kernel.anchors
    per_word = 4 if isinstance(product, PackedMatMul) else 1
    load, sums = hooks.load_packed if per_word == 4 else hooks.load, types.name(product.dtype, 4)
    load("load_a", a, Edges(ROWS, 4 * per_word, summed="col"))
    load("load_b", b, Edges(4, COLS * per_word, summed="row"))
    hooks.store(a.batch_rank, Edges(ROWS, COLS))
    across = sym.ceildiv(product.shape[-1], COLS)
    per_batch = across * sym.ceildiv(a.rows, ROWS)
    body = render(
        TEMPLATE,
        threads=THREADS,
        blocks=shader.size(a.batches * per_batch),
        per_batch=shader.size(per_batch),
        across=shader.size(across),
        depth=shader.size(b.rows),
        sums=sums,
        rows=range(ROWS),
        cols=range(COLS // 4),
    )
    groups, accumulate = sym.ceildiv(a.batches * per_batch, THREADS), ACCUMULATE["vec4u" if per_word == 4 else sums]
    return [
        shader.finish(f"matmul direct {ROWS}x{COLS}", body, threads=THREADS, groups=groups, declarations=accumulate)
    ]
