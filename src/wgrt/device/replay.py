"""Run a plan: bind the sizes, check the guards, size the buffers, and issue the dispatches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from wgrt.device.context import Context, DeviceTensor
from wgrt.device.pool import Buffer, Lease
from wgrt.device.stage import BoundStage, Sized
from wgrt.device.timing import dispatch_timed
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import index_error
from wgrt.plan.data import STATUS_SLOT, Dispatch, Plan, Tensor

Array = np.ndarray | DeviceTensor
Timings = list[tuple[Dispatch, float]]


class _Observer:
    """Checks the numbers that a tensor tells the plan, and binds those that are new sizes."""

    def __init__(self, tensor: Tensor) -> None:
        atoms = (sym.as_atom(unknown.expected) for unknown in tensor.unknowns)
        self._rules = [(u.name, u.expected if atom is None else atom.name) for u, atom in zip(tensor.unknowns, atoms)]

    def accepts(self, values: Sequence[int], sizes: dict[str, int]) -> bool:
        if len(values) != len(self._rules):
            return False
        for (_, expected), value in zip(self._rules, values):
            if isinstance(expected, str):
                if sizes.setdefault(expected, value) != value or not 1 <= value <= sym.MAX_SIZE:
                    return False
            elif value != expected:
                return False
        return True


class Replay:
    """Every method must be called inside `context.working()`."""

    def __init__(self, context: Context, plan: Plan, upload_weights: Callable[[], Mapping[int, Lease]]) -> None:
        self.context, self.plan = context, plan
        yields = [[stage.fetch] if stage.fetch else plan.outputs or () for stage in plan.stages]
        self._stages = [BoundStage(context, stage, own, plan.page_bytes) for stage, own in zip(plan.stages, yields)]
        self._inputs = list(map(_Observer, plan.inputs))
        self._fetches = [stage.fetch and _Observer(stage.fetch) for stage in plan.stages]
        self._used = {bound.slot for stage in plan.stages for d in stage.dispatches for bound in d.bindings}
        self._buffers: list[Any] = [None] * plan.slots
        self._leases: dict[int, Lease] = {}  # what the runs have needed
        self._status_may_be_set = True
        with context.pipelines.compiling(d for stage in self._stages for d in stage.certain()):
            self._fixed = {STATUS_SLOT: context.storage.acquire(4), **upload_weights()}
        for slot, lease in self._fixed.items():
            self._buffers[slot] = lease.buffer

    def release(self) -> None:
        """Give back all but the weights, since another plan takes over."""
        self._leases.clear()

    def run(
        self,
        feeds: Sequence[Array],
        wanted: Mapping[int, bool],
        hints: dict[str, int],
        timings: Timings | None = None,
    ) -> dict[int, Array] | None:
        """The outputs that `wanted` lists by number, on the device where it says True.

        None if this run needs another plan. `hints` has then gained the values that were fetched.
        """
        sizes: dict[str, int] = {}
        if not all(observer.accepts(feed.shape, sizes) for observer, feed in zip(self._inputs, feeds)):
            return None
        fed = {tensor.slot: feed for tensor, feed in zip(self.plan.inputs, feeds)}
        for number, stage in enumerate(self._stages):
            sized = stage.sized(sizes)
            if sized is None:
                return None
            if number == 0:
                self._feed(fed)
            self._dispatch(stage, sized, timings)
            fetch, observer = stage.stage.fetch, self._fetches[number]
            if fetch is not None and observer is not None:
                values = self._fetch(fetch, sized.shapes[0], fed.get(fetch.slot))
                hints.update(zip((unknown.name for unknown in fetch.unknowns), values))
                if not observer.accepts(values, sizes):
                    return None
        assert sized is not None
        return None if self.plan.outputs is None else self._collect(self.plan.outputs, sized.shapes, wanted)

    def _place(self, slot: int, buffer: Buffer) -> None:
        if self._buffers[slot] is not buffer:
            self._buffers[slot] = buffer
            for stage in self._stages:
                stage.rebind(slot)

    def _reserve(self, needs: Iterable[tuple[int, int]]) -> None:
        leases, pool = self._leases, self.context.storage
        for slot, nbytes in needs:
            lease = leases.get(slot)
            if lease is None or lease.buffer.size < nbytes:
                if lease is not None:
                    pool.discard(leases.pop(slot))
                lease = leases[slot] = pool.acquire(nbytes)
            self._place(slot, lease.buffer)

    def _feed(self, fed: Mapping[int, Array]) -> None:
        if self._status_may_be_set:
            self.context.recorder.write(self._buffers[STATUS_SLOT], bytes(4))
        self._status_may_be_set = bool(self.plan.errors)
        on_host = {slot: dtypes.pack(x) for slot, x in fed.items() if isinstance(x, np.ndarray) and slot in self._used}
        self._reserve((slot, data.size) for slot, data in on_host.items())
        for slot, feed in fed.items():
            if isinstance(feed, DeviceTensor):
                self._place(slot, feed.lease.buffer)
            elif slot in on_host:
                self.context.transfers.upload(on_host[slot], self._buffers[slot])

    def _dispatch(self, stage: BoundStage, sized: Sized, timings: Timings | None) -> None:
        self._reserve(sized.needs)
        calls = stage.calls(sized, self._buffers)
        if timings is None:
            self.context.recorder.dispatch(calls)
        else:
            dispatches = (stage.stage.dispatches[number] for number, _, _ in sized.active)
            timings.extend(zip(dispatches, dispatch_timed(self.context, calls)))

    def _download(self, tensors: Sequence[tuple[Tensor, tuple[int, ...]]]) -> list[np.ndarray]:
        sources = [(self._buffers[tensor.slot], dtypes.nbytes(tensor.dtype, shape)) for tensor, shape in tensors]
        status = [(self._buffers[STATUS_SLOT], 4)] * bool(self.plan.errors)
        results = self.context.transfers.download(sources + status)
        if status and (code := int(results[-1].view(np.uint32)[0])):
            raise index_error(self.plan.errors[code - 1])
        return [dtypes.unpack(data, tensor.dtype, shape) for (tensor, shape), data in zip(tensors, results)]

    def _fetch(self, tensor: Tensor, shape: tuple[int, ...], feed: Array | None) -> list[int]:
        array = feed if isinstance(feed, np.ndarray) else self._download([(tensor, shape)])[0]
        numeric = dtypes.kind(array.dtype) in "iu"
        return (array if numeric else array.view(f"u{array.itemsize}")).reshape(-1).tolist()

    def _collect(
        self, outputs: Sequence[Tensor], shapes: Sequence[tuple[int, ...]], wanted: Mapping[int, bool]
    ) -> dict[int, Array]:
        to_host = [number for number, on_device in wanted.items() if not on_device]
        results: dict[int, Array] = dict(zip(to_host, self._download([(outputs[k], shapes[k]) for k in to_host])))
        self._status_may_be_set = False
        for number in wanted.keys() - results.keys():
            # The tensor takes the buffer with it, and the next run gets another from the pool.
            lease = self._leases.pop(outputs[number].slot, None) or self.context.storage.acquire(0)
            results[number] = DeviceTensor(self.context, lease, outputs[number].dtype, shapes[number])
        return results
