"""Buffers, and pools that keep them for reuse."""

from __future__ import annotations

from collections import OrderedDict, deque
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import Any
from weakref import ref

import numpy as np

ALIGNMENT = 16  # every buffer holds whole vectors, so a kernel may load or store past the last element


class Buffer:
    __slots__ = ("gpu", "handle", "host", "reusable", "size")

    def __init__(self, gpu: Any, host: np.ndarray | None = None) -> None:
        self.gpu, self.handle, self.size = gpu, gpu._internal, gpu.size
        self.host = host  # its bytes, if it lies in our memory
        self.reusable = True  # not while it is mapped: if that is cut short, a submit that used it would abort


class Lease:
    """A buffer that goes back to its pool when the last reference to this is dropped, on whichever thread."""

    __slots__ = ("__weakref__", "buffer")

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer


class _Ticket(ref):
    """Tells the pool that a lease is gone. Unlike `__del__` it runs no Python code, in which a Ctrl-C would be lost."""

    __slots__ = ("buffer",)
    buffer: Buffer


def padded(nbytes: int) -> int:
    return max(ALIGNMENT, nbytes + -nbytes % ALIGNMENT)


@lru_cache(maxsize=256)
def bucket(nbytes: int, largest: int) -> int:
    """One of eight sizes in each doubling, so at most an eighth is wasted. It is not rounded past `largest`."""
    step = max(256, 1 << max(0, nbytes.bit_length() - 4))
    return max(padded(nbytes), min(max(step, nbytes + -nbytes % step), largest))


class Pool:
    """`policy` says what happens to a returned buffer.

    none: it is destroyed before the next is made. lazy: it is destroyed when a run ends. exact: it is kept for a
    request of the same size. bucket: sizes are rounded up, and it is kept for a request in the same bucket.
    roomy: sizes are powers of two, and it also serves a much smaller request. That is for staging buffers, which take
    milliseconds to make.
    """

    def __init__(self, create: Callable[[int], Buffer], policy: str, largest: int, max_idle: int = 256 << 20) -> None:
        self._create, self._policy, self._largest = create, policy, largest
        self._max_idle = max_idle if policy in ("exact", "bucket", "roomy") else 0
        self._returned: deque[_Ticket] = deque()
        self._idle: OrderedDict[int, dict[Buffer, None]] = OrderedDict()  # by size, the longest unused first
        # Held here too: were a lease's buffer part of a garbage cycle, the collector would release it as it returns.
        self._all: dict[Buffer, _Ticket] = {}
        self.idle_bytes = self.bytes = self.peak_bytes = 0

    def acquire(self, nbytes: int, exact: bool = False, familiar: Iterable[Buffer] = ()) -> Lease:
        """One of the `familiar` buffers comes first if it is idle and of the size, since it has bind groups already."""
        if self._returned:
            self._collect()
        size = padded(nbytes) if exact or self._policy != "bucket" else bucket(nbytes, self._largest)
        if self._policy == "roomy":
            idle_sizes = [other for other, idle in self._idle.items() if idle and size <= other <= 16 * size]
            size = min(idle_sizes, default=min(1 << (size - 1).bit_length(), max(self._largest, size)))
        if self._policy == "none":
            self.trim(0)
        if self._max_idle and (idle := self._idle.get(size)):
            for buffer in familiar:
                if buffer in idle:
                    break
            else:
                buffer = next(reversed(idle))
            del idle[buffer]
            self.idle_bytes -= size
        else:
            buffer = self._create(size)
            self.bytes += buffer.size
            self.peak_bytes = max(self.peak_bytes, self.bytes)
        lease = Lease(buffer)
        ticket = _Ticket(lease, self._returned.append)
        ticket.buffer, self._all[buffer] = buffer, ticket
        return lease

    def is_idle(self, buffer: Buffer) -> bool:
        self._collect()
        return buffer in self._idle.get(buffer.size, ())

    def leased(self) -> Iterator[Buffer]:
        return (buffer for buffer, ticket in self._all.items() if ticket() is not None)

    def discard(self, lease: Lease) -> None:
        """Destroy a buffer now, since nothing will ask for its size again."""
        self._destroy(lease.buffer)

    def trim(self, keep: int | None = None) -> None:
        """Destroy idle buffers until at most `keep` bytes are left. No recorded command may still name them."""
        self._collect()
        while self.idle_bytes > (self._max_idle if keep is None else keep):
            size, buffers = next(iter(self._idle.items()))
            if buffers:
                buffer = next(reversed(buffers))
                del buffers[buffer]
                self.idle_bytes -= size
                self._destroy(buffer)
            else:
                del self._idle[size]

    def _collect(self) -> None:
        while self._returned:
            buffer = getattr(self._returned.popleft(), "buffer", None)
            if buffer not in self._all:  # it was discarded
                continue
            if not buffer.reusable:
                self._destroy(buffer)
                continue
            idle = self._idle.setdefault(buffer.size, {})
            self._idle.move_to_end(buffer.size)
            idle[buffer] = None
            self.idle_bytes += buffer.size

    def _destroy(self, buffer: Buffer) -> None:
        del self._all[buffer]
        self.bytes -= buffer.size
        buffer.gpu.destroy()
