"""What the tiled matrix products share: which tile a workgroup takes, and its walk along `k`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.hooks import Matrices, Staged, render
from wgrt.wgsl.shader import Shader

FEW_STEPS = 16

ORIGIN = """
let batch = group / {{ tiles }};
let row0 = group % {{ tiles }} / {{ across }} * {{ m }}u;
let tile_col = group % {{ across }};
let col0 = tile_col * {{ n // 4 }}u;
"""

# The next step's operands wait in registers while this one computes; a second step ahead gains nothing. With two stages
# of workgroup memory, a step needs one barrier. The first fetch can come before the loop or, where the hooks are long,
# be a trip of it. The zero hides the trips of a long loop from the driver, which then spends fewer registers on it.
STEPS = """
#macro fetch(k)
{{ a.fetch("row0", "%s / %du" % (k, step // a.cols)) }}
{{ b.fetch("%s / %du" % (k, step // b.rows), "tile_col * %du" % b.cols) }}
#endmacro
#set stash
{{ a.stash("tile", "stage") }}
{{ b.stash("tile", "stage + %du" % b_start) }}
workgroupBarrier();
#endset
#set turn = "stage = %du - stage;" % stage_size if stages == 2 else "workgroupBarrier();"
{{ a.declare() }}
{{ b.declare() }}
var stage = 0u;
#if compact
for (var k = {{ start }}; ; k += {{ step }}u) {
  if (k < {{ end }}) {
    {{ fetch("k") }}
  }
  if (k > {{ start }}) {
    {{ compute }}
  }
  if (k >= {{ end }}) { break; }
  {{ prepare }}
  {{ turn }}
  {{ stash }}
}
#else
{{ fetch(start) }}
for (var k = {{ start }} + {{ step }}u; k < {{ end }} + {{ step }}u; k += {{ step }}u{{ " + sizes.zero" if long }}) {
  {{ prepare }}
  {{ stash }}
  if (k < {{ end }}) {
    {{ fetch("k") }}
  }
  {{ compute }}
  {{ turn }}
}
#endif
"""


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
    n: int  # the columns of a tile of results
    step: int  # along the rows of the right operand
    a: Staged
    b: Staged
    b_start: int
    stage_size: int
    stages: int

    def origin(self) -> str:
        """Statements that define `batch`, `row0` and `col0`, which counts vectors of four."""
        size, (down, across) = self.shader.size, _grid(self.kernel, self.a.rows, self.n)
        holes = {"tiles": size(down * across), "across": size(across)}
        return render(ORIGIN, **holes, m=self.a.rows, n=self.n)

    @property
    def depth(self) -> str:
        return self.shader.size(operands(self.kernel)[1].rows)

    def steps(
        self, caller: Callable[[], str], start: str = "0u", end: str = "", prepare: str = "", compact: bool = False
    ) -> str:
        """The loop, for a template's `call` block, which computes on the tiles at `stage`.

        `prepare` works on a step's operands before they leave the registers.
        """
        holes = {"start": start, "end": end or self.depth, "prepare": prepare, "compute": caller().strip()}
        long = sym.estimate(operands(self.kernel)[1].rows) > FEW_STEPS * self.step
        return render(STEPS, **vars(self), **holes, compact=compact, long=long)
