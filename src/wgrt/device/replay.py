"""Run a plan: bind the sizes, check the guards, size the buffers, and issue the dispatches."""

from __future__ import annotations

from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from wgrt.device.context import Context
from wgrt.device.pool import Buffer, Lease
from wgrt.device.stage import REMEMBERED_GROUPS, BoundStage, Sized
from wgrt.device.tensor import Array, DeviceTensor, to_host
from wgrt.device.timing import issue
from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes
from wgrt.ir.evaluate import index_error
from wgrt.ir.program import Nested, Repeat, leaves, map_nested, number_name
from wgrt.plan.data import STATUS_SLOT, HostStep, Plan, Tensor
from wgrt.plan.matching import matches, pattern, structure

# Takes a host step, its arguments and the sizes so far; gives its results and the numbers that it reports.
Perform = Callable[[HostStep, Sequence[Array], Mapping[str, int]], tuple[list[Array], list[int]]]
Shaped = tuple[Tensor, tuple[int, ...]]

RESTOCKED_BYTES = 1 << 20


@dataclass(frozen=True)
class _Wish:
    """What follows from the outputs that a run wants, and from where it wants them."""

    wanted: Mapping[int, bool]
    tensors: list[tuple[Tensor, int, bool]]  # each with its place among all outputs, and whether it stays on the device
    leaving: frozenset[int]  # the slots whose buffers go to the caller
    homes: list[int]  # for each slot, the one whose buffer it uses

    @staticmethod
    def of(plan: Plan, wanted: Mapping[int, bool]) -> _Wish:
        outputs = plan.outputs or []
        places = {tensor: place for place, tensor in enumerate(leaves(outputs))}
        tensors = [(t, places[t], stays) for k, stays in wanted.items() for t in leaves(outputs[k : k + 1])]
        leaving = frozenset(tensor.slot for tensor, _, stays in tensors if stays)
        homes = [slot if slot in leaving else plan.lodgings.get(slot, slot) for slot in range(plan.slots)]
        return _Wish(dict(wanted), tensors, leaving, homes)


class Replay:
    """It takes one run at a time. Other threads can use the device during its host steps."""

    def __init__(self, context: Context, plan: Plan, weights: Mapping[int, Lease]) -> None:
        self.context, self.plan = context, plan
        self._inputs, self._outputs = leaves(plan.inputs.values()), leaves(plan.outputs or ())
        self._structure, self._input_slots = structure(plan.inputs), [tensor.slot for tensor in self._inputs]
        self._shapes = [pattern(tensor.shape) for tensor in self._inputs]
        self._reports = [pattern(stage.host.expected if stage.host else ()) for stage in plan.stages]
        self._used = {bound.slot for stage in plan.stages for d in stage.dispatches for bound in d.bindings}
        self._leases: dict[int, Lease] = {}  # what the runs have needed
        self._familiar: defaultdict[int, deque[Buffer]] = defaultdict(lambda: deque(maxlen=REMEMBERED_GROUPS))
        self._status_may_be_set, self._wish = True, _Wish.of(plan, {})
        self.sizes: dict[str, int] = {}  # of the last run
        with context.working():
            self._stages = self._bound_stages()
            self._fixed = {STATUS_SLOT: context.storage.acquire(4), **weights}
        self._buffers: list[Any] = [None] * plan.slots
        for slot, lease in self._fixed.items():
            self._buffers[slot] = lease.buffer
        self._cut_short = False  # whether a run ended at a place that we did not choose

    def _bound_stages(self) -> list[BoundStage]:
        return [
            BoundStage(self.context, stage, stage.host.args if stage.host else self._outputs, self.plan.page_bytes)
            for stage in self.plan.stages
        ]

    def release(self) -> None:
        """Give back all but the weights, since another plan takes over."""
        self._leases.clear()

    def run(
        self,
        feeds: Mapping[str, Nested[Array]],
        wanted: Mapping[int, bool],
        reported: dict[str, int],
        perform: Perform,
    ) -> dict[int, Nested[Array]] | None:
        """The outputs that `wanted` lists by number, on the device where it says True.

        If it lists none, the run does not wait for the GPU, and leaves an index error to the next one that does.
        None if this run needs another plan. `reported` has then gained what the host steps found.
        """
        sizes: dict[str, int] = {}
        arrays: list[Array] = leaves(feeds.values())
        shapes = dict.fromkeys(zip(self._shapes, [array.shape for array in arrays]))  # the layers' caches are alike
        if structure(feeds) != self._structure or not all(matches(*pair, sizes) for pair in shapes):
            return None
        self.sizes = sizes
        if wanted != self._wish.wanted:
            self._wish = _Wish.of(self.plan, wanted)
        if self._cut_short:  # what the stages remember may be half updated
            with self.context.working():
                self._stages = self._bound_stages()
        self._cut_short = True
        try:
            results = self._play(dict(zip(self._input_slots, arrays)), sizes, reported, perform)
        except BaseException as error:
            self._cut_short = not isinstance(error, InvalidArgument)
            if self._cut_short:
                self.release()
            raise
        self._cut_short = False
        return results

    def _play(
        self,
        arriving: Mapping[int, Array],
        sizes: dict[str, int],
        reported: dict[str, int],
        perform: Perform,
    ) -> dict[int, Nested[Array]] | None:
        given: dict[int, Array] = {}  # by slot, the values that no kernel wrote
        for stage, report in zip(self._stages, self._reports):
            with self.context.working():
                sized = stage.sized(sizes)
                if sized is None:
                    return None
                if stage is self._stages[0]:
                    self._clear_status()
                self._prepare(sized, arriving)
                given |= arriving
                issue(stage, sized, stage.calls(sized, self._buffers))
                if (step := stage.stage.host) is None:
                    return self._collect(stage, sized, given)
                arguments = self._arguments(step, sized, given)
            results, numbers = perform(step, arguments, sizes)
            reported.update((number_name(step.name, k), number) for k, number in enumerate(numbers))
            if not matches(report, numbers, sizes):
                break
            arriving = {tensor.slot: array for tensor, array in zip(step.results, results)}
        return None

    def _clear_status(self) -> None:
        if self._status_may_be_set:
            self.context.recorder.write(self._buffers[STATUS_SLOT], bytes(4))
        self._status_may_be_set = bool(self.plan.errors)

    def _prepare(self, sized: Sized, arriving: Mapping[int, Array]) -> None:
        uploads = {}
        for slot, array in arriving.items():
            if isinstance(array, DeviceTensor):
                self._buffers[slot] = array.lease.buffer
            elif slot in self._used:
                uploads[slot] = array
        self._reserve([*sized.needs, *((slot, dtypes.nbytes(x.dtype, x.shape)) for slot, x in uploads.items())])
        for slot, array in uploads.items():
            self.context.transfers.upload(dtypes.pack(array), self._buffers[slot])

    def _reserve(self, needs: Sequence[tuple[int, int]]) -> None:
        """Give each slot a buffer of enough bytes."""
        leases, buffers, homes = self._leases, self._buffers, self._wish.homes
        short: dict[int, int] = {}
        for slot, nbytes in needs:
            home = homes[slot]
            if (home not in leases or leases[home].buffer.size < nbytes) and nbytes > short.get(home, -1):
                short[home] = nbytes
        for home, nbytes in short.items():
            self._lease_anew(home, nbytes)
        for slot, _ in needs:
            buffers[slot] = leases[homes[slot]].buffer

    def _get_ahead(self, stage: BoundStage, sized: Sized) -> None:
        """While the GPU works, encode the next run and replace the small buffers that go to the caller."""
        stage.encode_ahead()
        for slot, nbytes in sized.needs:
            if slot in self._wish.leaving and slot not in self._leases and nbytes <= RESTOCKED_BYTES:
                self._lease_anew(slot, nbytes)

    def _lease_anew(self, slot: int, nbytes: int) -> None:
        """A slot's first buffer has the exact size. Later ones have room to spare, since its size changes."""
        pool, familiar, exact = self.context.storage, self._familiar[slot], False
        if slot in self._leases:
            pool.discard(self._leases.pop(slot))
        if slot not in self._wish.leaving:  # take back what was released, or the pool would fill with every size
            nbytes = max([nbytes, *(buffer.size for buffer in familiar if pool.is_idle(buffer))])
            exact = not familiar or any(buffer.size == nbytes for buffer in familiar)
        elif 0 < nbytes <= RESTOCKED_BYTES:  # a cache that grows by a token then seldom needs new bind groups
            nbytes = 1 << (nbytes - 1).bit_length()
        self._leases[slot] = lease = pool.acquire(nbytes, exact, familiar)
        if lease.buffer not in familiar:
            familiar.append(lease.buffer)

    def _download(self, tensors: Sequence[Shaped], meanwhile: Callable[[], None] = lambda: None) -> list[np.ndarray]:
        """This waits for the GPU, and raises if a shader has reported an error."""
        sources = [(self._buffers[tensor.slot], dtypes.nbytes(tensor.dtype, shape)) for tensor, shape in tensors]
        status = [(self._buffers[STATUS_SLOT], 4)] * bool(self.plan.errors)
        results = self.context.transfers.download(sources + status, meanwhile)
        if status and (code := int(results[-1].view(np.uint32)[0])):
            raise index_error(self.plan.errors[code - 1])
        return [dtypes.unpack(data, tensor.dtype, shape) for (tensor, shape), data in zip(tensors, results)]

    def _lease(self, slot: int) -> Lease:
        """An empty tensor has none."""
        return self._leases.get(slot) or self.context.storage.acquire(0)

    def _arguments(self, step: HostStep, sized: Sized, given: Mapping[int, Array]) -> list[Array]:
        shaped = list(zip(step.args, sized.shapes))
        written = [(tensor, shape) for tensor, shape in shaped if tensor.slot not in given]
        values: Iterable[Array] = ()
        if isinstance(step.task, Repeat):
            self._download([])
            values = [DeviceTensor(self.context, self._lease(t.slot), t.dtype, shape) for t, shape in written]
        elif written or any(isinstance(given[tensor.slot], DeviceTensor) for tensor in step.args):
            values = self._download(written)
        else:
            self.context.recorder.flush()
        found = iter(values)
        return [given[t.slot].reshape(shape) if t.slot in given else next(found) for t, shape in shaped]

    def _collect(self, stage: BoundStage, sized: Sized, given: Mapping[int, Array]) -> dict[int, Nested[Array]] | None:
        outputs, wish, context, shapes = self.plan.outputs, self._wish, self.context, sized.shapes
        if outputs is None or not wish.wanted:
            context.recorder.flush()
            self._status_may_be_set &= outputs is None
            return None if outputs is None else {}
        values: dict[Tensor, Array] = {}
        to_read: list[Shaped] = []
        for tensor, place, stays in wish.tensors:
            if tensor.slot in given:  # a type that only the host has, or an input that was updated in place
                context.recorder.flush()
                values[tensor] = to_host(given[tensor.slot]).reshape(shapes[place]).copy()
            elif stays:  # the tensor takes the buffer with it, and the next run gets another from the pool
                values[tensor] = DeviceTensor(context, self._lease(tensor.slot), tensor.dtype, shapes[place])
                self._leases.pop(tensor.slot, None)
            else:
                to_read.append((tensor, shapes[place]))
        meanwhile = partial(self._get_ahead, stage, sized)
        values.update(zip((tensor for tensor, _ in to_read), self._download(to_read, meanwhile)))
        self._status_may_be_set = False
        return {number: map_nested(values.__getitem__, outputs[number]) for number in wish.wanted}
