"""Choose how to run a reduction: by rows or by columns, and in two steps if its results are too few to fill a GPU."""

from __future__ import annotations

from wgrt.ir import build, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel, group
from wgrt.kernels import columns, rows, variants
from wgrt.wgsl.shader import Launch, Target

PARTS = 128
FEW_RESULTS = 1024
LONG_ROW = 1 << 15
LONG_COLUMN = 1 << 12


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    reduction = kernel.anchors[0]
    assert isinstance(reduction, graph.Reduce)
    by_rows = build.is_row_reduction(reduction)
    template = rows.launches if by_rows else columns.launches
    if len(kernel.anchors) > 1 or kernel.root.shape != reduction.shape:
        return template(kernel, target)

    def in_two_steps() -> list[Launch]:
        partial = _partial(reduction)
        scratch = frozenset([partial])
        shape = tuple(PARTS if k == reduction.axes[-1] else dim for k, dim in enumerate(reduction.shape))
        total = build.reduce(reduction.op, views.reshape(partial, shape), reduction.axes)
        first, second = group(partial, kernel.inputs), kernel.replacing(reduction, total, partial)
        return template(first, target, scratch) + template(second, target, scratch)

    long = build.reduced_size(reduction) - (LONG_ROW if by_rows else LONG_COLUMN)
    few = FEW_RESULTS // (4 if by_rows else 1) - reduction.size
    ladder = [(sym.all_of(long, few), in_two_steps), (variants.OTHERWISE, lambda: template(kernel, target))]
    return variants.first_that_holds(ladder)


def _partial(reduction: graph.Reduce) -> graph.Node:
    """The reduction of each of PARTS consecutive pieces, which take the place of its last axis."""
    source, last = reduction.args[0], reduction.axes[-1]
    length = build.reduced_size(reduction)
    piece = sym.ceildiv(length, 4 * PARTS) * 4
    shape = (*reduction.shape[:last], PARTS, piece, *reduction.shape[last + 1 :])
    own = graph.axes(shape)
    step = own[last] * piece + own[last + 1]
    along = iter(graph.unflatten(step, tuple(source.shape[k] for k in reduction.axes)))
    index = [next(along) if k in reduction.axes else own[k + (k > last)] for k in range(len(source.shape))]
    fill = fold.constant(build.identity(reduction.op, reduction.dtype), reduction.dtype)
    pieces = graph.View(shape, source.dtype, (source, fill), tuple(index), ((step, length),), None)
    return graph.Reduce(
        (*shape[: last + 1], 1, *shape[last + 2 :]), reduction.dtype, (pieces,), reduction.op, (last + 1,)
    )
