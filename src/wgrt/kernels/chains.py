"""Which neighbouring kernels run as one `Chain`.

A chain saves the dispatches between its steps, and their trips through memory. But each workgroup reads all of every
weight, so it suits narrow layers. There are two kinds:

- a tall one has a product among its steps, and a workgroup takes several rows, such as the pixels of an image;
- a flat one is so small that a workgroup takes a single row, such as the means of one image's channels.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import takewhile

from wgrt.ir import build, dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels import columns, matvec, reduce
from wgrt.kernels.chain import Chain, leading, slab_sizes, width
from wgrt.kernels.hooks import writes_vectors
from wgrt.kernels.matmul_slab import Room
from wgrt.wgsl.capabilities import Capabilities

MAX_STEPS = 5

# Work is counted in the multiplications of a product, of which a workgroup does some 130,000 a microsecond.
TERM = 8  # what a term of a reduction costs, since nothing that it loads is used twice
ELEMENT = 32  # and an element of a result
OTHER_STEP = 400_000  # the work that a workgroup may have for each step but a product: what its dispatch would cost
LIGHT = 600_000  # the work that a workgroup is given, if there is a choice

HEIGHTS = (32, 16, 8)
WINDOW = 16  # terms, above which `columns` is faster, since it shares the loads of neighbouring windows
# Tiles are better at a great deal of work. This is the most that a tall chain takes, with and without matrix units.
MOST_WORK = 1 << 29
MOST_HALF_WORK = 1 << 26
NARROW = 40_000  # work for each row, up to which tiles of floats are no better at any size

ONE_WAVE = 128  # rows of a flat chain
POOLED = 32  # terms of a reduction, from which its results are taken to be few
MAX_POOLED_ROWS = 4096


@dataclass(frozen=True)
class Budget:
    """What a workgroup of a tall chain may take. Memory is counted in vectors."""

    threads: int
    product_step: int  # work, for each product
    memory: int
    spare: range


ON_GPU = Budget(256, 900_000, 2048, range(256, 1025))
# SwiftShader takes about 1.5 ms to compile each vector of workgroup memory, and has few workgroups to keep busy.
ON_CPU = Budget(16, 1_800_000, 320, range(64, 65))


def join(stages: Sequence[Sequence[Kernel]], roots: Collection[Node], caps: Capabilities) -> list[list[Kernel]]:
    """The kernels of each stage, with chains in the place of their steps, or before them if the sizes decide."""
    readers = Counter(roots) + Counter(node for stage in stages for kernel in stage for node in kernel.inputs)
    return [list(_Joiner(readers, caps).join(stage)) for stage in stages]


class _Joiner:
    def __init__(self, readers: Counter[Node], caps: Capabilities) -> None:
        self.readers, self.caps, self.budget = readers, caps, ON_CPU if caps.on_cpu else ON_GPU

    def join(self, kernels: Sequence[Kernel]) -> Iterator[Kernel]:
        start = 0
        while start < len(kernels):
            run = _connected(kernels[start : start + MAX_STEPS])
            options = filter(None, [self._tall(run), self._flat(run)] if len(run) > 1 else [])
            chain = max(options, key=lambda chain: len(chain.steps), default=None)
            if chain is None:
                yield kernels[start]
            else:
                yield from (*chain.before, chain)
                yield from (replace(step, when=sym.negate(chain.when)) for step in chain.steps if chain.when != 0)
            start += len(chain.steps) if chain else 1

    def _tall(self, run: Sequence[Kernel]) -> Chain | None:
        product = next(filter(None, map(_product, run)), None)
        if product is None:
            return None
        rows, caps = sym.product(product.shape[:-1]), self.caps
        for steps in _local_runs(list(takewhile(lambda step: _suits_tall(step, rows), run)), rows):
            products, work = list(filter(None, map(_product, steps))), sum(_work(step, rows) for step in steps)
            if not products:
                break
            when: Dim = 0
            if caps.matrix is not None and any(node.dtype == dtypes.F16 for node in products):
                when = MOST_HALF_WORK // work - rows
            elif work > NARROW and not caps.on_cpu:
                when = MOST_WORK // work - rows
            allowed = self.budget.product_step * len(products) + OTHER_STEP * (len(steps) - len(products))
            for height in _heights(rows, work):
                chain = height * work <= allowed and self._chain(steps, rows, height)
                if chain and not sym.proves(sym.negate(when)):
                    return replace(chain, when=sym.all_of(when))
        return None

    def _flat(self, run: Sequence[Kernel]) -> Chain | None:
        """It may begin with a long reduction, whose pieces are then reduced by a dispatch before it."""
        head = run[0].anchors[0] if run[0].anchors else None
        pooling = (
            head if isinstance(head, graph.Reduce) and sym.estimate(build.reduced_size(head), 256) >= POOLED else None
        )
        first = run[1].output.shape[:1]
        for rows in dict.fromkeys([sym.product(first), 1]):
            if not sym.proves(ONE_WAVE - rows) and not (pooling and sym.as_atom(rows) and _product(run[1])):
                continue
            if leading(run[0].output, rows) is None or _work(run[1], rows) > 2 * OTHER_STEP:
                continue
            before: list[Kernel] = []
            steps = [matvec.as_sum(step) if _product(step) else step for step in run]
            if pooling and _work(run[0], rows) > OTHER_STEP and reduce.can_halve(run[0]):
                *before, steps[0] = reduce.halves(run[0])
            for local in _local_runs(steps, rows):
                chain = sum(_work(step, rows) for step in local) <= OTHER_STEP * len(local) and self._chain(
                    local, rows, 1
                )
                if chain and guards.at_most(rows, MAX_POOLED_ROWS):
                    return replace(chain, before=tuple(before))
        return None

    def _chain(self, steps: Sequence[Kernel], rows: Dim, height: int) -> Chain | None:
        """If the device has the bindings and the workgroup memory for it."""
        caps, budget, reads = self.caps, self.budget, Counter(node for step in steps for node in step.inputs)
        results = [step.output for step in steps]
        inputs, stored = frozenset(reads.keys() - results), frozenset(n for n in results if self.readers[n] > reads[n])
        held, memory = (
            sum(-(-size // 4) for size in slab_sizes(steps, rows, height).values()),
            caps.workgroup_bytes // 16,
        )
        if height == 1:
            room = Room(1, columns.THREADS, 0)
            fits = memory - held >= columns.THREADS * sum(len(step.anchors) for step in steps)
        else:
            room = Room(height, budget.threads, min(min(memory, budget.memory) - held, budget.spare[-1]))
            fits = room.spare in budget.spare
        anchors = tuple(node for step in steps for node in step.anchors)
        chain = Chain(
            steps[-1].root, inputs, anchors, results[-1], steps=tuple(steps), stored=stored, rows=rows, room=room
        )
        bindings = fits and sum(map(caps.pages, [*inputs, *stored])) + checks_indices(chain)
        return chain if fits and bindings <= caps.storage_buffers else None


def checks_indices(chain: Chain) -> bool:
    """Whether it binds the status word."""
    return any(isinstance(node, graph.Map) and node.op == "check" for node in chain.nodes())


def _product(kernel: Kernel) -> Node | None:
    return next((node for node in kernel.anchors if isinstance(node, graph.MatMul)), None)


def _connected(kernels: Sequence[Kernel]) -> Sequence[Kernel]:
    """The first of some kernels that can be steps, as long as each reads the result of an earlier one."""
    for count, kernel in enumerate(kernels):
        if not _can_be_step(kernel) or (count and kernel.inputs.isdisjoint(k.output for k in kernels[:count])):
            return kernels[:count]
    return kernels


def _can_be_step(kernel: Kernel) -> bool:
    match kernel.anchors:
        case ():
            known = not isinstance(kernel.root, graph.Update)
        case (graph.MatMul() as product,):
            known = dtypes.is_float(product.dtype)
        case (graph.Reduce() as first, *others):  # but not a norm, whose reductions wait for each other
            known = kernel.root.shape == first.shape and not (others and build.is_row_reduction(first))
        case _:
            known = False
    return known and writes_vectors(kernel)


def _suits_tall(step: Kernel, rows: Dim) -> bool:
    match step.anchors:
        case (graph.MatMul(args=(a, b)),):
            whole = len(b.shape) == 2 and all(isinstance(dim, int) and dim % 4 == 0 for dim in b.shape)
            return whole and b in step.inputs and sym.product(a.shape[:-1]) == rows
        case (graph.Reduce() as first, *_):
            return sym.proves(WINDOW - build.reduced_size(first))
    return True


def _heights(rows: Dim, work: int) -> list[int]:
    """The tallest first. Few rows are spread over more workgroups."""
    least = 4 if sym.proves(4 * ONE_WAVE - rows) else HEIGHTS[-1]
    return [*(h for h in HEIGHTS if h * work <= LIGHT and not sym.proves(h * ONE_WAVE - 1 - rows)), least]


def _work(step: Kernel, rows: Dim) -> int:
    """For each row, at most."""
    results = width(step.output, rows)
    work = ELEMENT * results
    for node in step.anchors:
        work += results * (
            TERM * build.reduced_size(node) if isinstance(node, graph.Reduce) else node.args[0].shape[-1]
        )
    return sym.value_range(work)[1]


def _local_runs(steps: Sequence[Kernel], rows: Dim) -> Iterator[Sequence[Kernel]]:
    """The runs of two or more steps from the first on, in which no row needs another. The longest comes first."""
    results: set[Node] = set()
    for step in steps:
        if leading(step.output, rows) is None or not isinstance(width(step.output, rows), int):
            break
        if results and rows != 1 and not _reads_own_row(step, results, rows):
            break
        results.add(step.output)
    return (steps[:count] for count in range(len(results), 1, -1))


def _reads_own_row(step: Kernel, results: set[Node], rows: Dim) -> bool:
    derived = set(results)
    for node in step.nodes():
        for arg in derived.intersection(node.args):
            if not _keeps_rows(node, arg, rows):
                return False
            derived.add(node)
    return True


def _keeps_rows(node: Node, arg: Node, rows: Dim) -> bool:
    own, theirs = leading(node, rows), leading(arg, rows)
    if own is None or theirs is None:
        return False
    match node:
        case graph.View():
            row = graph.flatten(graph.axes(node.shape)[:own], node.shape[:own])
            return graph.flatten(node.index[:theirs], arg.shape[:theirs]) == row
        case graph.Concat():
            return node.axis >= max(own, theirs)
        case graph.Reduce():
            return node.axes[0] >= theirs
        case graph.MatMul() | graph.Gather():  # which read any row of one argument
            return arg is not node.args[isinstance(node, graph.MatMul)]
    return isinstance(node, graph.Map)
