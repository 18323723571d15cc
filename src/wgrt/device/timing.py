"""Issue a stage's dispatches, and time each on the GPU while someone is collecting timings."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

import numpy as np

from wgrt.device.context import Context
from wgrt.device.recorder import Call
from wgrt.device.stage import BoundStage, Sized
from wgrt.errors import DeviceError
from wgrt.plan.data import Dispatch

_CALLS_PER_SET = 1024


@dataclass(frozen=True)
class Timed:
    dispatch: Dispatch
    sizes: Mapping[str, int]  # of the run, for the dispatch's expressions
    seconds: float


_timings: ContextVar[list[Timed] | None] = ContextVar("timings", default=None)


@contextmanager
def collecting() -> Iterator[list[Timed]]:
    """The list gains each dispatch that this thread issues inside the block."""
    timings: list[Timed] = []
    token = _timings.set(timings)
    try:
        yield timings
    finally:
        _timings.reset(token)


def issue(stage: BoundStage, sized: Sized, calls: Sequence[Call]) -> None:
    timings = _timings.get()
    if timings is None:
        stage.context.recorder.dispatch(calls)
    else:
        for (number, _, _), seconds in zip(sized.active, _dispatch_timed(stage.context, calls)):
            timings.append(Timed(stage.stage.dispatches[number], sized.sizes, seconds))


def _dispatch_timed(context: Context, calls: Sequence[Call]) -> list[float]:
    """Run the calls, and give the seconds that each took."""
    if "timestamp-query" not in context.device.features:
        raise DeviceError("This device has no timestamp queries, so kernels cannot be timed.")
    ffi, seconds = context.driver.ffi, []
    for start in range(0, len(calls), _CALLS_PER_SET):
        piece = calls[start : start + _CALLS_PER_SET]
        queries = context.device.create_query_set(type="timestamp", count=2 * len(piece))
        for number, call in enumerate(piece):
            writes = ffi.new("WGPUPassTimestampWrites *", (ffi.NULL, queries._internal, 2 * number, 2 * number + 1))
            context.recorder.compute_pass([call], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
        lease = context.queries.acquire(16 * len(piece))
        context.recorder.resolve(queries, 2 * len(piece), lease.buffer)
        (data,) = context.transfers.download([(lease.buffer, 16 * len(piece))])
        ticks = np.diff(data.view(np.int64).reshape(-1, 2))[:, 0]
        seconds += (ticks * context.driver.timestamp_period(context.device) * 1e-9).tolist()
    return seconds
