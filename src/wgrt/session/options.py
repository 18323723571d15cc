"""Session, run and provider options. Every provider list runs on the GPU."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from enum import IntEnum
from typing import Any

from wgrt.device.options import DeviceOptions, whole_number
from wgrt.errors import InvalidArgument
from wgrt.frontend.registry import Operator
from wgrt.session.feeds import no_such

WEBGPU = "WebGpuExecutionProvider"
PROVIDERS = (WEBGPU, "CPUExecutionProvider")

Providers = Sequence[str | tuple[str, Mapping[str, Any]]]


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


@dataclass(slots=True)
class SessionOptions:
    """The fields tune ONNX Runtime's interpreter. They are accepted so that programs run, and have no effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _config: dict[str, str] = field(default_factory=dict, repr=False)
    _operators: dict[tuple[str, str], Operator] = field(default_factory=dict, repr=False)

    def register_custom_operator(self, domain: str, op_type: str, lower: Callable[..., Any]) -> None:
        """Compute this operator with a function of tensors. See docs/compute.md."""
        self._operators[domain, op_type] = Operator(1, lower, inspect.signature(lower))

    def add_session_config_entry(self, key: str, value: str) -> None:
        self._config[key] = value

    def get_session_config_entry(self, key: str) -> str:
        if key not in self._config:
            raise no_such("config entry", key, self._config)
        return self._config[key]


@dataclass(slots=True)
class RunOptions:
    """Accepted so that programs run unchanged. They have no effect."""

    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""


def get_available_providers() -> list[str]:
    return list(PROVIDERS)


def get_device() -> str:
    return "GPU"


def device_choice(
    providers: Providers | None, provider_options: Sequence[Mapping[str, Any]] | None
) -> tuple[int, dict[str, Any]]:
    """The context id and the device options that were given to the WebGPU provider."""
    if provider_options is not None and len(provider_options) != len(providers or ()):
        raise InvalidArgument("provider_options must have one entry for each provider.")
    given: dict[str, Any] = {}
    for number, provider in enumerate(providers or ()):
        name, own = (provider, {}) if isinstance(provider, str) else provider
        if name == WEBGPU:
            given |= {**own, **(provider_options[number] if provider_options else {})}
    known = ["device_id", *(option.name for option in fields(DeviceOptions))]
    for name in given.keys() - known:
        raise no_such("provider option", name, known)
    if "adapter_index" in given:
        given["adapter_index"] = whole_number("adapter_index", given["adapter_index"])
    return whole_number("device_id", given.pop("device_id", 0)), given
