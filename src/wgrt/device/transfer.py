"""Move bytes between the host and the device, through staging buffers that are kept.

Where the driver can put a buffer in our own memory, a large result is never copied on the host: the array that the
caller gets owns that buffer, which returns to the pool when the array and all its views are gone.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from wgrt.device import forks
from wgrt.device.drivers import Driver
from wgrt.device.pool import Buffer, Lease, Pool, padded
from wgrt.device.recorder import Recorder
from wgrt.workers import Workers

SMALL = 256 << 10  # bytes that are better written or read through the queue's own path
SMALL_ONCE = 4 << 20  # the same for a weight, which alone would not repay the making of a staging buffer
PIECE = 32 << 20  # of one staging buffer for uploads
MAX_IN_FLIGHT = 96 << 20
MAX_LENT = 512 << 20  # of host buffers in callers' hands; results past that are copies
_BYTES_PER_THREAD = 1 << 20


@cache
def _copiers() -> Workers:
    return Workers(thread_name_prefix="wgrt-copy")


def copy_bytes(target: np.ndarray, source: np.ndarray) -> None:
    """One core moves far less than the bus does, so large copies use several."""
    shared = source.size - _BYTES_PER_THREAD  # this thread copies so much while the others wake
    threads = max(1, min(shared // _BYTES_PER_THREAD, (os.cpu_count() or 2) // 2, 6))
    step = shared // threads
    parts = [slice(k * step, (k + 1) * step) for k in range(threads - 1)]
    others = [_copiers().submit(np.copyto, target[part], source[part]) for part in parts]
    try:
        target[len(parts) * step :] = source[len(parts) * step :]
    finally:
        for other in others:
            other.result()


class _Lent:
    """The base of an array that lies in a leased host buffer."""

    def __init__(self, lease: Lease, nbytes: int) -> None:
        assert lease.buffer.host is not None
        self._lease, self.__array_interface__ = lease, lease.buffer.host[:nbytes].__array_interface__


class Transfers:
    def __init__(
        self, driver: Driver, device: Any, recorder: Recorder, uploads: Pool, readbacks: Pool, host: Pool | None
    ) -> None:
        self._driver, self._device, self._recorder = driver, device, recorder
        self._uploads, self._readbacks, self._host = uploads, readbacks, host
        self._in_flight: list[Lease] = []  # what the queue may still be using
        self._written = 0
        self._fence = uploads.acquire(4)
        self.waits = 0
        if host is not None:
            forks.host_pools.add(host)

    def upload(self, data: np.ndarray, target: Buffer, once: bool = False) -> None:
        """The target must not be in use by a command that is recorded and not yet submitted."""
        small = SMALL_ONCE if once else SMALL
        if 0 < data.size <= small:
            self._recorder.write(target, np.pad(data, (0, -data.size % 4)) if data.size % 4 else data)
            self._account(data.size)
        for start in range(0, data.size if data.size > small else 0, PIECE):
            piece = data[start : start + PIECE]
            lease = (self._host or self._uploads).acquire(piece.size)
            staging = lease.buffer
            self._in_flight.append(lease)
            if staging.host is not None:
                copy_bytes(staging.host[: piece.size], piece)
            else:
                copy_bytes(self._map(staging, "WRITE", piece.size)[: piece.size], piece)
                self._unmap(staging)
            self._recorder.copy(staging, 0, target, start, piece.size)
            self._account(piece.size)

    def _map(self, buffer: Buffer, mode: str, nbytes: int) -> np.ndarray:
        buffer.reusable = False
        return self._driver.map(self._device, buffer.gpu, mode, padded(nbytes))

    def _unmap(self, buffer: Buffer) -> None:
        self._driver.unmap(buffer.gpu)
        buffer.reusable = True

    def _account(self, nbytes: int) -> None:
        self._written += nbytes
        if self._written > MAX_IN_FLIGHT:
            self.wait()

    def wait(self) -> None:
        self.download([(self._fence.buffer, 4)])

    def download(
        self, sources: Sequence[tuple[Buffer, int]], meanwhile: Callable[[], None] = lambda: None
    ) -> list[np.ndarray]:
        """Submit what is recorded, do `meanwhile`, wait, and give the first bytes of each buffer."""
        places: list[Lease | int] = []
        total = 0
        for _, nbytes in sources:
            if self._host is not None and nbytes > SMALL and self._host_has_room(nbytes):
                places.append(self._host.acquire(nbytes))
            else:
                places.append(total)
                total += padded(nbytes)
        # Mapping is the wait. It fails on a lost device, so stale bytes are never returned.
        lease = self._readbacks.acquire(padded(total))
        readback = lease.buffer
        for (source, nbytes), place in zip(sources, places):
            if nbytes:
                target, at = (readback, place) if isinstance(place, int) else (place.buffer, 0)
                self._recorder.copy(source, 0, target, at, nbytes)
        if not any(nbytes and isinstance(place, int) for (_, nbytes), place in zip(sources, places)):
            self._recorder.copy(self._fence.buffer, 0, readback, 0, 4)
        self._in_flight += [place for place in places if isinstance(place, Lease)]  # in case the wait is interrupted
        self._recorder.flush()
        meanwhile()
        mapped = self._map(readback, "READ", total)
        results = [_take(mapped, place, nbytes) for (_, nbytes), place in zip(sources, places)]
        self._unmap(readback)
        self._in_flight.clear()
        self._written, self.waits = 0, self.waits + 1
        return results

    def _host_has_room(self, nbytes: int) -> bool:
        assert self._host is not None
        self._host.trim()
        return self._host.bytes - self._host.idle_bytes + nbytes <= MAX_LENT


def _take(mapped: np.ndarray, place: Lease | int, nbytes: int) -> np.ndarray:
    if isinstance(place, Lease):
        return np.asarray(_Lent(place, nbytes))
    if nbytes <= SMALL:
        return mapped[place : place + nbytes].copy()
    result = np.empty(nbytes, np.uint8)
    copy_bytes(result, mapped[place : place + nbytes])
    return result
