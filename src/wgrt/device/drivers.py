"""The two WebGPU libraries behind one face. Everything that differs between them is in this file."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from wgrt.device import forks, software
from wgrt.errors import DeviceError, InvalidArgument

if TYPE_CHECKING:
    from wgrt.wgsl.capabilities import Capabilities, MatrixUnits

MATRICES = "chromium-experimental-subgroup-matrix"
SPIN_SECONDS = 0.002


def _callback_info(ffi: Any, lib: Any, kind: str, callback: Any) -> tuple[Any, ...]:
    return ffi.NULL, lib.WGPUCallbackMode_AllowProcessEvents, ffi.cast(kind, callback), ffi.NULL, ffi.NULL


class _Listener:
    """Takes the status of one mapping at a time.

    Its callback runs no Python code, since a Ctrl-C that landed there would be lost, and the status with it. It ignores
    the arguments after the first, as C allows.
    """

    def __init__(self, ffi: Any, lib: Any) -> None:
        self.statuses = [0]  # empty while the driver has yet to call
        self._callback = ffi.callback("void(int)", self.statuses.append)
        self.info = _callback_info(ffi, lib, "WGPUBufferMapCallback", self._callback)


class Driver:
    name: str
    wanted_features: frozenset[str]

    def __init__(self, api: Any, native: Any) -> None:
        forks.started.append(native)
        self.api, self.native = api, native
        # `lib` is the C interface, and `checked` is the same with pending errors raised after each call.
        self.ffi, self.lib, self.checked = self.native.ffi, self.native.lib, self.native.libf
        self._listeners = [_Listener(self.ffi, self.lib)]

    def adapters(self) -> list[Any]:
        return self.api.gpu.enumerate_adapters_sync()

    def open(self, adapter: Any, features: list[str], limits: dict[str, int], validation: str) -> Any:
        return adapter.request_device_sync(required_features=features, required_limits=limits)

    def capabilities(self, device: Any) -> Capabilities:
        from wgrt.wgsl.capabilities import Capabilities  # late, as `InferenceSession._open` explains

        limits = device.limits
        return Capabilities(
            f16="shader-f16" in device.features,
            subgroups=bool({"subgroup", "subgroups"} & device.features),
            subgroups_directive=self.name != "wgpu",
            matrix=self.matrix_units(device),
            workgroup_bytes=limits["max-compute-workgroup-storage-size"],
            workgroup_threads=min(
                limits["max-compute-invocations-per-workgroup"], limits["max-compute-workgroup-size-x"]
            ),
            storage_buffers=min(limits["max-storage-buffers-per-shader-stage"], 16),
            binding_bytes=min(limits["max-storage-buffer-binding-size"], 1 << 31) // 256 * 256,
            buffer_bytes=min(limits["max-buffer-size"], 1 << 32) // 256 * 256,
        )

    def matrix_units(self, device: Any) -> MatrixUnits | None:
        return None

    def timestamp_period(self, device: Any) -> float:
        """Nanoseconds in one tick."""
        return 1.0

    def module(self, device: Any, source: str, trusted: bool) -> Any:
        return device.create_shader_module(code=source)

    def is_lost(self, device: Any) -> bool:
        raise NotImplementedError

    def forget_errors(self) -> None:
        """Drop those that have not been raised, so that they cannot reach another thread."""

    def buffer(self, device: Any, size: int, usage: int) -> Any:
        """Raises MemoryError if the device has no room for it."""
        try:
            return device.create_buffer(size=size, usage=usage)
        except self.api.GPUError as error:
            # wgpu reports it as an error of validation.
            if isinstance(error, self.api.GPUOutOfMemoryError) or "Not enough memory" in str(error):
                raise MemoryError from None
            raise

    def map(self, device: Any, buffer: Any, mode: str, size: int) -> np.ndarray:
        """Wait until the queue is done with a buffer, and give its bytes. They are valid until it is unmapped."""
        if not self._listeners[-1].statuses:  # a wait was cut short, and the driver may still call its listener
            self._listeners = [*(old for old in self._listeners if not old.statuses), _Listener(self.ffi, self.lib)]
        statuses, info = self._listeners[-1].statuses, self._listeners[-1].info
        statuses.clear()
        future = self.checked.wgpuBufferMapAsync(buffer._internal, 1 if mode == "READ" else 2, 0, size, info)
        # Waking from a sleep costs as much as a small model's whole run, so short waits spin.
        start = time.perf_counter()
        while not statuses:
            waited = time.perf_counter() - start
            self._poll(device, future, waited if waited > SPIN_SECONDS else 0.0)
        if statuses[0] != self.lib.WGPUMapAsyncStatus_Success:
            raise DeviceError("The device failed while its results were awaited.")
        return self._mapped_range(buffer, mode, size)

    def unmap(self, buffer: Any) -> None:
        self.lib.wgpuBufferUnmap(buffer._internal)

    def _poll(self, device: Any, future: Any, waited: float) -> None:
        """Call the listeners that are due. It may sleep if `waited` is not 0, but soon returns, for Ctrl-C's sake."""
        raise NotImplementedError

    def _mapped_range(self, buffer: Any, mode: str, size: int) -> np.ndarray:
        get = self.lib.wgpuBufferGetMappedRange if mode == "WRITE" else self.lib.wgpuBufferGetConstMappedRange
        return np.frombuffer(self.ffi.buffer(get(buffer._internal, 0, size), size), np.uint8)

    def host_buffer(self, device: Any, size: int, usage: int) -> tuple[Any, np.ndarray]:
        """A buffer that lies in our own memory. It needs the feature `host-mapped-pointer`."""
        raise NotImplementedError


class Dawn(Driver):
    name = "dawn"
    wanted_features = frozenset(
        {"shader-f16", "subgroups", "bgra8unorm-storage", MATRICES, "host-mapped-pointer"}
        | {"timestamp-query", "chromium-experimental-timestamp-query-inside-passes"}
    )

    def __init__(self) -> None:
        import wgpudawn
        from wgpudawn.backends.dawn import _api, extras

        super().__init__(wgpudawn, _api)
        self.extras = extras
        self._caught: dict[int, int] = {}  # the type of an error scope's error, by its status; see `_Listener`
        self._catch = self.ffi.callback("void(int, int)", self._caught.__setitem__)
        self._on_pop = _callback_info(self.ffi, self.lib, "WGPUPopErrorScopeCallback", self._catch)
        with suppress(RuntimeError):  # the caller has started Dawn already, with toggles of their own
            self.extras.set_instance_extras(
                enable_toggles=["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
            )

    def adapters(self) -> list[Any]:
        # The public list has only one of several cards that are alike.
        with _without_lines(b" artificially reduced from "):  # about limits that we do not use
            found = self.api.gpu._enumerate_all_adapters()
        backends = self.native._backend_order
        return [adapter for backend in backends for adapter in found if adapter.info["backend_type"] == backend]

    def open(self, adapter: Any, features: list[str], limits: dict[str, int], validation: str) -> Any:
        # Objects are released by whichever thread drops them, outside our lock.
        features = [*features, *{"implicit-device-synchronization"} & adapter.features]
        unchecked = ["disable_robustness", "disable_workgroup_init"]
        toggles = {"full": [], "basic": unchecked, "disabled": [*unchecked, "skip_validation"]}[validation]
        # Checking what its own compiler wrote takes Dawn an eighth of a shader's time in a warm start.
        self_checks = [] if validation == "full" else ["enable_spirv_validation"]
        return self.extras.request_device_sync(
            adapter,
            required_features=features,
            required_limits=limits,
            enable_toggles=toggles,
            disable_toggles=["timestamp_quantization", *self_checks],
        )

    def is_lost(self, device: Any) -> bool:
        self.lib.wgpuInstanceProcessEvents(self.native.get_wgpu_instance())
        return device._lost_promise._state != "pending"

    def forget_errors(self) -> None:
        self.native.error_handler.pending.clear()

    def buffer(self, device: Any, size: int, usage: int) -> Any:
        # Without a scope, a thread that is compiling or releasing something could take the error.
        self.lib.wgpuDevicePushErrorScope(device._internal, self.lib.WGPUErrorFilter_OutOfMemory)
        try:
            made = super().buffer(device, size, usage)
        finally:
            self._caught.clear()
            future = self.lib.wgpuDevicePopErrorScope(device._internal, self._on_pop)
            self._poll(device, future, 0.0)  # the answer is ready at once
        if self.lib.WGPUErrorType_OutOfMemory in self._caught.values():
            raise MemoryError
        return made

    def _poll(self, device: Any, future: Any, waited: float) -> None:
        waiting = self.ffi.new("WGPUFutureWaitInfo *", (future, 0))
        self.lib.wgpuInstanceWaitAny(self.native.get_wgpu_instance(), 1, waiting, 10_000_000 if waited else 0)

    def matrix_units(self, device: Any) -> MatrixUnits | None:
        from wgrt.wgsl.capabilities import MatrixUnits

        if not {MATRICES, "shader-f16", "subgroups"} <= device.features:
            return None
        usable = [
            MatrixUnits(c["m"], c["max_subgroup_size"])
            for c in self.extras.get_adapter_properties(device.adapter)["subgroup_matrix_configs"]
            if (c["component_type"], c["result_component_type"]) == ("f16", "f32")
            and c["m"] == c["n"] == c["k"] in (8, 16)
            and c["min_subgroup_size"] == c["max_subgroup_size"]
        ]
        return max(usable, key=lambda units: units.edge, default=None)

    def host_buffer(self, device: Any, size: int, usage: int) -> tuple[Any, np.ndarray]:
        try:
            memory = self.extras.allocate_host_memory(device, size)
            made = self.extras.create_buffer_from_host_memory(device, memory, usage=usage)
        except (OSError, self.api.GPUOutOfMemoryError):
            raise MemoryError from None
        return made, np.frombuffer(memory, np.uint8)


@contextmanager
def _without_lines(containing: bytes) -> Iterator[None]:
    """Dawn writes warnings straight to standard error. Hold back what goes there, and pass on the other lines."""

    def pass_on(held: IO[bytes], stderr: IO[bytes]) -> None:
        os.dup2(stderr.fileno(), 2)
        held.seek(0)
        stderr.writelines(line for line in held if containing not in line)

    with ExitStack() as stack:
        with suppress(OSError):  # a read-only container may have no place for the file
            held = stack.enter_context(tempfile.TemporaryFile())
            stack.callback(pass_on, held, stack.enter_context(open(os.dup(2), "wb")))
            os.dup2(held.fileno(), 2)
        yield


class Wgpu(Driver):
    name = "wgpu"
    wanted_features = frozenset(
        {"shader-f16", "subgroup", "bgra8unorm-storage", "timestamp-query", "timestamp-query-inside-passes"}
    )

    def __init__(self) -> None:
        import wgpu
        from wgpu.backends.wgpu_native import _api

        super().__init__(wgpu, _api)
        self._nothing = self.ffi.new("WGPUBufferDescriptor *", {"usage": wgpu.BufferUsage.STORAGE})

    def timestamp_period(self, device: Any) -> float:
        return self.lib.wgpuQueueGetTimestampPeriod(device.queue._internal)

    def module(self, device: Any, source: str, trusted: bool) -> Any:
        if not trusted:
            return super().module(device, source, trusted)
        ffi, code = self.ffi, source.encode()
        text, wgsl = ffi.new("char[]", code), ffi.new("WGPUShaderSourceWGSL *")
        wgsl.chain.sType, wgsl.code.data, wgsl.code.length = self.lib.WGPUSType_ShaderSourceWGSL, text, len(code)
        descriptor = ffi.new("WGPUShaderModuleDescriptor *", {"nextInChain": ffi.cast("WGPUChainedStruct *", wgsl)})
        handle = self.checked.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, 0)
        return self.native.GPUShaderModule("", handle, device)

    def is_lost(self, device: Any) -> bool:
        # Only a call that fails tells.
        try:
            self.lib.wgpuBufferRelease(self.checked.wgpuDeviceCreateBuffer(device._internal, self._nothing))
        except self.api.GPUError as error:
            return "device is lost" in str(error)
        return False

    def _poll(self, device: Any, future: Any, waited: float) -> None:
        # Its own wait has no time limit. Naps that grow with the wait add about a hundredth to it.
        if waited:
            time.sleep(min(waited / 100, 0.01))
        device._poll(False)


NAMES = ("dawn", "wgpu")  # the faster first: Dawn costs less a dispatch, and only it reaches the matrix units


@cache
def driver(name: str) -> Driver:
    """Each is imported and started only when it is needed."""
    software.announce_to_vulkan()
    return Dawn() if name == "dawn" else Wgpu()


def driver_of(device: Any) -> Driver:
    package = type(device).__module__.partition(".")[0]
    if package not in ("wgpu", "wgpudawn") or type(device).__name__ != "GPUDevice":
        raise InvalidArgument(f"Option device must be a GPUDevice of wgpu or wgpudawn, not a {type(device).__name__}.")
    return driver("wgpu" if package == "wgpu" else "dawn")
