"""Provider lists and their options. Every list runs on the GPU, and only the WebGPU provider's options are read."""

from __future__ import annotations

import logging
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

from wgrt import errors
from wgrt.device import adapters
from wgrt.device.context import Context, context
from wgrt.device.options import DeviceOptions, whole_number
from wgrt.session.feeds import no_such

WEBGPU, CPU = "WebGpuExecutionProvider", "CPUExecutionProvider"
CONFIG_PREFIX = "ep.webgpuexecutionprovider."  # of a provider option that is given as a session's config entry

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]

_OTHERS = (
    *("Tensorrt", "NvTensorRTRTX", "CUDA", "MIGraphX", "ROCM", "OpenVINO", "Dnnl", "VitisAI", "QNN", "Nnapi"),
    *("VSINPU", "Js", "CoreML", "Dml", "Rknpu", "WebNN", "Xnnpack", "CANN", "Azure"),
)

# The options of ONNX Runtime's WebGPU provider. These choose the device, and have our options' values.
_RENAMED = {
    "deviceId": "device_id",
    "adapterIndex": "adapter_index",
    "powerPreference": "power_preference",
    "dawnBackendType": "backend",
}
# These tune it: each has one of our options, and what its values are there. Where two meet, the later one wins.
_POLICIES = {"disabled": "none", "lazyRelease": "lazy", "simple": "exact", "bucket": "bucket"}
_TUNING: dict[str, tuple[str, Mapping[str, str | None]]] = {
    "validationMode": ("validation", {"disabled": "disabled", "wgpuOnly": "basic", "basic": "basic", "full": "full"}),
    "enableRobustness": ("validation", {"0": None, "1": "full"}),
    "storageBufferCacheMode": ("storage_pool", _POLICIES),
    "uniformBufferCacheMode": ("uniform_pool", _POLICIES),
    "queryResolveBufferCacheMode": ("query_pool", _POLICIES),
}
# Unless they are 0, these change what a model computes.
_REFUSED = ("kvCacheQuantizationBits", "multiRotaryCacheConcatOffset")
_WITHOUT_EFFECT = (
    *("preferredLayout", "enableGraphCapture", "sessionBufferPoolGenerations", "enableInt64", "forceCpuNodeNames"),
    *("enableMatmulFp32Accumulation", "enablePIXCapture", "preserveDevice", "defaultBufferCacheMode"),
    *("maxStorageBufferBindingSize", "maxStorageBuffersPerShaderStage", "maxNumPendingDispatches"),
    *("webgpuInstance", "webgpuDevice", "dawnProcTable"),
)
_OWN = ("device_id", *(option.name for option in fields(DeviceOptions)))
_KNOWN = (*_OWN, *_RENAMED, *_TUNING, *_REFUSED, *_WITHOUT_EFFECT)


def get_available_providers() -> list[str]:
    return [WEBGPU, CPU]


def get_all_providers() -> list[str]:
    return [WEBGPU, *(f"{name}ExecutionProvider" for name in _OTHERS), CPU]


def get_device() -> str:
    return "GPU"


def webgpu_options(
    providers: Providers | None, provider_options: Sequence[Mapping[str, Any]] | None = None
) -> dict[str, Any]:
    """What a provider list gives to the WebGPU provider."""
    listed = [providers] if isinstance(providers, str) else list(providers or ())
    if provider_options is not None and (isinstance(provider_options, Mapping) or len(provider_options) != len(listed)):
        raise errors.InvalidArgument("provider_options must have one entry for each provider, in a list.")
    given: dict[str, Any] = {}
    for provider, more in zip(listed, provider_options or [{}] * len(listed)):
        match (provider, {}) if isinstance(provider, str) else provider, more or {}:
            case (str(name), Mapping() as own), Mapping() as extra:
                if name.lower() in ("webgpu", WEBGPU.lower()):
                    given |= {**own, **extra}
                elif name not in get_all_providers():
                    warnings.warn(str(no_such("provider", name, get_all_providers())), stacklevel=3)
            case _:
                raise errors.InvalidArgument(f"A provider must be a name, with a dict of options, not {provider!r}.")
    return dict(checked_option(name, value) for name, value in given.items())


def checked_option(name: str, value: Any) -> tuple[str, Any]:
    """As ONNX Runtime holds it: without its prefix, and with its value as text."""
    name = str(name).removeprefix(CONFIG_PREFIX)
    value = value if name == "device" else str(value)
    if name not in _KNOWN:
        raise no_such("provider option", name, _KNOWN)
    if name in _TUNING and value not in (allowed := _TUNING[name][1]):
        raise errors.InvalidArgument(f"Option {name} is {value!r}, but must be one of {', '.join(allowed)}.")
    if name in _REFUSED and value != "0":
        raise errors.NotImplemented(f"Option {name} is {value!r}, but wgrt has only 0.")
    return name, value


def load_driver(options: Mapping[str, Any]) -> None:
    """The part of `open_context` that is all Python, and that other threads would only slow down."""
    if options.get("device") is None:
        adapters.load_driver(DeviceOptions.resolve({name: options[name] for name in options.keys() & {"driver"}}))


def open_context(options: Mapping[str, Any]) -> Context:
    """The context that checked options ask for."""
    own = {_RENAMED.get(name, name): value for name, value in options.items() if name in (*_OWN, *_RENAMED)}
    own |= {name: whole_number(name, own[name]) for name in ("device_id", "adapter_index") if name in own}
    context_id = own.pop("device_id", 0)
    tuning = {
        ours: value for name, (ours, values) in _TUNING.items() if name in options and (value := values[options[name]])
    }
    try:
        return context(context_id, tuning | own)
    except errors.InvalidArgument as conflict:
        # Programs for ONNX Runtime tune each session, though sessions share a device.
        found = context(context_id, own)
        logging.getLogger("wgrt").warning("wgrt: a tuning option is left out. %s", conflict)
        return found
