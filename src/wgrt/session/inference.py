"""`InferenceSession`."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Mapping, Sequence
from copy import copy, deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from wgrt.device.context import Context
from wgrt.errors import Error, InvalidArgument, InvalidGraph
from wgrt.haste import collect_meanwhile, hurrying
from wgrt.session import environment, profiling
from wgrt.session.binding import IOBinding
from wgrt.session.environment import OrtEpDevice, OrtMemoryInfo, lacking, without_effect
from wgrt.session.feeds import NodeArg, Signature, describe, no_such
from wgrt.session.options import RunOptions, SessionOptions
from wgrt.session.providers import (
    CPU,
    WEBGPU,
    Providers,
    get_available_providers,
    load_driver,
    open_context,
    webgpu_options,
)
from wgrt.session.values import OrtValue, as_dtype, on_device
from wgrt.workers import Workers

if TYPE_CHECKING:
    from wgrt.engine.plans import Plans
    from wgrt.frontend.source import Source

_KEYWORDS = ("enable_fallback", "disabled_optimizers", "read_config_from_model")  # ONNX Runtime's; they have no effect
_ARGUMENTS = ("sess_options", "providers", "provider_options", *_KEYWORDS)


@dataclass(frozen=True)
class ModelMetadata:
    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True)
class _Opened:
    """What a session has in one process, and so leaves out of a pickle."""

    signature: Signature
    plans: Plans
    trace: profiling.Trace | None
    background: Workers


class InferenceSession:
    """A model, compiled for a GPU. Threads may share a session; their runs take turns.

    It pickles as its options and its model's path, or its bytes if it has none. The copy opens at its first use.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        **kwargs: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise InvalidArgument(f"The model must be a path or bytes, not a {type(path_or_bytes).__name__}.")
        if not isinstance(sess_options, SessionOptions | None):
            raise InvalidArgument(f"sess_options must be wgrt's SessionOptions, not {type(sess_options)}.")
        for name in kwargs.keys() - _KEYWORDS:
            raise no_such("argument", name, _ARGUMENTS)
        # Packages read `_model_path`, `_model_bytes`, `_providers` and `_provider_options`.
        self._model_path: str | None = None
        self._model_bytes: bytes | None = None
        if isinstance(path_or_bytes, str | os.PathLike):
            self._model_path = os.fspath(path_or_bytes)
            self._model_source: str | bytes = os.path.abspath(path_or_bytes)
        else:
            self._model_source = self._model_bytes = bytes(path_or_bytes)
        self._model_digests: dict[str, str] = {}  # by location, what the files held when the session was pickled
        self._sess_options = copy(sess_options) or SessionOptions()
        webgpu = {**self._sess_options._webgpu, **webgpu_options(providers, provider_options)}
        self._providers, self._provider_options = get_available_providers(), {WEBGPU: webgpu, CPU: {}}
        self._held: _Opened | None = self._open(webgpu, self._new_trace())
        if path := self._sess_options.optimized_model_filepath:
            from wgrt.session.saving import save_model

            data_name = self._sess_options._config.get("session.optimized_model_external_initializers_file_name")
            save_model(self._plans.supply.model, Path(path), data_name)

    def _new_trace(self) -> profiling.Trace | None:
        return profiling.Trace(self._sess_options.profile_file_prefix) if self._sess_options.enable_profiling else None

    def _open(self, webgpu: Mapping[str, Any], trace: profiling.Trace | None) -> _Opened:
        """Opening a device is mostly waiting for its driver. So that starts first, and all else is done meanwhile,
        even the importing of the engine and of the graph.
        """
        options = self._sess_options
        with profiling.span("session_initialization", trace), hurrying():
            load_driver(webgpu)
            with Workers(1, "wgrt-open") as thread:
                opening = thread.submit(open_context, webgpu)
                from wgrt.engine.supply import open_model

                supply = open_model(self._model_source, options._operators, options._dimensions, options._overrides)
                self._check_unchanged(supply.source)
                signature = Signature(supply.read_ahead())
                from wgrt.engine.plans import Plans

                if not opening.done():
                    collect_meanwhile()
            plans = Plans(supply, opening.result())
            plans.seeds.seed(environment.seed)
            plans.prepare()
        return _Opened(signature, plans, trace, Workers(1, "wgrt-run"))

    def _check_unchanged(self, source: Source) -> None:
        for location, digest in self._model_digests.items():
            if source.digest(location) != digest:
                what = source.external[location].path if location in source.external else source.path
                raise InvalidGraph(f"{what} has changed since the session was pickled.")

    @property
    def _opened(self) -> _Opened:
        # Not while unpickling: an error there hangs a process pool, and a scheduler that holds a session has no GPU.
        if self._held is None:
            self._held = self._open(self._provider_options[WEBGPU], self._new_trace())
        return self._held

    @property
    def _signature(self) -> Signature:
        return self._opened.signature

    @property
    def _plans(self) -> Plans:
        return self._opened.plans

    @property
    def _context(self) -> Context:
        return self._opened.plans.context

    def __getstate__(self) -> dict[str, Any]:
        if self._provider_options[WEBGPU].get("device") is not None:
            raise InvalidArgument("A session that was given a `device` cannot be pickled. Choose one by its options.")
        digests = self._model_digests
        if self._held is not None:
            digests = self._held.plans.supply.source.digests()
        return vars(self) | {"_held": None, "_model_digests": digests}

    def get_inputs(self) -> list[NodeArg]:
        return [describe(self._signature.inputs[name]) for name in self._signature.required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            describe(value) for name, value in self._signature.inputs.items() if name not in self._signature.required
        ]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(describe, self._signature.outputs))

    def get_modelmeta(self) -> ModelMetadata:
        return ModelMetadata(**deepcopy(self._plans.supply.interface.metadata))

    def get_session_options(self) -> SessionOptions:
        return copy(self._sess_options)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return {name: dict(options) for name, options in self._provider_options.items()}

    def set_providers(
        self, providers: Providers | None = None, provider_options: Sequence[Mapping[str, Any]] | None = None
    ) -> None:
        """Open the model again if the WebGPU provider gets other options. A list that gives it none changes nothing."""
        if given := webgpu_options(providers, provider_options):
            webgpu = {**self._sess_options._webgpu, **given}
            if self._held is not None and open_context(webgpu) is not self._context:
                self._held = self._open(webgpu, self._held.trace)
            self._provider_options = {WEBGPU: webgpu, CPU: {}}

    def get_host_steps(self) -> list[str]:
        """Each node for which the host has work in the middle of a run, and why, in the plans compiled so far."""
        return self._plans.host_steps()

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them, as arrays that belong to the caller."""
        return self._run([(name, False) for name in self._names(output_names)], input_feed, run_options)

    def run_async(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], object],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Run on another thread, in the order of the calls, and then call `callback(outputs, user_data, error)`.

        `error` is "" or the message of a failure. The arrays of the feed must not change until then.
        """
        if not callable(callback):
            raise InvalidArgument(f"The callback must be a function, not a {type(callback).__name__}.")
        wanted, feeds = [(name, False) for name in self._names(output_names)], dict(input_feed)

        def run() -> None:
            try:
                outputs, message = self._run(wanted, feeds, run_options), ""
            except Exception as error:
                outputs, message = [], str(error) or type(error).__name__
            try:
                callback(outputs, user_data, message)
            except Exception:
                logging.getLogger("wgrt").exception("wgrt: the callback of run_async failed.")

        self._context.check()  # a forked child lacks the thread, and would never be called back
        self._opened.background.submit(run)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values, run_options)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        targets = iobinding._outputs
        if not targets:
            raise InvalidArgument("No output is bound.")
        places = [(name, x.device_name() != "cpu" if isinstance(x, OrtValue) else x) for name, x in targets.items()]
        results = list(map(OrtValue, self._run(places, iobinding._inputs, run_options)))
        for number, (name, target) in enumerate(targets.items()):
            if isinstance(target, OrtValue):
                try:
                    target.update_inplace(results[number])
                except InvalidArgument as error:
                    raise InvalidArgument(f"Output {name!r} does not fit what it is bound to. {error}") from None
                results[number] = target
        iobinding._results = results

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0, vendor_id: int = -1
    ) -> OrtValue:
        """An OrtValue of zeros. On "webgpu" it lies in this session's context."""
        return OrtValue._placed(
            np.zeros(shape, as_dtype(element_type)), self._context if on_device(device_type) else None
        )

    def end_profiling(self) -> str:
        """Write the trace that `enable_profiling` asked for, and give its file's name, or "" if there is none."""
        return self._opened.trace.end() if self._opened.trace else ""

    def get_profiling_start_time_ns(self) -> int:
        return self._opened.trace.profile.start_time_ns if self._opened.trace else 0

    def get_input_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._signature.required]

    def get_output_memory_infos(self) -> list[OrtMemoryInfo]:
        return [OrtMemoryInfo() for _ in self._signature.outputs]

    def get_input_epdevices(self) -> list[OrtEpDevice]:
        return environment.get_ep_devices()[:1] * len(self._signature.required)

    def get_tuning_results(self) -> list[Any]:
        return []

    enable_fallback = disable_fallback = release_captured_graph = without_effect
    set_tuning_results = set_ep_dynamic_options = without_effect
    get_provider_graph_assignment_info = lacking("subgraphs for each provider. See get_host_steps")
    run_with_ortvaluevector = lacking("OrtValueVector. See run_with_ort_values")

    def _names(self, output_names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(output_names, str):
            raise InvalidArgument(f"The output names must be a list, such as [{output_names!r}].")
        return output_names or [declared.name for declared in self._signature.outputs]

    def _run(
        self, wanted: Sequence[tuple[str, bool]], feeds: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """`wanted` holds each output's name, and whether it stays on the device."""
        if run_options is not None and run_options.terminate:
            raise Error("The run was not started, since its options have the terminate flag set.")
        opened = self._opened
        numbers = [(opened.signature.output_number(name), place) for name, place in wanted]
        with profiling.span("model_run", opened.trace):
            results = opened.plans.run(opened.signature.checked(feeds, opened.plans.context), dict(numbers))
        return [results[number] for number, _ in numbers]
