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
from wgrt.ir.kernel import Kernel, readers_of
from wgrt.ir.symbolic import Dim
from wgrt.kernels import columns, reduce
from wgrt.kernels.chain.locality import leading, local_runs, width
from wgrt.kernels.chain.product import Room
from wgrt.kernels.chain.template import Chain, by_rows, product_of, slab_sizes
from wgrt.kernels.hooks import writes_vectors
from wgrt.kernels.matmul import matvec
from wgrt.kernels.matmul.tiles import WAVE
from wgrt.wgsl.capabilities import Capabilities

MAX_STEPS = 5

# Work is counted in the multiplications of a product. A workgroup of a large GPU does some 70,000 a microsecond.
TERM = 16  # what a term of a reduction costs, since nothing that it loads is used twice
ELEMENT = 32  # and an element of a result

# Flat chains
FLAT_STEP = 900_000  # the work that a workgroup may have for each step, and half as much for the first
FLAT_ELEMENT = 128  # with one workgroup, nothing hides the wait for its loads
POOLED = 32  # terms of a reduction, from which its results are taken to be few
MAX_POOLED_ROWS = 4096

# Tall chains
HEIGHTS = (32, 16, 8)
WINDOW = 16  # terms, above which `columns` is faster, since it shares the loads of neighbouring windows
OTHER_STEP = 400_000  # the work that a workgroup may have for each step but a product
LIGHT = 600_000  # the work that a workgroup is given, if there is a choice
HEAVY = 1_200_000  # and that from which it must not share a core
NARROW = 10_000  # multiplications for each row, up to which tiles are bound by memory, and no faster at any size
# Tiles multiply twice as fast. These many multiplications in all cost what is saved with the dispatch of a product, or
# of another step, or of any step where the tiles would be of float16 on matrix units.
SAVED_BY_PRODUCT, SAVED_BY_OTHER, SAVED_ON_UNITS = 200_000_000, 70_000_000, 24_000_000


@dataclass(frozen=True)
class Budget:
    """What a workgroup of a tall chain may take. Memory is counted in vectors."""

    threads: int
    product_step: int  # work, for each product
    memory: int
    spare: range


ON_GPU = Budget(256, 900_000, 2048, range(256, 1025))
# SwiftShader takes about 1.5 ms to compile each vector of workgroup memory, and has few cores to keep busy.
ON_CPU = Budget(16, 1_800_000, 320, range(64, 65))


def join(stages: Sequence[Sequence[Kernel]], roots: Collection[Node], caps: Capabilities) -> list[list[Kernel]]:
    """The kernels of each stage, with chains in the place of their steps, or before them if the sizes decide."""
    readers = readers_of(stages, roots)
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
        first = next(filter(None, map(product_of, run)), None)
        if first is None or not sym.proves(self.budget.product_step - first.args[1].size):
            return None
        rows, budget = sym.product(first.shape[:-1]), self.budget
        for steps in local_runs(list(takewhile(lambda step: self._suits_tall(step, rows), run)), rows):
            work, products = sum(_work(step, rows) for step in steps), sum(map(bool, map(product_of, steps)))
            allowed = budget.product_step * products + OTHER_STEP * (len(steps) - products)
            for height in _heights(rows, work) if products else ():
                if height * work > allowed or sym.proves(sym.negate(when := self._wins(steps, rows, height, work))):
                    continue
                free = min(self._free(steps, rows, height), budget.memory - _held(steps, rows, height))
                room = Room(height, budget.threads, min(free, budget.spare[-1]))
                if room.spare in budget.spare and (chain := self._bound(steps, rows, room)):
                    return replace(chain, when=when)
        return None

    def _suits_tall(self, step: Kernel, rows: Dim) -> bool:
        match step.anchors:
            case (graph.MatMul(args=(a, b)),):
                whole = len(b.shape) == 2 and all(isinstance(dim, int) and dim % 4 == 0 for dim in b.shape)
                return whole and b in step.inputs and sym.product(a.shape[:-1]) == rows
            case (graph.Reduce(), *_) if by_rows(step, rows):
                return not self.caps.on_cpu
            case (graph.Reduce() as first, *_):
                return _sums_once(step) and sym.proves(WINDOW - build.reduced_size(first))
        return True

    def _wins(self, steps: Sequence[Kernel], rows: Dim, height: int, work: int) -> Dim:
        """The condition under which a tall chain is faster than its steps."""
        products = list(filter(None, map(product_of, steps)))
        multiplications = sum(sym.estimate(product.args[1].size) for product in products)
        if self.caps.matrix is not None and any(product.dtype == dtypes.F16 for product in products):
            saved = SAVED_ON_UNITS * (len(steps) - 1)
        elif multiplications > NARROW and not self.caps.on_cpu:
            saved = SAVED_BY_PRODUCT * (len(products) - 1) + SAVED_BY_OTHER * (len(steps) - len(products))
        else:
            return 0
        most = saved // multiplications
        return sym.all_of((min(most, WAVE * height) if height * work > HEAVY else most) - rows)

    def _flat(self, run: Sequence[Kernel]) -> Chain | None:
        """It may begin with a long reduction, whose pieces are then reduced by a dispatch before it."""
        run = list(takewhile(_sums_once, run))
        pools = len(run) > 1 and _is_pooling(run[0])
        for rows in dict.fromkeys([sym.product(run[1].output.shape[:1]), 1]) if len(run) > 1 else ():
            few = sym.proves(WAVE - rows) or (pools and sym.as_atom(rows) and product_of(run[1]))
            if not few or leading(run[0].output, rows) is None or _work(run[1], rows, FLAT_ELEMENT) > 2 * FLAT_STEP:
                continue
            before: list[Kernel] = []
            steps = [matvec.as_sum(step) if product_of(step) else step for step in run]
            if pools and _work(run[0], rows, FLAT_ELEMENT) > FLAT_STEP and reduce.can_halve(run[0]):
                *before, steps[0] = reduce.halves(run[0])
            for local in local_runs(steps, rows):
                light = sum(_work(step, rows, FLAT_ELEMENT) for step in local) <= FLAT_STEP * (len(local) - 0.5)
                if light and self._free(local, rows, 1) >= 0:
                    chain = self._bound(local, rows, Room(1, columns.THREADS, 0))
                    if chain and guards.at_most(rows, MAX_POOLED_ROWS):
                        return replace(chain, before=tuple(before))
        return None

    def _free(self, steps: Sequence[Kernel], rows: Dim, height: int) -> int:
        """The vectors of workgroup memory that the slabs and the threads' shares of reductions leave."""
        sums = (len(step.anchors) for step in steps if height == 1 or by_rows(step, rows))
        shares = sum(sums) * (columns.THREADS if height == 1 else self.budget.threads // 4)
        return self.caps.workgroup_bytes // 16 - _held(steps, rows, height) - shares

    def _bound(self, steps: Sequence[Kernel], rows: Dim, room: Room) -> Chain | None:
        """The chain, if the device has the bindings for it."""
        chain = Chain.of(steps, self.readers, rows=rows, room=room)
        return chain if chain.bindings(self.caps.pages) <= self.caps.storage_buffers else None


def _connected(kernels: Sequence[Kernel]) -> Sequence[Kernel]:
    """The first of some kernels that can be steps, as long as each reads the result of an earlier one."""
    for count, kernel in enumerate(kernels):
        if not _can_be_step(kernel) or (count and kernel.inputs.isdisjoint(k.output for k in kernels[:count])):
            return kernels[:count]
    return kernels


def _can_be_step(kernel: Kernel) -> bool:
    if not writes_vectors(kernel) or isinstance(kernel.root, graph.Update):
        return False
    product = product_of(kernel)
    return dtypes.is_float(product.dtype) if product else all(isinstance(n, graph.Reduce) for n in kernel.anchors)


def _sums_once(step: Kernel) -> bool:
    """Unlike a norm, whose reductions wait for each other, and whose result is as long as what they reduce."""
    first, *others = step.anchors or [step.root]
    return step.root.shape == first.shape and not (others and build.is_row_reduction(first))


def _is_pooling(step: Kernel) -> bool:
    sizes = (build.reduced_size(node) for node in step.anchors if isinstance(node, graph.Reduce))
    return any(sym.estimate(size, typical=256) >= POOLED for size in sizes)


def _heights(rows: Dim, work: int) -> list[int]:
    """The tallest first. Few rows are spread over more workgroups."""
    least = 4 if sym.proves(4 * WAVE - rows) else HEIGHTS[-1]
    return [*(h for h in HEIGHTS if h * work <= LIGHT and not sym.proves(h * WAVE - 1 - rows)), least]


def _held(steps: Sequence[Kernel], rows: Dim, height: int) -> int:
    return sum(-(-size // 4) for size in slab_sizes(steps, rows, height).values())


def _work(step: Kernel, rows: Dim, element: int = ELEMENT) -> int:
    """For each row, at most."""
    work: Dim = element * width(step.output, rows)
    for node in step.anchors:
        terms = TERM * build.reduced_size(node) if isinstance(node, graph.Reduce) else node.args[0].shape[-1]
        work += width(node, rows) * terms
    return sym.value_range(work)[1]
