"""Time each dispatch on the GPU, with timestamps at the ends of a pass of its own."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from wgrt.device.context import Context
from wgrt.device.recorder import Call
from wgrt.errors import DeviceError

_CALLS_PER_SET = 1024


def dispatch_timed(context: Context, calls: Sequence[Call]) -> list[float]:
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
