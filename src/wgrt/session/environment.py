"""What ONNX Runtime sets up for a whole process: logging, the seed, plugin providers and allocators."""

from __future__ import annotations

import logging
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from wgrt import errors
from wgrt.session.providers import CPU, WEBGPU

API_VERSION = "1.32.0"  # of the ONNX Runtime whose API wgrt has

seed: int | None = None  # of the random operators of later sessions

_LEVELS = (logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL)  # by severity
_log = logging.getLogger("wgrt")


def without_effect(*args: Any, **kwargs: Any) -> None:
    """This tunes a part of ONNX Runtime that wgrt does not have. It is accepted, and has no effect."""


def lacking(what: str) -> Callable[..., NoReturn]:
    """A function that stands for a feature which cannot be left out in silence."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise errors.NotImplemented(f"wgrt does not have ONNX Runtime's {what}.")

    return refuse


disable_telemetry_events = enable_telemetry_events = set_default_logger_verbosity = without_effect
register_execution_provider_library = unregister_execution_provider_library = preload_dlls = without_effect
create_and_register_allocator = create_and_register_allocator_v2 = set_global_thread_pool_sizes = without_effect


def set_seed(value: int, /) -> None:
    global seed
    seed = int(value)


def set_default_logger_severity(severity: int) -> None:
    """Set the level of the `wgrt` logger, from 0 for DEBUG to 4 for CRITICAL."""
    if severity not in range(len(_LEVELS)):
        raise errors.InvalidArgument(f"The severity is {severity!r}, but must be from 0 (verbose) to 4 (fatal).")
    _log.setLevel(_LEVELS[int(severity)])


class _Callback(logging.Handler):
    def __init__(self, callback: Callable[[int, str, str, str, str], object]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        severity = sum(record.levelno >= level for level in _LEVELS[1:])
        self._callback(severity, record.name, "", f"{record.filename}:{record.lineno}", record.getMessage())


def set_default_logger_callback(
    callback: Callable[[int, str, str, str, str], object] | None, severity: int = 2
) -> None:
    """Give each message to `callback(severity, category, logid, code_location, message)`. None ends that."""
    _log.handlers = [handler for handler in _log.handlers if not isinstance(handler, _Callback)]
    if callback is not None:
        set_default_logger_severity(severity)
        _log.addHandler(_Callback(callback))


def get_version_string() -> str:
    return API_VERSION


def get_build_info() -> str:
    return f"wgrt {sys.modules['wgrt'].__version__}, with the API of ONNX Runtime {API_VERSION}"


def print_debug_info() -> None:
    print(f"{get_build_info()}. `wgrt doctor` lists the adapters.")


def has_collective_ops() -> bool:
    return False


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = CPU = -1
    DEFAULT = 0


class OrtDeviceMemoryType(IntEnum):
    DEFAULT = 0
    HOST_ACCESSIBLE = 5


class OrtHardwareDeviceType(IntEnum):
    CPU = 0
    GPU = 1
    NPU = 2


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class OrtArenaCfg:
    __init__ = without_effect


@dataclass(frozen=True)
class OrtMemoryInfo:
    """Any name but "Cpu" stands for the GPU's memory."""

    name: str = "Cpu"
    allocator_type: OrtAllocatorType = OrtAllocatorType.ORT_DEVICE_ALLOCATOR
    device_id: int = 0
    mem_type: OrtMemType = OrtMemType.DEFAULT


@dataclass(frozen=True)
class OrtHardwareDevice:
    type: OrtHardwareDeviceType
    vendor: str = ""
    vendor_id: int = 0
    device_id: int = 0
    metadata: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class OrtEpDevice:
    ep_name: str
    device: OrtHardwareDevice
    ep_vendor: str = "wgrt"
    ep_metadata: dict[str, str] = field(default_factory=dict)
    ep_options: dict[str, str] = field(default_factory=dict)

    def memory_info(self, memory_type: OrtDeviceMemoryType) -> OrtMemoryInfo:
        on_gpu = self.ep_name == WEBGPU and memory_type == OrtDeviceMemoryType.DEFAULT
        return OrtMemoryInfo("WebGPU_Buf" if on_gpu else "Cpu")


def get_ep_devices() -> list[OrtEpDevice]:
    """One for each provider. As in ONNX Runtime, it is the WebGPU provider's options that choose an adapter."""
    kinds = {WEBGPU: OrtHardwareDeviceType.GPU, CPU: OrtHardwareDeviceType.CPU}
    return [OrtEpDevice(name, OrtHardwareDevice(kind)) for name, kind in kinds.items()]
