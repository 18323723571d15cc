"""`InferenceSession`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from wgrt.device.context import context
from wgrt.errors import InvalidArgument
from wgrt.session import options, profiling
from wgrt.session.binding import IOBinding
from wgrt.session.feeds import NodeArg, Signature, describe
from wgrt.session.options import RunOptions, SessionOptions
from wgrt.session.plans import Plans
from wgrt.session.supply import open_model
from wgrt.session.values import OrtValue, as_dtype, on_device


class InferenceSession:
    """A model, compiled for a GPU. Threads may share a session; their runs take turns."""

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: SessionOptions | None = None,
        providers: options.Providers | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes | bytearray | memoryview):
            raise InvalidArgument(f"The model must be a path or bytes, not a {type(path_or_bytes).__name__}.")
        context_id, given = options.device_choice(providers, provider_options)
        model = open_model(path_or_bytes, sess_options._operators if sess_options else None)
        self._sess_options, self._metadata = sess_options or SessionOptions(), model.interface.metadata
        self._signature = Signature(model.interface)
        self._context = context(context_id, given)
        self._plans = Plans(model, self._context)

    def get_inputs(self) -> list[NodeArg]:
        return [describe(self._signature.inputs[name]) for name in self._signature.required]

    def get_overridable_initializers(self) -> list[NodeArg]:
        return [
            describe(value) for name, value in self._signature.inputs.items() if name not in self._signature.required
        ]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(describe, self._signature.outputs))

    def get_modelmeta(self) -> SimpleNamespace:
        return SimpleNamespace(**self._metadata)

    def get_providers(self) -> list[str]:
        return options.get_available_providers()

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def get_host_steps(self) -> list[str]:
        """Each node for which the host has work in the middle of a run, and why, in the plans compiled so far."""
        return self._plans.host_steps()

    def disable_fallback(self) -> None:
        """There is no other provider to fall back to."""

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: RunOptions | None = None
    ) -> list[Any]:
        """The named outputs, or all of them, as arrays that belong to the caller."""
        return self._run([(name, False) for name in self._names(output_names)], input_feed)

    def run_with_ort_values(
        self,
        output_names: Sequence[str] | None,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        return list(map(OrtValue, self.run(output_names, input_dict_ort_values)))

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(self, iobinding: IOBinding, run_options: RunOptions | None = None) -> None:
        targets = iobinding._outputs
        if not targets:
            raise InvalidArgument("No output is bound.")
        places = [(name, x.device_name() != "cpu" if isinstance(x, OrtValue) else x) for name, x in targets.items()]
        results = list(map(OrtValue, self._run(places, iobinding._inputs)))
        for number, (name, target) in enumerate(targets.items()):
            if isinstance(target, OrtValue):
                try:
                    target.update_inplace(results[number])
                except InvalidArgument as error:
                    raise InvalidArgument(f"Output {name!r} does not fit what it is bound to. {error}") from None
                results[number] = target
        iobinding._results = results

    def create_ortvalue_from_shape_and_type(
        self, shape: Sequence[int], element_type: Any, device_type: str = "cpu", device_id: int = 0
    ) -> OrtValue:
        """An OrtValue of zeros. On "webgpu" it lies in this session's context."""
        return OrtValue._placed(
            np.zeros(shape, as_dtype(element_type)), self._context if on_device(device_type) else None
        )

    def _names(self, output_names: Sequence[str] | None) -> Sequence[str]:
        if isinstance(output_names, str):
            raise InvalidArgument(f"The output names must be a list, such as [{output_names!r}].")
        return output_names or [declared.name for declared in self._signature.outputs]

    def _run(self, wanted: Sequence[tuple[str, bool]], feeds: Mapping[str, Any]) -> list[Any]:
        """`wanted` holds each output's name, and whether it stays on the device."""
        numbers = [(self._signature.output_number(name), place) for name, place in wanted]
        with profiling.span("model_run"):
            results = self._plans.run(self._signature.checked(feeds, self._context), dict(numbers))
        return [results[number] for number, _ in numbers]
