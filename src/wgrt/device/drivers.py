"""The two WebGPU libraries behind one face. Everything that differs between them is in this file."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any

import numpy as np

from wgrt.device import software
from wgrt.errors import DeviceError, InvalidArgument
from wgrt.wgsl.capabilities import Capabilities, MatrixUnits

# Dawn keeps one list of pending errors for the whole process, so every use of a driver holds this.
LOCK = threading.RLock()

MATRICES = "chromium-experimental-subgroup-matrix"
SPIN_SECONDS = 0.002
_process: int | None = None


def check_process() -> None:
    if _process not in (None, os.getpid()):
        raise DeviceError(
            "This process was forked after the GPU was opened, and cannot use it. "
            "Start workers with the 'spawn' method, or fork before the first session."
        )


class Driver:
    name: str
    wanted_features: frozenset[str]

    def __init__(self, api: Any, native: Any) -> None:
        global _process
        _process = os.getpid()
        self.api, self.native = api, native
        # `lib` is the C interface, and `checked` is the same with pending errors raised after each call.
        self.ffi, self.lib, self.checked = self.native.ffi, self.native.lib, self.native.libf

    def adapters(self) -> list[Any]:
        return self.api.gpu.enumerate_adapters_sync()

    def open(self, adapter: Any, features: list[str], limits: dict[str, int], validation: str) -> Any:
        return adapter.request_device_sync(required_features=features, required_limits=limits)

    def capabilities(self, device: Any) -> Capabilities:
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

    def map(self, device: Any, buffer: Any, mode: str, size: int) -> np.ndarray:
        """Wait until the queue is done with a buffer, and give its bytes. They are valid until it is unmapped."""
        statuses: list[int] = []
        future = self.checked.wgpuBufferMapAsync(
            buffer._internal, 1 if mode == "READ" else 2, 0, size, self._notify(statuses)
        )
        # Waking from a sleep costs as much as a small model's whole run, so short waits spin.
        deadline = time.perf_counter() + SPIN_SECONDS
        while not statuses:
            self._poll(device, future, block=time.perf_counter() > deadline)
        if statuses[0] != self.lib.WGPUMapAsyncStatus_Success:
            raise DeviceError("The device was lost. A new session will open it again.")
        return self._mapped_range(buffer, mode, size)

    def unmap(self, buffer: Any) -> None:
        self.lib.wgpuBufferUnmap(buffer._internal)

    def _notify(self, statuses: list[int]) -> Any:
        """A WGPUBufferMapCallbackInfo that appends the mapping's status."""
        raise NotImplementedError

    def _poll(self, device: Any, future: Any, block: bool) -> None:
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
        {"shader-f16", "subgroups", "timestamp-query", "bgra8unorm-storage", MATRICES, "host-mapped-pointer"}
    )

    def __init__(self) -> None:
        import wgpudawn
        from wgpudawn.backends.dawn import _api, extras

        super().__init__(wgpudawn, _api)
        self.extras = extras
        with suppress(RuntimeError):  # the caller has started Dawn already, with toggles of their own
            self.extras.set_instance_extras(
                enable_toggles=["allow_unsafe_apis", "vulkan_enable_f16_on_nvidia", "use_vulkan_memory_model"]
            )

    def open(self, adapter: Any, features: list[str], limits: dict[str, int], validation: str) -> Any:
        # Objects are released by whichever thread drops them, outside our lock.
        features = [*features, *{"implicit-device-synchronization"} & adapter.features]
        unchecked = ["disable_robustness", "disable_workgroup_init"]
        toggles = {"full": [], "basic": unchecked, "disabled": [*unchecked, "skip_validation"]}[validation]
        return self.extras.request_device_sync(
            adapter,
            required_features=features,
            required_limits=limits,
            enable_toggles=toggles,
            disable_toggles=["timestamp_quantization"],
        )

    def _notify(self, statuses: list[int]) -> Any:
        handle = self.native.callbacks.register(lambda status, *_: statuses.append(status))
        return (
            self.ffi.NULL,
            self.native.CALLBACK_MODE,
            self.native.c_callback("WGPUBufferMapCallback"),
            handle,
            self.ffi.NULL,
        )

    def _poll(self, device: Any, future: Any, block: bool) -> None:
        waiting = self.ffi.new("WGPUFutureWaitInfo *", (future, 0))
        # A tenth of a second at most, so that Ctrl-C gets through.
        self.lib.wgpuInstanceWaitAny(self.native.get_wgpu_instance(), 1, waiting, 100_000_000 * block)

    def matrix_units(self, device: Any) -> MatrixUnits | None:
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
        memory = self.extras.allocate_host_memory(device, size)
        return self.extras.create_buffer_from_host_memory(device, memory, usage=usage), np.frombuffer(memory, np.uint8)


class Wgpu(Driver):
    name = "wgpu"
    wanted_features = frozenset({"shader-f16", "subgroup", "timestamp-query", "bgra8unorm-storage"})

    def __init__(self) -> None:
        import wgpu
        from wgpu.backends.wgpu_native import _api

        super().__init__(wgpu, _api)
        self._waiting: dict[int, list[int]] = {}
        self._numbers = count(1)
        self._mapped = self.ffi.callback(
            "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)",
            lambda status, _, number, __: self._waiting.pop(int(self.ffi.cast("uintptr_t", number))).append(status),
        )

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

    def _notify(self, statuses: list[int]) -> Any:
        number, null = next(self._numbers), self.ffi.NULL
        self._waiting[number] = statuses
        return null, self.lib.WGPUCallbackMode_AllowProcessEvents, self._mapped, self.ffi.cast("void *", number), null

    def _poll(self, device: Any, future: Any, block: bool) -> None:
        device._poll(block)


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
