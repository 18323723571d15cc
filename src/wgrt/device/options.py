"""How a device is chosen and set up."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass, field, fields
from typing import Any

from wgrt.errors import DeviceError, InvalidArgument

_POLICIES = ("none", "lazy", "exact", "bucket")


def _choice(default: str, *allowed: str) -> Any:
    return field(default=default, metadata={"allowed": allowed})


def whole_number(name: str, value: Any) -> int:
    """From a number or its digits, since options often come as text."""
    if not str(value).isdecimal():
        raise InvalidArgument(f"Option {name} is {value}, but must be a whole number.")
    return int(value)


@dataclass(frozen=True)
class DeviceOptions:
    """The options are described in docs/devices.md."""

    driver: str = _choice("auto", "auto", "dawn", "wgpu")
    adapter: str = ""  # a part of its name
    adapter_index: int = 0  # which of several like adapters
    backend: str = _choice("auto", "auto", "Vulkan", "Metal", "D3D12", "D3D11", "OpenGL")
    power_preference: str = _choice("high-performance", "high-performance", "low-power")
    features: str = _choice("auto", "auto", "all", "none")
    limits: str = _choice("adapter", "adapter", "default")
    validation: str = _choice("basic", "disabled", "basic", "full")
    storage_pool: str = _choice("bucket", *_POLICIES)
    uniform_pool: str = _choice("exact", *_POLICIES)
    query_pool: str = _choice("exact", *_POLICIES)
    device: Any = None  # a GPUDevice of either driver, to use instead of opening one

    def __post_init__(self) -> None:
        for option in fields(self):
            allowed, value = option.metadata.get("allowed"), getattr(self, option.name)
            if allowed and value not in allowed:
                raise InvalidArgument(f"Option {option.name} is {value!r}, but must be one of {', '.join(allowed)}.")

    @staticmethod
    def resolve(given: dict[str, Any]) -> DeviceOptions:
        """The options that were given, then Ray's choice of GPU, then variables such as WGRT_DRIVER."""
        names = (option.name for option in fields(DeviceOptions) if option.name != "device")
        chosen: dict[str, Any] = {name: value for name in names if (value := os.environ.get(f"WGRT_{name.upper()}"))}
        chosen |= given if "adapter_index" in given else _from_ray() | given
        chosen["adapter_index"] = whole_number("adapter_index", chosen.get("adapter_index", 0))
        return DeviceOptions(**chosen)


def _from_ray() -> dict[str, Any]:
    """Ray tells a worker which GPU is its own through CUDA's variable, which WebGPU does not read."""
    ray = sys.modules.get("ray")
    gpus = ray.get_gpu_ids() if ray and hasattr(ray, "get_gpu_ids") and ray.is_initialized() else []
    if gpus and not str(gpus[0]).isdecimal():
        raise DeviceError(f"Ray gave this worker the GPU {gpus[0]!r}. List GPUs by number in CUDA_VISIBLE_DEVICES.")
    return {"adapter_index": gpus[0]} if gpus else {}
