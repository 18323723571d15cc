"""The `onnx.backend` interface."""

from wgrt.backend import is_compatible, prepare, run, supports_device

__all__ = ["is_compatible", "prepare", "run", "supports_device"]
