"""One stage of a plan on a device: what each set of sizes works out to, and the pipelines and bind groups for it."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np

from wgrt.device.context import Context
from wgrt.device.pool import Buffer
from wgrt.device.recorder import Call
from wgrt.ir import symbolic as sym
from wgrt.plan.data import Stage, Tensor
from wgrt.plan.sizes import evaluator
from wgrt.wgsl.shader import fold_groups

K = TypeVar("K")
T = TypeVar("T")
Range = tuple[Buffer, int, int]  # its offset and its size

REMEMBERED_SHAPES = 256
REMEMBERED_GROUPS = 4  # for each dispatch; a cache that stays on the device takes turns among a few buffers
MANY_CALLS = 8  # which repay a command buffer of their own


@dataclass
class Work:
    """The dispatches that run. Neighbouring shapes, such as those of one token and the next, often share it."""

    active: list[tuple[int, int, int]]  # dispatches, and their workgroups in x and y
    calls: list[Call]
    groups: list[Any] | None = None  # from which `calls` were made


@dataclass(frozen=True)
class Sized:
    """A stage with its expressions evaluated."""

    sizes: Mapping[str, int]
    uniform: bytes
    needs: list[tuple[int, int]]  # slots and bytes
    work: Work
    shapes: list[tuple[int, ...]]  # of the tensors that it yields

    @property
    def active(self) -> list[tuple[int, int, int]]:
        return self.work.active


def _distinct(items: Iterable[T]) -> tuple[list[T], list[int]]:
    """The different items, and the place among them of each item. Layers repeat, so there are few."""
    places: dict[T, int] = {}
    numbers = [places.setdefault(item, len(places)) for item in items]
    return list(places), numbers


def _remembered(known: dict[K, T], key: K, make: Callable[[], T]) -> T:
    if (found := known.get(key)) is None:
        if len(known) == REMEMBERED_GROUPS:
            del known[next(iter(known))]
        found = known[key] = make()
    return found


class BoundStage:
    def __init__(self, context: Context, stage: Stage, yields: Sequence[Tensor], page_bytes: int) -> None:
        self.context, self.stage, self._page_bytes = context, stage, page_bytes
        dispatches = stage.dispatches
        self._guards = evaluator(stage.guards)
        grids, self._grid_of = _distinct((dispatch.groups, dispatch.when) for dispatch in dispatches)
        amounts, self._amount_of = _distinct((need.nbytes, need.when) for need in stage.needs)
        shapes, self._shape_of = _distinct(tensor.shape for tensor in yields)
        columns = ([pair[k] for pair in pairs] for pairs in (amounts, grids) for k in (0, 1))
        self._evaluate = evaluator(stage.sizes, *columns, *shapes)
        self._last_work: tuple[list[int], Work | None] = [], None
        self._sized: OrderedDict[tuple[int, ...], Sized] = OrderedDict()
        self._first_sizes: dict[str, int] | None = None
        self._varied: set[str] = set()
        self._pipelines: list[Any] = [None] * len(dispatches)
        self._groups: dict[tuple[Any, ...], list[Any]] = {}  # by the buffers of all slots, those of each dispatch
        self._old_groups: list[dict[tuple[Buffer, ...], Any]] = [{} for _ in dispatches]
        self._slots = [[bound.slot for bound in dispatch.bindings] for dispatch in dispatches]
        self._bind = context.binder()
        self._uniform = context.uniforms.acquire(4 * len(stage.sizes))
        self._written = b""
        self._last_calls: list[Call] = []
        self._repeats = False  # whether the last two runs made the same calls
        self._encoded: list[Any] = []

    def sized(self, sizes: Mapping[str, int]) -> Sized | None:
        """None if a guard fails."""
        key = tuple(sizes.values())
        if (found := self._sized.get(key)) is not None:
            self._sized.move_to_end(key)
            return found
        if min(self._guards(sizes)[0], default=0) < 0:
            return None
        words, nbytes, needed, groups, when, *dims = self._evaluate(sizes)
        needs: dict[int, int] = {}
        for need, k in zip(self.stage.needs, self._amount_of):
            if needed[k] >= 0 and nbytes[k] > needs.get(need.slot, -1):
                needs[need.slot] = nbytes[k]
        counts, (last_counts, work) = [count * (holds >= 0) for count, holds in zip(groups, when)], self._last_work
        if work is None or counts != last_counts:
            folded = list(map(fold_groups, counts))
            work = Work([(number, *folded[k]) for number, k in enumerate(self._grid_of) if counts[k]], [])
            self._compile(number for number, _, _ in work.active)
            self._last_work = counts, work
        self._compile(self._foreseen(sizes))
        uniform = np.array([word & 0xFFFFFFFF for word in words], np.uint32).tobytes()
        shapes = list(map(tuple, dims))
        found = self._sized[key] = Sized(
            dict(sizes), uniform, list(needs.items()), work, [shapes[k] for k in self._shape_of]
        )
        if len(self._sized) > REMEMBERED_SHAPES:
            self._sized.popitem(last=False)
        return found

    def _foreseen(self, sizes: Mapping[str, int]) -> set[int]:
        """When a size first changes, the variants that its other values would choose, so later runs compile none."""
        first = self._first_sizes = self._first_sizes or dict(sizes)
        changed = {name for name, value in sizes.items() if value != first[name]}
        if changed <= self._varied:
            return set()
        self._varied |= changed
        chosen: set[int] = set()
        for step in range(-16, 7):
            trial = {
                name: min(sym.MAX_SIZE, 1 + int(max(value, first[name]) * 1.4**step)) if name in self._varied else value
                for name, value in sizes.items()
            }
            chosen.update(k for k, condition in enumerate(self._evaluate(trial)[4]) if condition >= 0)
        return {number for number, k in enumerate(self._grid_of) if k in chosen}

    def _compile(self, numbers: Iterable[int]) -> None:
        missing = {k: self.stage.dispatches[k] for k in numbers if self._pipelines[k] is None}
        if missing:
            with self.context.pipelines.compiling(missing.values()) as ready:
                pass
            for k, dispatch in missing.items():
                self._pipelines[k] = ready[dispatch.source]

    def calls(self, sized: Sized, buffers: Sequence[Any]) -> list[Call]:
        """What to record, with the uniform buffer made ready for it."""
        if sized.uniform != self._written:
            self.context.recorder.write(self._uniform.buffer, sized.uniform)
            self._written = sized.uniform
        work, pipelines = sized.work, self._pipelines
        groups = _remembered(self._groups, tuple(buffers), lambda: [None] * len(pipelines))
        if work.groups is not groups:
            for k, _, _ in work.active:
                if groups[k] is None:
                    groups[k] = self._group(k, buffers)
            work.calls, work.groups = [(pipelines[k]._internal, groups[k], x, y) for k, x, y in work.active], groups
        self._repeats, self._last_calls = work.calls is self._last_calls, work.calls
        if not self._repeats:
            self._encoded = []
        return work.calls

    def encode_ahead(self) -> None:
        """Calls that came twice are likely to come again. This is for the time in which the host waits for the GPU."""
        if self._repeats and len(self._last_calls) >= MANY_CALLS:
            self._encoded = self.context.recorder.encode(self._last_calls)

    def dispatch(self, calls: Sequence[Call]) -> None:
        """Record the calls that `calls` gave last."""
        encoded, self._encoded = self._encoded, []
        self.context.recorder.dispatch(calls, encoded)

    def _group(self, number: int, buffers: Sequence[Buffer]) -> Any:
        key, uniform = tuple([buffers[slot] for slot in self._slots[number]]), self._uniform.buffer
        return _remembered(
            self._old_groups[number], key, lambda: self._new_group(number, buffers, (uniform, 0, uniform.size))
        )

    def calls_on(self, sized: Sized, buffers: Sequence[Buffer], uniform: Range) -> list[Call]:
        """With new bind groups, for a caller that keeps them and writes the uniforms itself."""
        return [(self._pipelines[k]._internal, self._new_group(k, buffers, uniform), x, y) for k, x, y in sized.active]

    def _new_group(self, number: int, buffers: Sequence[Buffer], uniform: Range) -> Any:
        dispatch, page, ranges = self.stage.dispatches[number], self._page_bytes, [uniform]
        for bound in dispatch.bindings:
            buffer, start = buffers[bound.slot], bound.page * page
            ranges.append((buffer, start, min(page, buffer.size - start)))
        return self._bind(self.context.pipelines.layout(dispatch)[0], ranges)
