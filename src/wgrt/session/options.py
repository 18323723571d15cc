"""Session and run options. Those that tune ONNX Runtime's interpreter are accepted, and have no effect."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from enum import IntEnum
from typing import Any

import numpy as np

from wgrt import errors
from wgrt.device.options import whole_number
from wgrt.frontend.overrides import Overrides
from wgrt.frontend.registry import Operator
from wgrt.session.environment import OrtEpDevice, lacking, without_effect
from wgrt.session.feeds import no_such
from wgrt.session.providers import CONFIG_PREFIX, checked_option, webgpu_options
from wgrt.session.values import OrtValue, native

_EXTERNAL_FOLDER = "session.model_external_initializers_file_folder_path"


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


class _NoSuchEntry(errors.InvalidArgument, RuntimeError):
    """Programs for ONNX Runtime ask whether an entry is set by catching RuntimeError."""


@dataclass(kw_only=True)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    # Dicts of options are replaced and never changed, so a copy can share them.
    _config: dict[str, str] = field(default_factory=dict, repr=False)

    def __setattr__(self, name: str, value: Any) -> None:
        known = [option.name for option in fields(self)]
        if name not in known and type(self) in (SessionOptions, RunOptions):  # a subclass may have more
            raise AttributeError(str(no_such("option", name, (x for x in known if not x.startswith("_")))))
        super().__setattr__(name, value)

    def _set_entry(self, key: str, value: str) -> None:
        self._config = self._config | {key: value}

    def _entry(self, key: str) -> str:
        if key not in self._config:
            raise _NoSuchEntry(str(no_such("config entry", key, self._config)))
        return self._config[key]


@dataclass
class SessionOptions(_Options):
    """docs/api.md says which of these have an effect."""

    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    _operators: Mapping[tuple[str, str], Operator] = field(default_factory=dict, repr=False)
    _dimensions: Mapping[str, int] = field(default_factory=dict, repr=False)
    _overrides: Overrides = field(default_factory=Overrides, repr=False, compare=False)
    _webgpu: Mapping[str, Any] = field(default_factory=dict, repr=False)
    _has_providers: bool = field(default=False, repr=False)

    def register_custom_operator(self, domain: str, op_type: str, lower: Callable[..., Any]) -> None:
        """Compute this operator with a function of tensors. See docs/compute.md."""
        name = "" if domain == "ai.onnx" else domain, op_type
        self._operators = {**self._operators, name: Operator(1, lower, inspect.signature(lower))}

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._dimensions = {**self._dimensions, name: whole_number(f"dimension {name!r}", size)}

    def add_initializer(self, name: str, value: OrtValue) -> None:
        """Use a copy of this tensor in the place of the model's initializer of that name."""
        tensors = self._overrides.tensors | {name: native(np.array(value))}
        self._overrides = replace(self._overrides, tensors=tensors)

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        if len(names) != len(values):
            raise errors.InvalidArgument(f"There are {len(names)} names and {len(values)} values.")
        for name, value in zip(names, values):
            self.add_initializer(name, value)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        """Use copies of these bytes in the place of the files of external data that have those names."""
        if not len(names) == len(buffers) == len(lengths):
            raise errors.InvalidArgument("There must be one buffer and one length for each name.")
        files = {name: np.frombuffer(data, np.uint8)[:n].copy() for name, data, n in zip(names, buffers, lengths)}
        self._overrides = replace(self._overrides, files=self._overrides.files | files)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if key.startswith(CONFIG_PREFIX):
            self._webgpu = dict([*self._webgpu.items(), checked_option(key, value)])
        elif key == _EXTERNAL_FOLDER:
            self._overrides = replace(self._overrides, folder=os.path.abspath(value))
        self._set_entry(key, value)

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_provider(self, name: str, options: Mapping[str, Any]) -> None:
        self._webgpu, self._has_providers = {**self._webgpu, **webgpu_options([(name, options)])}, True

    def add_provider_for_devices(self, devices: Sequence[OrtEpDevice], options: Mapping[str, Any]) -> None:
        for device in devices:
            self.add_provider(device.ep_name, options)

    def has_providers(self) -> bool:
        return self._has_providers

    add_free_dimension_override_by_denotation = register_custom_ops_library = without_effect
    set_provider_selection_policy = set_provider_selection_policy_delegate = without_effect
    set_ep_context_data_read_func = clear_ep_context_data_read_func = set_load_cancellation_flag = without_effect


@dataclass
class RunOptions(_Options):
    """Only `terminate` has an effect: while it is set, runs fail instead of starting."""

    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._set_entry(key, value)

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    add_active_adapter = lacking("LoRA adapters")
