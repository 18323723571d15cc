"""What the tiled matrix products share: which tile a workgroup takes, and its walk along `k`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.hooks import Matrices, Staged, render
from wgrt.wgsl.shader import Shader

ORIGIN = """
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} / {{ across }} * {{ m }}u;
let col0 = group % {{ across }} * {{ vectors }}u;
"""

# The next step's operands wait in registers while this one computes. With two stages of workgroup memory, a step needs
# one barrier. The first fetch can come before the loop, which runs faster, or be a trip of it, which compiles faster.
STEPS = """
#macro fetch(k, set=0)
{{ a[set].fetch("row0", "(%s) / %du" % (k, step // a[0].cols)) }}
{{ b[set].fetch(k, "col0") }}
#endmacro
#macro prepare(set=0)
{{ a[set].each(a[set].prepare) }}
{{ b[set].each(b[set].prepare) }}
#endmacro
#macro stash(set=0, at="stage")
{{ a[set].stash("tile", at) }}
{{ b[set].stash("tile", "%s + %du" % (at, b_start)) }}
#endmacro
#set turn = "stage = %du - stage;" % stage_size if stages == 2 else "workgroupBarrier();"
#for some in a + b
{{ some.declare() }}
#endfor
var stage = 0u;
#if order == "compact"
for (var k = {{ start }}; ; k += {{ step }}u) {
  if (k < {{ end }}) {
    {{ fetch("k") }}
  }
  if (k > {{ start }}) {
    {{ compute }}
  }
  if (k >= {{ end }}) { break; }
  {{ prepare() }}
  {{ turn }}
  {{ stash() }}
  workgroupBarrier();
}
#elif order == "plain"
{{ fetch(start) }}
for (var k = {{ start }} + {{ step }}u; k < {{ end }} + {{ step }}u; k += {{ step }}u) {
  {{ prepare() }}
  {{ stash() }}
  workgroupBarrier();
  if (k < {{ end }}) {
    {{ fetch("k") }}
  }
  {{ compute }}
  {{ turn }}
}
#elif order == "early"
{{ fetch(start) }}
{{ prepare() }}
for (var k = {{ start }} + {{ step }}u; k < {{ end }} + {{ step }}u + sizes.zero; k += {{ step }}u) {
  {{ stash() }}
  workgroupBarrier();
  if (k < {{ end }}) {
    {{ fetch("k") }}
  }
  {{ compute }}
  if (k < {{ end }}) {
    {{ prepare() }}
  }
  {{ turn }}
}
#elif order == "two"
{{ fetch(start) }}
if ({{ start }} + {{ step }}u < {{ end }}) {
  {{ fetch("%s + %du" % (start, step), 1) }}
}
for (var k = {{ start }}; k < {{ end }} + sizes.zero; k += {{ 2 * step }}u) {
  #for set in range(2)
  if (k + {{ set * step }}u >= {{ end }}) { break; }
  {{ prepare(set) }}
  {{ stash(set) }}
  if (k + {{ (2 + set) * step }}u < {{ end }}) {
    {{ fetch("k + %du" % ((2 + set) * step), set) }}
  }
  workgroupBarrier();
  {
    {{ compute }}
  }
  {{ turn }}
  #endfor
}
#elif order == "ahead"
{{ fetch(start) }}
if ({{ start }} + {{ step }}u < {{ end }}) {
  {{ fetch("%s + %du" % (start, step), 1) }}
}
{{ prepare() }}
{{ stash() }}
for (var k = {{ start }}; k < {{ end }} + sizes.zero; k += {{ 2 * step }}u) {
  #for set in range(2)
  if (k + {{ set * step }}u >= {{ end }}) { break; }
  if (k + {{ (2 + set) * step }}u < {{ end }}) {
    {{ fetch("k + %du" % ((2 + set) * step), set) }}
  } else {
    {% for name in a[set].names + b[set].names %}{{ name }} = {{ a[0].word }}(); {% endfor +%}
  }
  workgroupBarrier();
  {
    {{ compute }}
  }
  {{ prepare(1 - set) }}
  {{ turn }}
  {{ stash(1 - set) }}
  #endfor
}
#endif
"""
ORDER = ""


def operands(kernel: Kernel) -> tuple[Matrices, Matrices]:
    a, b = kernel.anchors[0].args
    return Matrices(a, len(b.shape) - 2), Matrices(b, len(b.shape) - 2)


def _grid(kernel: Kernel, m: int, n: int) -> tuple[Dim, Dim]:
    return sym.ceildiv(operands(kernel)[0].rows, m), sym.ceildiv(kernel.anchors[0].shape[-1], n)


def workgroups(kernel: Kernel, m: int, n: int) -> Dim:
    return operands(kernel)[0].batches * sym.product(_grid(kernel, m, n))


@dataclass(frozen=True)
class Walk:
    """`a` and `b` are one step's tiles. In a stage of the array `tile`, `b` starts at `b_start`."""

    shader: Shader
    kernel: Kernel
    a: Staged
    b: Staged
    b_start: int
    stage_size: int
    stages: int

    def origin(self) -> str:
        """Statements that define `batch`, `row0` and `col0`, which counts vectors."""
        size, step = self.shader.size, self.b.rows
        down, across = _grid(self.kernel, self.a.rows, self.b.cols * step // self.a.cols)
        holes = {"tiles": size(down * across), "across": size(across)}
        return render(ORIGIN, **holes, m=self.a.rows, vectors=self.b.cols)

    @property
    def depth(self) -> str:
        return self.shader.size(operands(self.kernel)[1].rows)

    def steps(self, caller: Callable[[], str], start: str = "0u", end: str = "", order: str = "plain") -> str:
        """The loop, for a template's `call` block, which computes on the tiles at `stage`."""
        order = ORDER or order
        sets = ["next", "later"][: 1 + (order in ("two", "ahead"))]
        a, b = ([replace(tile, registers=name) for name in sets] for tile in (self.a, self.b))
        holes = {"a": a, "b": b, "start": start, "end": end or self.depth, "compute": caller().strip()}
        return render(STEPS, **vars(self) | holes, step=self.b.rows, order=order)
