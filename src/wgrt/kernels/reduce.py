"""Choose how to run a reduction: by rows or by columns, and in two steps if its results are too few to fill a GPU."""

from __future__ import annotations

from dataclasses import dataclass, replace

from wgrt.ir import build, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel, group
from wgrt.ir.symbolic import Dim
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
    if not can_halve(kernel):
        return template(kernel, target)

    def in_two_steps() -> list[Launch]:
        first, second = halves(kernel, PARTS)
        own = target.with_small(first.root)
        return template(first, own) + template(second, own)

    long = build.reduced_size(reduction) - (LONG_ROW if by_rows else LONG_COLUMN)
    few = FEW_RESULTS // (4 if by_rows else 1) - reduction.size
    ladder = [(sym.all_of(long, few), in_two_steps), (variants.OTHERWISE, lambda: template(kernel, target))]
    return variants.first_that_holds(ladder)


def can_halve(kernel: Kernel) -> bool:
    (reduction, *others) = kernel.anchors
    return type(reduction) is graph.Reduce and not others and kernel.root.shape == reduction.shape


def halves(kernel: Kernel, parts: Dim | None = None) -> tuple[Kernel, Kernel]:
    """The kernel that reduces pieces, and the one that combines them. By default a short reduction has few pieces."""
    (reduction,) = kernel.anchors
    assert isinstance(reduction, graph.Reduce)
    if parts is None:
        piece = (LONG_ROW if build.is_row_reduction(reduction) else LONG_COLUMN) // 8
        parts = sym.minimum(sym.ceildiv(build.reduced_size(reduction), piece), PARTS)
    shape = tuple(parts if k == reduction.axes[-1] else dim for k, dim in enumerate(reduction.shape))
    with graph.originating(reduction.origin):
        partial = _partial(reduction, parts)
        total = replace(reduction, args=(views.reshape(partial, shape),), axes=reduction.axes[-1:])
    return group(partial, kernel.inputs), kernel.replacing(reduction, total, partial)


@dataclass(eq=False, repr=False)
class _Partial(graph.Reduce):
    """The reduction of each of some consecutive pieces, which take the place of the whole one's last axis."""


def _partial(reduction: graph.Reduce, parts: Dim) -> graph.Node:
    source, last = reduction.args[0], reduction.axes[-1]
    length = build.reduced_size(reduction)
    piece = sym.round_up(sym.ceildiv(length, parts), columns.STRIDE)
    shape = (*reduction.shape[:last], parts, piece, *reduction.shape[last + 1 :])
    own = graph.axes(shape)
    step = own[last] * piece + own[last + 1]
    along = iter(graph.unflatten(step, tuple(source.shape[k] for k in reduction.axes)))
    index = [next(along) if k in reduction.axes else own[k + (k > last)] for k in range(len(source.shape))]
    fill = fold.constant(build.identity(reduction.op, reduction.dtype), reduction.dtype)
    pieces = graph.View(shape, source.dtype, (source, fill), tuple(index), ((step, length),), None)
    return _Partial((*shape[: last + 1], 1, *shape[last + 2 :]), reduction.dtype, (pieces,), reduction.op, (last + 1,))
