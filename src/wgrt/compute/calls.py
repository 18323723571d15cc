"""Call a kernel or a primitive on tensors, at little cost to the host.

A submit costs as much as ten dispatches, so small calls wait and share one. Any other use of the device makes it.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

from wgrt.compute.player import Player, uniform_bytes
from wgrt.device import timing
from wgrt.device.context import Context
from wgrt.device.forks import LOCK
from wgrt.device.pool import Buffer, Lease, padded
from wgrt.device.recorder import Call
from wgrt.device.stage import REMEMBERED_SHAPES, Sized
from wgrt.device.tensor import DeviceTensor
from wgrt.device.textures import FORMATS
from wgrt.session.values import OrtValue

MAX_WAITING = 64  # dispatches
MAX_WAITING_BYTES = 64 << 20  # of their tensors, past which the GPU is better started at once
UNIFORM_BYTES = 128 << 10  # for the uniforms of all the calls that the queue remembers
MAX_UNIFORM = 4096  # bytes of one of them
UNIFORM_ALIGNMENT = 256


class Direct:
    """A routine at given sizes, called like a function: its results are new, and it holds no tensor between calls."""

    def __init__(self, player: Player, sized: Sized, tensors: Mapping[str, DeviceTensor]) -> None:
        self.player, self.sized, self._names = player, sized, list(tensors)
        self._slots = [player.compiled.named[name] for name in tensors]
        self.nbytes = sum(x.nbytes for x in tensors.values()) + sum(nbytes for _, nbytes in sized.needs)
        small = self.nbytes <= MAX_WAITING_BYTES and len(sized.uniform) <= MAX_UNIFORM
        pooled = player.context.options.storage_pool != "none"
        # Other libraries may be looking at a texture, and a bind group that is remembered would keep it alive.
        self._waits = small and pooled and not any(x.dtype in FORMATS for x in tensors.values())
        self._queue = _queue_of(player.context)

    def __call__(self, tensors: Sequence[DeviceTensor], uniforms: bytes = b"") -> Any:
        """The tensors are like those that it was made for, and in their order."""
        player, sized = self.player, self.sized
        leases = {slot: tensor.lease for slot, tensor in zip(self._slots, tensors)}
        if len(set(leases.values())) < len(leases) or not self._waits:
            player.check(dict(zip(self._names, tensors)))
        with LOCK:
            if not self._waits or timing.is_collecting():
                try:
                    player.hold(sized, dict(zip(self._names, tensors)))
                    return player.run(sized, uniforms)
                finally:
                    player.release()
            player.context.check()
            for slot, nbytes in sized.needs:
                leases[slot] = player.context.storage.acquire(nbytes)
            self._queue.add(self, leases, uniform_bytes(sized, uniforms))
        return player.results(sized, leases)

    def calls(self, leases: Mapping[int, Lease], uniform: tuple[Buffer, int, int]) -> list[Call]:
        buffers: list[Any] = [None] * self.player.compiled.slots
        for slot, lease in {**leases, **self.player.fixed}.items():
            buffers[slot] = lease.buffer
        return self.player.steered(self.player.stage.calls_on(self.sized, buffers, uniform), self.sized, buffers)


class Directs(dict[Hashable, Direct]):
    """By the `signature` of their calls. The oldest are forgotten."""

    def remember(self, key: Hashable, direct: Direct) -> Direct:
        with LOCK:
            if len(self) >= REMEMBERED_SHAPES:
                del self[next(iter(self))]
            return self.setdefault(key, direct)


def signature(arguments: Mapping[str, Any], uniforms: Mapping[str, Any]) -> tuple[list[Any], list[DeviceTensor]]:
    """What is equal for two calls that one Direct can make, and the tensors of this one that are on a device."""
    key: list[Any] = [*arguments]
    tensors = []
    for name, value in arguments.items():
        if name not in uniforms and isinstance(value, OrtValue) and isinstance(array := value._array, DeviceTensor):
            key += array.shape, array.dtype, array.context
            tensors.append(array)
    return key, tensors


class _Queue:
    """The calls that wait. Each has its uniforms at a place of its own in one buffer, which is written once.

    They hold no lease: a buffer can be destroyed or filled from the host only by a use that submits them first.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        with context.working():
            self._uniform = context.uniforms.acquire(UNIFORM_BYTES)
        self._bytes, self._used = memoryview(bytearray(UNIFORM_BYTES)), 0
        # The place and the calls for the first, the second and so on of the waiting calls that have the same buffers.
        self._bound: dict[tuple[Hashable, int], tuple[int, list[Call]]] = {}
        self._repeats: dict[Hashable, int] = {}
        self._calls: list[Call] = []
        self._nbytes = 0

    def add(self, direct: Direct, leases: Mapping[int, Lease], uniform: bytes) -> None:
        key = direct, *[lease.buffer for lease in leases.values()]
        repeat = self._repeats[key] = self._repeats.get(key, 0) + 1
        place, calls = self._bound.get((key, repeat)) or self._bind((key, repeat), direct, leases, len(uniform))
        self._bytes[place : place + len(uniform)] = uniform
        self._context.deferred = self._submit
        self._calls += calls
        self._nbytes += direct.nbytes
        if len(self._calls) >= MAX_WAITING or self._nbytes > MAX_WAITING_BYTES or self._is_full():
            with self._context.working():
                pass

    def _bind(
        self, key: tuple[Hashable, int], direct: Direct, leases: Mapping[int, Lease], nbytes: int
    ) -> tuple[int, list[Call]]:
        place = self._used
        self._used += nbytes + -nbytes % UNIFORM_ALIGNMENT
        bound = self._bound[key] = place, direct.calls(leases, (self._uniform.buffer, place, padded(nbytes)))
        return bound

    def _is_full(self) -> bool:
        return self._used > UNIFORM_BYTES - MAX_UNIFORM

    def _submit(self) -> None:
        recorder = self._context.recorder
        try:
            recorder.write(self._uniform.buffer, self._bytes[: self._used])
            recorder.compute_pass(self._calls)
            recorder.flush()
        finally:
            self._calls, self._repeats, self._nbytes = [], {}, 0
            if self._is_full():
                self._bound, self._used = {}, 0


_queue_of = cache(_Queue)
