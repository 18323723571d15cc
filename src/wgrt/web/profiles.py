"""The kinds of adapter that an export is compiled for."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from wgrt.plan.data import Dispatch
from wgrt.wgsl.capabilities import Capabilities

# The player spreads a tensor over as many buffers as it takes, so only the size of a binding limits it.
_CORE = Capabilities(buffer_bytes=1 << 32)
_LARGE = replace(_CORE, workgroup_bytes=32768, storage_buffers=10, binding_bytes=1 << 30)

# A browser takes the first that its device can run.
PROFILES = {
    "software": replace(_LARGE, subgroups=True, on_cpu=True),
    "subgroups-f16": replace(_LARGE, subgroups=True, f16=True),
    "subgroups": replace(_LARGE, subgroups=True),
    "f16": replace(_LARGE, f16=True),
    "large": _LARGE,
    "core": _CORE,
}

# By a piece of WGSL that needs it
_FEATURES = {"enable f16;": "shader-f16", "enable subgroups;": "subgroups"}
_LANGUAGE = {"(subgroup_id)": "subgroup_id", "8Packed(": "packed_4x8_integer_dot_product"}


def _used(table: dict[str, str], dispatches: Collection[Dispatch]) -> list[str]:
    sources = {dispatch.source for dispatch in dispatches}
    return sorted({name for text, name in table.items() if any(text in source for source in sources)})


def requirements(caps: Capabilities, dispatches: Collection[Dispatch]) -> dict[str, Any]:
    """What a device must have for these dispatches, in WebGPU's words."""
    return {
        "software": caps.on_cpu,
        "features": _used(_FEATURES, dispatches),
        "language": _used(_LANGUAGE, dispatches),
        "limits": {
            "maxComputeInvocationsPerWorkgroup": caps.workgroup_threads,
            "maxComputeWorkgroupStorageSize": caps.workgroup_bytes,
            "maxStorageBufferBindingSize": caps.binding_bytes,
            "maxStorageBuffersPerShaderStage": max((len(dispatch.bindings) for dispatch in dispatches), default=0),
        },
    }


def serves(caps: Capabilities, dispatches: Collection[Dispatch], other: Capabilities) -> bool:
    """Whether what was compiled for `caps` does for `other` too, since it uses none of the features that that lacks."""
    offered = {"shader-f16": other.f16, "subgroups": other.subgroups}
    same_limits = replace(caps, f16=other.f16, subgroups=other.subgroups) == other
    return same_limits and caps.subgroups >= other.subgroups and all(map(offered.get, _used(_FEATURES, dispatches)))
