"""A reduction that keeps the innermost axis: depthwise convolution, pooling, column sums and matvec.

Neighbouring threads take neighbouring vectors of the result, so their loads coalesce. A window is summed by one
thread. A long column is cut into slices, one for each thread of a workgroup that shares the vector.
"""

from __future__ import annotations

from wgrt.ir import build, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Shape
from wgrt.kernels import variants
from wgrt.kernels.hooks import writes_vectors
from wgrt.wgsl import operations, types
from wgrt.wgsl.emitter import Emitter, Position, Term
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256
WINDOW = 64  # elements, up to which a column takes one thread
BUSY = 1 << 16  # threads that fill a large GPU
UNROLLED = 11  # the longest last axis of a window that is written out
STRIDE = 8  # consecutive terms that a slice takes: their loads overlap, and share a word of packed weights
RUN = 4  # neighbouring windows in one thread, which share most of their loads and all of their weights

Totals = dict[tuple[Position, graph.Reduce], str]  # the variable of each sum that a thread keeps


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    reduction = kernel.anchors[0]
    assert isinstance(reduction, graph.Reduce)
    length, vectors = build.reduced_size(reduction), sym.ceildiv(reduction.size, 4)

    def writer(slices: int = 1, run: int = 1) -> variants.Writer:
        return lambda: [Columns(kernel, Shader(target)).write(slices, run)]

    if sym.proves(WINDOW - length):
        along = _run_axis(reduction)
        runs = -1 if along is None else sym.all_of(reduction.shape[along] - RUN, vectors - BUSY)
        return variants.first_that_holds([(runs, writer(run=RUN)), (variants.OTHERWISE, writer())])
    # Four vectors side by side fill two memory sectors; more slices than that allows would waste bandwidth.
    ladder = [(vectors - BUSY, writer()), (vectors - 4096, writer(16)), (variants.OTHERWISE, writer(64))]
    return variants.first_that_holds(ladder)


def _run_axis(reduction: graph.Reduce) -> int | None:
    """The axis along which windows overlap: the last one before those that are reduced."""
    before = [k for k in range(reduction.axes[0]) if reduction.shape[k] != 1]
    return before[-1] if before else None


class _RowReader(Emitter):
    """Serves neighbouring loads that all lanes share, such as those of a matvec's vector, from one vector load."""

    def _load(self, node: graph.Node, position: Position) -> Term:
        offset = graph.flatten(position, node.shape)
        if self._varies([offset]) or not isinstance(part := offset % 4, int) or node.shape[-1:] == (1,):
            return super()._load(node, position)
        if types.is_wide(node.dtype) or self._only_lane is not None:
            return super()._load(node, position)
        return Term(f"{self.let(self.shader.buffer(node).read(self.integer(offset // 4), 4))}[{part}]")


class Columns:
    def __init__(self, kernel: Kernel, shader: Shader, vectors: bool = True, stem: str = "total") -> None:
        """`stem` starts the names of its sums, and of its workgroup memory."""
        self.kernel, self.shader, self.stem = kernel, shader, stem
        self.reductions = [node for node in kernel.anchors if isinstance(node, graph.Reduce)]
        self.first = self.reductions[0]
        self.innermost = max((k for k, dim in enumerate(self.first.shape) if dim != 1), default=0)
        self.lanes = 4 if vectors and self.first.shape[self.innermost] % 4 == 0 and writes_vectors(kernel) else 1
        self.body = _RowReader(shader, kernel.inputs, self.lanes)

    def _lanes(self, reduction: graph.Reduce) -> int:
        """A sum that is the same for every column, as a norm's is, is kept once."""
        return self.lanes if self.innermost in views.used_axes(reduction.args[0]) else 1

    def _type(self, reduction: graph.Reduce) -> str:
        return types.name(reduction.dtype, self._lanes(reduction))

    def write(self, slices: int, run: int) -> Launch:
        width, count = THREADS // slices, sym.product(self._grid(run)) // self.lanes
        self.body.add(f"let item = group * {width}u + t % {width}u;")
        shared = self.compute(self.body.integer(count), slices, run)
        name, groups = f"columns {slices}" if slices > 1 else f"windows {run}", sym.ceildiv(count, width)
        return self.shader.finish(name, self.body.text(), threads=THREADS, groups=groups, declarations=shared)

    def _grid(self, run: int) -> Shape:
        along = _run_axis(self.first) if run > 1 else None
        return tuple(sym.ceildiv(dim, run) if k == along else dim for k, dim in enumerate(self.first.shape))

    def compute(self, end: str, slices: int, run: int = 1) -> str:
        """Add the statements for one `item`, which is stored if it is less than `end`. Gives the declarations."""
        body, shape, root = self.body, self.first.shape, self.kernel.root
        width, along, grid = THREADS // slices, _run_axis(self.first) if run > 1 else None, self._grid(run)
        item = body.index(f"min(item, {end} - 1u)", sym.product(grid) // self.lanes)
        places = [graph.unflatten(item * self.lanes + body.lane, grid)]
        if along is not None:
            # The last run moves back to end at the edge, and writes some elements a second time.
            (place,), starts = places, sym.maximum(shape[along] - run + 1, 1)
            first = body.index(f"min({body.integer(place[along] * run)}, {body.integer(starts - 1)})", starts)
            places = [(*place[:along], first + k, *place[along + 1 :]) for k in range(run)]
        totals = {
            (place, r): body.var(f"{self._type(r)}({types.literal(build.identity(r.op, r.dtype), r.dtype)})", self.stem)
            for place in places
            for r in self.reductions
        }
        self._accumulate(totals, slices)
        shared = self._join_slices(totals, width) if slices > 1 else ""
        with body.scope(f"if (item < {end} && t < {width}u)"):
            for place in places:
                body.known = {r: Term(totals[place, r], self._lanes(r) > 1) for r in self.reductions}
                offset = graph.flatten(place, shape)
                position = place if root.shape == shape else graph.unflatten(offset, root.shape)
                body.store(self.kernel.output, offset, body.vector(root, position))
        return shared

    def _combine(self, reduction: graph.Reduce, total: str, value: str) -> None:
        op, dtype = reduction.op, reduction.dtype
        self.body.add(f"{total} = {operations.apply(op, [total, value], dtype, dtype, self._lanes(reduction))};")

    def _accumulate(self, totals: Totals, slices: int) -> None:
        body, axes, length = self.body, self.first.axes, build.reduced_size(self.first)
        window = tuple(self.first.args[0].shape[k] for k in axes)
        if slices == 1 and isinstance(window[-1], int) and window[-1] <= UNROLLED:
            inner = window[-1]
        else:
            inner = STRIDE if length % STRIDE == 0 and sym.estimate(length, 256) >= STRIDE * slices // 2 else 1
        with body.loop(length // inner, f"t / {THREADS // slices}u" if slices > 1 else "0u", slices) as outer:
            for k in range(inner):
                for (place, reduction), total in totals.items():
                    along = iter(graph.unflatten(outer * inner + k, window))
                    position = tuple(next(along) if axis in axes else x for axis, x in enumerate(place))
                    term = reduction.args[0], position
                    self._combine(
                        reduction, total, body.vector(*term) if self._lanes(reduction) > 1 else body.value(*term).text
                    )

    def _join_slices(self, totals: Totals, width: int) -> str:
        """A tree of radix 8. Gives the declarations of its workgroup memory."""
        body, span = self.body, THREADS
        while span > width:
            kept = max(width, span // 8)
            shares = " ".join(f"{total}_parts[t] = {total};" for total in totals.values())
            body.add(f"if (t >= {kept}u && t < {span}u) {{ {shares} }}\nworkgroupBarrier();")
            with body.scope(f"if (t < {kept}u)"):
                for offset in range(kept, span, kept):
                    for (_, reduction), total in totals.items():
                        self._combine(reduction, total, body.let(f"{total}_parts[t + {offset}u]"))
            span = kept
        arrays = (f"{total}_parts: array<{self._type(r)}, {THREADS}>" for (_, r), total in totals.items())
        return "\n".join(f"var<workgroup> {array};" for array in arrays)
