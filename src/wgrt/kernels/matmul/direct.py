"""The matrix product for an adapter that runs on a CPU: no workgroup memory, and no barriers.

Such an adapter switches between threads at every barrier, and its caches already do what staging would. Each load is
dear there, so a thread keeps a block of results and uses what it loads several times.
"""

from __future__ import annotations

from wgrt.ir import symbolic as sym
from wgrt.ir.graph import PackedMatMul
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import Edges, Hooks, Matrices, render
from wgrt.kernels.matmul.core import ACCUMULATE
from wgrt.kernels.matmul.walk import operands
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Shader, Target

ROWS, COLS = 4, 8  # of one thread's results; more run little faster, and take longer to compile
THREADS = 16
# In an operand's unrolled loads. SwiftShader did not finish compiling 32 in a row, so more become a loop.
MAX_BRANCHES = 4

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
  var a: array<{{ word }}, {{ rows|length }}>;
  var b: array<{{ word }}, {{ 4 * cols|length }}>;
  {{ fill_a }}
  {{ fill_b }}
  #for step in range(4)
  #for j in cols
  #for i in rows
  c{{ i }}_{{ j }} = accumulate(a[{{ i }}][{{ step }}], b[{{ step * cols|length + j }}], c{{ i }}_{{ j }});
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
    word, vectors = "vec4u" if per_word == 4 else sums, COLS // 4

    def fill(name: str, matrices: Matrices, edges: Edges, count: int, place: str) -> str:
        """Statements that load an array. `place` is the row and the column of its element `{0}`."""
        before = len(shader.functions)
        load(f"load_{name}", matrices, edges)
        branches = "".join(shader.functions[before:]).count("if (") * (1 if matrices.cols % 4 == 0 else 4)
        statement = f"{name}[{{0}}] = load_{name}(batch, {place});"
        if branches * count > MAX_BRANCHES:
            return f"for (var i = 0u; i < {count}u; i++) {{ {statement.format('i')} }}"
        return "\n".join(statement.format(f"{i}u") for i in range(count))

    fill_a = fill("a", a, Edges(ROWS, 4 * per_word, summed="col"), ROWS, "row0 + {0}, k / 4u")
    b_place = f"k + {{0}} / {vectors}u, col0 + {{0}} % {vectors}u"
    fill_b = fill("b", b, Edges(4, COLS * per_word, summed="row"), 4 * vectors, b_place)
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
        word=word,
        fill_a=fill_a,
        fill_b=fill_b,
        rows=range(ROWS),
        cols=range(vectors),
    )
    name, groups = f"matmul direct {ROWS}x{COLS}", sym.ceildiv(a.batches * per_batch, THREADS)
    return [shader.finish(name, body, threads=THREADS, groups=groups, declarations=ACCUMULATE[word])]
