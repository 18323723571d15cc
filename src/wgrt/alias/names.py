"""What the alias has besides wgrt's own names: the rest of ONNX Runtime's exceptions, and classes that only refuse."""

from __future__ import annotations

from typing import Any

from wgrt import errors
from wgrt.session.binding import IOBinding
from wgrt.session.environment import lacking
from wgrt.session.inference import InferenceSession

# Programs import these for annotations and for branches that they seldom take.
_LACKING = (
    *("AdapterFormat", "LoraAdapter", "ModelCompiler", "SparseTensor", "OrtSparseFormat", "OrtSyncStream"),
    *("ModelPackage", "ModelPackageComponentContext", "ModelPackageContext", "ModelPackageOptions"),
    *("ModelPackageWriteMode", "OrtCompileApiFlags", "OrtEpAssignedNode", "OrtEpAssignedSubgraph"),
    *("OrtEpContextData", "OrtEpContextDataBuffer", "OrtExternalInitializerInfo"),
    *("OrtDevice", "OrtDeviceVendorId", "OrtMemoryInfoDeviceType"),
)
_NEVER_RAISED = ("ModelLoadCanceled", "ModelLoaded", "ModelRequiresCompilation", "NoModel", "NotFound")


class _Lacking(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        lacking(cls.__name__)()

    def __getattr__(cls, name: str) -> Any:
        raise AttributeError(f"wgrt does not have ONNX Runtime's {cls.__name__}.{name}.")


NAMES: dict[str, Any] = {
    "Session": InferenceSession,
    "SessionIOBinding": IOBinding,
    **{name: _Lacking(name, (), {}) for name in _LACKING},
}

EXCEPTIONS: dict[str, type[Exception]] = {
    "NotImplemented": errors.NotImplemented,
    # ONNX Runtime raises these two for faults of many kinds, which wgrt tells apart.
    **dict.fromkeys(("Fail", "RuntimeException"), errors.Error),
    **dict.fromkeys(("EPFail", "EngineError", "DeviceReset"), errors.DeviceError),
    **{name: type(name, (errors.Error,), {}) for name in _NEVER_RAISED},
}
