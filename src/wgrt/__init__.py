"""Compile ONNX models to WGSL and run them on any GPU. `import wgrt as ort` replaces `onnxruntime`."""

from wgrt.errors import (
    DeviceError,
    Error,
    InvalidArgument,
    InvalidGraph,
    InvalidProtobuf,
    NoSuchFile,
    OutOfMemory,
)
from wgrt.errors import NotImplemented as NotImplemented
from wgrt.session.binding import IOBinding
from wgrt.session.feeds import NodeArg
from wgrt.session.inference import InferenceSession
from wgrt.session.options import (
    ExecutionMode,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
    get_available_providers,
    get_device,
)
from wgrt.session.profiling import Profile, profile
from wgrt.session.values import OrtValue, copy_tensors

__version__ = "0.1.0"

# `NotImplemented` is left out, so that a star import does not hide the built-in.
__all__ = [
    "DeviceError",
    "Error",
    "ExecutionMode",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "InvalidArgument",
    "InvalidGraph",
    "InvalidProtobuf",
    "NoSuchFile",
    "NodeArg",
    "OrtValue",
    "OutOfMemory",
    "Profile",
    "RunOptions",
    "SessionOptions",
    "copy_tensors",
    "get_available_providers",
    "get_device",
    "profile",
]
