"""Issue a stage's dispatches, and time each on the GPU while someone is collecting timings."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from wgrt.device.context import Context
from wgrt.device.recorder import Call
from wgrt.errors import DeviceError
from wgrt.scopes import setting

if TYPE_CHECKING:
    from wgrt.device.stage import BoundStage, Sized
    from wgrt.plan.data import Dispatch

_CALLS_PER_SET = 1024
_INSIDE_PASSES = {"chromium-experimental-timestamp-query-inside-passes", "timestamp-query-inside-passes"}


@dataclass(frozen=True, slots=True)
class Timed:
    dispatch: Dispatch
    sizes: Mapping[str, int]  # of the run, for the dispatch's expressions
    start: float  # on the clock of `time.perf_counter`
    seconds: float


_collectors: ContextVar[tuple[list[Timed], ...]] = ContextVar("collectors", default=())


@contextmanager
def collecting() -> Iterator[list[Timed]]:
    """The list gains each dispatch that this thread issues inside the block. Blocks may nest."""
    timings: list[Timed] = []
    with setting(_collectors, (*_collectors.get(), timings)):
        yield timings


def is_collecting() -> bool:
    return bool(_collectors.get())


def issue(stage: BoundStage, sized: Sized, calls: Sequence[Call]) -> None:
    """`calls` are those of `sized.active`, once or several times over."""
    collectors = _collectors.get()
    if not collectors:
        stage.dispatch(calls)
        return
    dispatches = [stage.stage.dispatches[number] for number, _, _ in sized.active]
    for first in range(0, len(calls), _CALLS_PER_SET):
        for k, (start, seconds) in enumerate(_timed(stage.context, calls[first : first + _CALLS_PER_SET]), first):
            for timings in collectors:
                timings.append(Timed(dispatches[k % len(dispatches)], sized.sizes, start, seconds))


def _timed(context: Context, calls: Sequence[Call]) -> list[tuple[float, float]]:
    """Run the calls, and give the start and the duration of each."""
    if "timestamp-query" not in context.device.features:
        raise DeviceError("This device has no timestamp queries, so kernels cannot be timed.")
    queries = context.device.create_query_set(type="timestamp", count=2 * len(calls))
    _record(context, calls, queries)
    lease = context.queries.acquire(16 * len(calls))
    context.recorder.resolve(queries, 2 * len(calls), lease.buffer)
    submitted = time.perf_counter()
    (data,) = context.transfers.download([(lease.buffer, 16 * len(calls))])
    ticks = data.view(np.int64)
    # WebGPU does not relate its clock to the host's, so the first kernel is placed at the submit.
    times = (ticks - ticks[0]).reshape(-1, 2) * context.driver.timestamp_period(context.device) * 1e-9
    return [(submitted + begin, max(end - begin, 0.0)) for begin, end in times.tolist()]


def _record(context: Context, calls: Sequence[Call], queries: Any) -> None:
    """Record the calls, each between two timestamps."""
    if _INSIDE_PASSES & context.device.features:
        context.recorder.stamped_pass(calls, queries)
        return
    ffi = context.driver.ffi
    for number, call in enumerate(calls):
        writes = ffi.new("WGPUPassTimestampWrites *", (ffi.NULL, queries._internal, 2 * number, 2 * number + 1))
        context.recorder.compute_pass([call], ffi.new("WGPUComputePassDescriptor *", {"timestampWrites": writes}))
