"""ONNX Runtime, for `check` and `bench` to compare with. Nothing else in wgrt imports it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from wgrt.device import software
from wgrt.errors import Error
from wgrt.session.providers import CPU, WEBGPU

_GPU_PROVIDERS = [f"{name}ExecutionProvider" for name in ("CUDA", "MIGraphX", "CoreML", "Dml", "WebGpu")]


class PeerError(Error):
    """ONNX Runtime is missing, or cannot run the model."""


def installed() -> bool:
    return find_spec("onnxruntime") is not None


def runtime() -> Any:
    if not installed():
        raise PeerError("This compares with ONNX Runtime, which is not installed. Run `pip install onnxruntime`.")
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    if onnxruntime.InferenceSession.__module__.startswith("wgrt"):
        raise PeerError("Under `wgrt exec`, onnxruntime is wgrt itself, so there is nothing to compare with.")
    onnxruntime.set_default_logger_severity(4)
    return onnxruntime


@contextmanager
def reporting() -> Iterator[None]:
    """Its errors have no common base, and do not survive pickling."""
    try:
        yield
    except Exception as error:
        raise PeerError(f"ONNX Runtime cannot run the model: {' '.join(str(error).split())}") from error


def providers() -> list[str]:
    """The CPU provider, and each one for a GPU that is installed."""
    available = [*runtime().get_available_providers(), *[WEBGPU] * (find_spec("onnxruntime_ep_webgpu") is not None)]
    return [CPU, *(name for name in _GPU_PROVIDERS if name in available)]


def open_session(model: Path | bytes, provider: str = CPU, options: Any = None, **settings: str) -> Any:
    """`settings` are the provider's options. A provider that cannot start is an error, not a run on the CPU."""
    ort = runtime()
    options = options or ort.SessionOptions()
    if provider == WEBGPU and provider not in ort.get_available_providers():
        import onnxruntime_ep_webgpu as plugin

        software.announce_to_vulkan()  # so that it finds every adapter that wgrt does
        os.environ.setdefault("ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER", "1")
        ort.register_execution_provider_library("webgpu", plugin.get_library_path())
        devices = [device for device in ort.get_ep_devices() if device.ep_name == plugin.get_ep_name()]
        options.add_provider_for_devices(devices[:1], settings)
        session = ort.InferenceSession(model, options, enable_fallback=False)
    else:
        session = ort.InferenceSession(model, options, [(provider, settings)], enable_fallback=False)
    if provider not in session.get_providers():
        raise PeerError(f"{provider} did not start.")
    return session
