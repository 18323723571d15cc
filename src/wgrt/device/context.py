"""An open device with its pools and caches. Contexts are shared by id, and closed when their last user is gone."""

from __future__ import annotations

import gc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakValueDictionary, proxy

from wgrt.device import adapters, drivers, forks
from wgrt.device.options import DeviceOptions
from wgrt.device.pipelines import Pipelines
from wgrt.device.pool import Buffer, Pool
from wgrt.device.recorder import Recorder
from wgrt.device.transfer import Transfers
from wgrt.errors import DeviceError, InvalidArgument, OutOfMemory


class Context:
    def __init__(self, options: DeviceOptions) -> None:
        self.options, self.lost = options, False
        given = options.device
        self.driver, self.device = adapters.open_device(options) if given is None else (drivers.driver_of(given), given)
        if self.driver.is_lost(self.device):
            raise DeviceError("The device has been lost or destroyed.")
        self.caps = self.driver.capabilities(self.device)
        self.pipelines = Pipelines(self.driver, self.device, trusted=options.validation != "full")
        self.recorder = Recorder(self.driver, self.device)
        self.deferred: Callable[[], None] | None = None  # submits calls that wait; they go before any other use
        self.pools: list[Pool] = []
        usage = self.driver.api.BufferUsage
        both_ways = usage.COPY_SRC | usage.COPY_DST
        self.storage = self._pool(usage.STORAGE | usage.INDIRECT | both_ways, options.storage_pool)
        self.uniforms = self._pool(usage.UNIFORM | usage.COPY_DST, options.uniform_pool)
        self.queries = self._pool(usage.QUERY_RESOLVE | usage.COPY_SRC, options.query_pool)
        self.transfers = Transfers(
            self.driver,
            self.device,
            self.recorder,
            uploads=self._pool(usage.MAP_WRITE | usage.COPY_SRC, "roomy"),
            readbacks=self._pool(usage.MAP_READ | usage.COPY_DST, "roomy"),
            host=self._pool(both_ways, "roomy", in_host=True)
            if "host-mapped-pointer" in self.device.features
            else None,
        )

    def _pool(self, usage: int, policy: str, in_host: bool = False) -> Pool:
        context = proxy(self)  # no cycle, so the device goes as soon as its last user does
        pool = Pool(lambda size: context._allocate(size, usage, in_host), policy, self.caps.buffer_bytes)
        self.pools.append(pool)
        return pool

    def _allocate(self, size: int, usage: int, in_host: bool, retry: bool = True) -> Buffer:
        if size > self.caps.buffer_bytes:
            raise OutOfMemory(
                f"A buffer of {size:,} bytes is needed, and the device's limit is {self.caps.buffer_bytes:,}."
            )
        try:
            if in_host:
                return Buffer(*self.driver.host_buffer(self.device, size, usage))
            return Buffer(self.driver.buffer(self.device, size, usage))
        except MemoryError:
            if not retry:
                raise OutOfMemory(
                    f"The device has no room for {size:,} more bytes. wgrt holds {self.storage.bytes:,} on it."
                ) from None
        gc.collect()  # a session that was dropped may be waiting for this
        self._submit_deferred()
        self.recorder.flush()
        for pool in self.pools:
            pool.trim(0)
        self.device.queue.on_submitted_work_done_sync()
        return self._allocate(size, usage, in_host, retry=False)

    def _submit_deferred(self) -> None:
        if self.deferred:
            submit, self.deferred = self.deferred, None
            submit()

    def check(self) -> None:
        """Raise if the device cannot be used."""
        forks.check_process()
        if self.lost:
            raise DeviceError("The device was lost, with all that was on it. A new session will open it again.")

    @contextmanager
    def working(self) -> Iterator[None]:
        """Every use of the device lies inside this. What was recorded is dropped if the block fails."""
        with forks.LOCK:
            self.check()
            try:
                self._submit_deferred()
                yield
            except BaseException as error:
                self.driver.forget_errors()
                if isinstance(error, self.driver.api.GPUError | RuntimeError):
                    self.lost = self.driver.is_lost(self.device)
                    self.check()
                if isinstance(error, self.driver.api.GPUError):
                    raise DeviceError(f"The device failed: {error}") from error
                raise
            finally:
                self.recorder.discard()
            for pool in self.pools:
                pool.trim()

    def binder(self) -> Callable[[Any, Sequence[tuple[Buffer, int, int]]], Any]:
        """A function from a layout and (buffer, offset, size) for each binding to the C handle of a bind group.

        A size of 0 marks the view of a texture.
        """
        ffi, device = self.driver.ffi, self.device._internal
        create = self.driver.checked.wgpuDeviceCreateBindGroup
        release = forks.unless_forked(self.driver.lib.wgpuBindGroupRelease)

        def bind(layout: Any, ranges: Sequence[tuple[Buffer, int, int]]) -> Any:
            rows = [
                (ffi.NULL, k, buffer.handle, offset, size) if size else {"binding": k, "textureView": buffer.handle}
                for k, (buffer, offset, size) in enumerate(ranges)
            ]
            entries = ffi.new("WGPUBindGroupEntry[]", rows)
            fields = {"layout": layout._internal, "entryCount": len(rows), "entries": entries}
            return ffi.gc(create(device, ffi.new("WGPUBindGroupDescriptor *", fields)), release)

        return bind


_open: WeakValueDictionary[int, Context] = WeakValueDictionary()


def context(context_id: int = 0, given: dict[str, Any] | None = None) -> Context:
    """The context of this id, opened with the given options if nothing holds it or its device was lost."""
    forks.check_process()
    options = DeviceOptions.resolve(given or {})
    with forks.LOCK:
        found = _open.get(context_id)
        if found is not None:
            found.lost = found.lost or found.driver.is_lost(found.device)
        if found is None or found.lost:
            found = _open[context_id] = Context(options)
    for name, value in (given or {}).items():
        if value != (held := getattr(found.options, name)):
            raise InvalidArgument(
                f"Context {context_id} is open with {name}={held!r}, not {value!r}. Give another device_id."
            )
    return found
