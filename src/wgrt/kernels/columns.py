"""A reduction that keeps the innermost axis: depthwise convolution, pooling, column sums and matvec.

Neighbouring threads take neighbouring vectors of the result, so their loads coalesce. A window is summed by one
thread. A long column is cut into slices, one for each thread of a workgroup that shares the vector.
"""

from __future__ import annotations

from wgrt.ir import build, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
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


def launches(kernel: Kernel, target: Target, scratch: frozenset[graph.Node] = frozenset()) -> list[Launch]:
    (reduction,) = kernel.anchors
    assert isinstance(reduction, graph.Reduce)
    length, vectors = build.reduced_size(reduction), sym.ceildiv(reduction.size, 4)

    def writer(slices: int = 1, run: int = 1) -> variants.Writer:
        return lambda: [_Column(kernel, reduction, Shader(target, scratch)).write(slices, run)]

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


class _Column:
    def __init__(self, kernel: Kernel, reduction: graph.Reduce, shader: Shader) -> None:
        self.kernel, self.reduction, self.shader = kernel, reduction, shader
        innermost = next(dim for dim in reversed(reduction.shape) if dim != 1)
        self.lanes = 4 if innermost % 4 == 0 and writes_vectors(kernel) else 1
        self.body = Emitter(shader, kernel.inputs, self.lanes)
        self.type = types.name(reduction.dtype, self.lanes)

    def write(self, slices: int, run: int) -> Launch:
        body, reduction, root = self.body, self.reduction, self.kernel.root
        width, along = THREADS // slices, _run_axis(reduction) if run > 1 else None
        grid = tuple(sym.ceildiv(dim, run) if k == along else dim for k, dim in enumerate(reduction.shape))
        count = sym.product(grid) // self.lanes
        body.add(f"let item = group * {width}u + t % {width}u;")
        item = body.index(f"min(item, {body.integer(count - 1)})", count)
        places = [graph.unflatten(item * self.lanes + body.lane, grid)]
        if along is not None:
            # The last run moves back to end at the edge, and writes some elements a second time.
            (place,), starts = places, sym.maximum(reduction.shape[along] - run + 1, 1)
            first = body.index(f"min({body.integer(place[along] * run)}, {body.integer(starts - 1)})", starts)
            places = [(*place[:along], first + k, *place[along + 1 :]) for k in range(run)]
        start = f"{self.type}({types.literal(build.identity(reduction.op, reduction.dtype), reduction.dtype)})"
        totals = [body.var(start, "total") for _ in places]
        if slices == 1:
            self._whole(places, totals)
        else:
            self._sliced(places[0], totals[0], slices)
        with body.scope(f"if (item < {body.integer(count)} && t < {width}u)"):
            for place, total in zip(places, totals):
                body.known[reduction] = Term(total, self.lanes > 1)
                offset = graph.flatten(place, reduction.shape)
                position = place if root.shape == reduction.shape else graph.unflatten(offset, root.shape)
                body.store(self.kernel.output, offset, body.vector(root, position))
        shared = f"var<workgroup> parts: array<{self.type}, {THREADS}>;" if slices > 1 else ""
        name = f"columns {slices}" if slices > 1 else f"windows {run}"
        return self.shader.finish(
            name, body.text(), threads=THREADS, groups=sym.ceildiv(count, width), declarations=shared
        )

    def _combine(self, total: str, value: str) -> None:
        op, dtype = self.reduction.op, self.reduction.dtype
        self.body.add(f"{total} = {operations.apply(op, [total, value], dtype, dtype, self.lanes)};")

    def _term(self, place: Position, step: Dim) -> str:
        source, axes = self.reduction.args[0], self.reduction.axes
        along = iter(graph.unflatten(step, tuple(source.shape[k] for k in axes)))
        return self.body.vector(source, tuple(next(along) if k in axes else x for k, x in enumerate(place)))

    def _whole(self, places: list[Position], totals: list[str]) -> None:
        last = self.reduction.args[0].shape[self.reduction.axes[-1]]
        inner = last if isinstance(last, int) and last <= UNROLLED else 1
        with self.body.loop(build.reduced_size(self.reduction) // inner) as outer:
            for k in range(inner):
                for place, total in zip(places, totals):
                    self._combine(total, self._term(place, outer * inner + k))

    def _sliced(self, place: Position, total: str, slices: int) -> None:
        body, width = self.body, THREADS // slices
        length = build.reduced_size(self.reduction)
        inner = STRIDE if length % STRIDE == 0 and sym.proves(length - STRIDE * slices // 2) else 1
        with body.loop(length // inner, f"t / {width}u", slices) as step:
            for k in range(inner):
                self._combine(total, self._term(place, step * inner + k))
        span = THREADS
        while span > width:  # a tree of radix 8
            kept = max(width, span // 8)
            body.add(f"if (t >= {kept}u && t < {span}u) {{ parts[t] = {total}; }}\nworkgroupBarrier();")
            with body.scope(f"if (t < {kept}u)"):
                for offset in range(kept, span, kept):
                    self._combine(total, body.let(f"parts[t + {offset}u]"))
            span = kept
