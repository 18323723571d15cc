"""Record and submit commands through the driver's C interface, which costs a fraction of its Python wrapper."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from wgrt.device import forks
from wgrt.device.drivers import Driver
from wgrt.device.pool import Buffer

# The C handles of a pipeline and a bind group, and the workgroups in x and y. If y is 0, x is a buffer that holds them.
Call = tuple[Any, Any, Any, int]

# Dispatches go out in pieces, so the GPU starts while the host is still encoding. A submit costs as much as about ten
# dispatches, so the pieces grow.
FIRST_PIECE = 12
LARGEST_PIECE = 32


def _pieces(calls: Sequence[Call]) -> Iterator[Sequence[Call]]:
    start, piece = 0, FIRST_PIECE
    while len(calls) - start > 1.5 * piece:
        yield calls[start : start + piece]
        start, piece = start + piece, min(2 * piece, LARGEST_PIECE)
    if calls:
        yield calls[start:]


class Recorder:
    """Holds a run's commands until they are submitted. Errors in them are raised at the latest by `flush`."""

    def __init__(self, driver: Driver, device: Any) -> None:
        self._lib, self._checked, self._ffi = driver.lib, driver.checked, driver.ffi
        self._device, self._queue = device._internal, device.queue._internal
        self._encoder: Any = None
        self._finished: list[Any] = []  # command buffers, which come before what the encoder holds
        self._release = forks.unless_forked(driver.lib.wgpuCommandBufferRelease)

    def _open(self) -> Any:
        if self._encoder is None:
            self._encoder = self._lib.wgpuDeviceCreateCommandEncoder(self._device, self._ffi.NULL)
        return self._encoder

    def write(self, buffer: Buffer, data: Any, offset: int = 0) -> None:
        """Write whole words. This takes effect before every command that is not yet submitted."""
        self._lib.wgpuQueueWriteBuffer(self._queue, buffer.handle, offset, self._ffi.from_buffer(data), len(data))

    def copy(self, source: Buffer, start: int, target: Buffer, at: int, nbytes: int) -> None:
        words = nbytes + -nbytes % 4
        self._lib.wgpuCommandEncoderCopyBufferToBuffer(self._open(), source.handle, start, target.handle, at, words)

    def dispatch(self, calls: Sequence[Call], encoded: Sequence[Any] = ()) -> None:
        """`encoded` may be what `encode` made of the same calls. It can be used once."""
        for number, piece in enumerate(_pieces(calls)):
            if number:
                self.flush()
            if encoded:
                self._finished += [*self._finish(), encoded[number]]
            else:
                self.compute_pass(piece)

    def encode(self, calls: Sequence[Call]) -> list[Any]:
        """Do now what `dispatch` can be spared later. Nothing else may be recorded and not yet submitted."""
        encoded = []
        for piece in _pieces(calls):
            self.compute_pass(piece)
            encoded += self._finish()
        return encoded

    def compute_pass(self, calls: Sequence[Call], descriptor: Any = None) -> None:
        handle = self._lib.wgpuCommandEncoderBeginComputePass(self._open(), descriptor or self._ffi.NULL)
        self._encode(handle, calls)
        self._end(handle)

    def stamped_pass(self, calls: Sequence[Call], queries: Any) -> None:
        """One pass, with a timestamp before and after each call. The device must allow timestamps inside passes."""
        handle = self._lib.wgpuCommandEncoderBeginComputePass(self._open(), self._ffi.NULL)
        stamp = self._lib.wgpuComputePassEncoderWriteTimestamp
        for number, call in enumerate(calls):
            stamp(handle, queries._internal, 2 * number)
            self._encode(handle, [call])
            stamp(handle, queries._internal, 2 * number + 1)
        self._end(handle)

    def _encode(self, handle: Any, calls: Sequence[Call]) -> None:
        lib, null = self._lib, self._ffi.NULL
        set_pipeline, set_group = lib.wgpuComputePassEncoderSetPipeline, lib.wgpuComputePassEncoderSetBindGroup
        dispatch = lib.wgpuComputePassEncoderDispatchWorkgroups
        for pipeline, group, x, y in calls:
            set_pipeline(handle, pipeline)
            set_group(handle, 0, group, 0, null)
            if y:
                dispatch(handle, x, y, 1)
            else:
                lib.wgpuComputePassEncoderDispatchWorkgroupsIndirect(handle, x, 0)

    def _end(self, handle: Any) -> None:
        self._lib.wgpuComputePassEncoderEnd(handle)
        self._lib.wgpuComputePassEncoderRelease(handle)

    def resolve(self, queries: Any, count: int, target: Buffer) -> None:
        self._lib.wgpuCommandEncoderResolveQuerySet(self._open(), queries._internal, 0, count, target.handle, 0)

    def _finish(self) -> list[Any]:
        """The command buffer of the open encoder, if there is one."""
        if self._encoder is None:
            return []
        try:
            return [self._ffi.gc(self._checked.wgpuCommandEncoderFinish(self._encoder, self._ffi.NULL), self._release)]
        finally:
            self._close()

    def flush(self) -> None:
        if not self._finished:  # a submit of nothing need not start the queue's writes
            self._open()
        commands, self._finished = self._finished + self._finish(), []
        self._checked.wgpuQueueSubmit(self._queue, len(commands), commands)

    def discard(self) -> None:
        self._finished = []
        self._close()

    def _close(self) -> None:
        encoder, self._encoder = self._encoder, None
        if encoder is not None:
            self._lib.wgpuCommandEncoderRelease(encoder)
