"""Which adapters there are, and what wgrt can use of them."""

from __future__ import annotations

import wgrt
from wgrt.device import adapters, drivers
from wgrt.device.adapters import Adapter
from wgrt.device.options import DeviceOptions
from wgrt.tools import Report


def devices() -> Report:
    options = DeviceOptions.resolve({})
    chosen = adapters.peers(options)[options.adapter_index :]
    return {
        "version": wgrt.__version__,
        "drivers": {name: _listed(adapters.of_driver(name)) for name in drivers.NAMES},
        "default": {"name": chosen[0].name, "driver": chosen[0].driver.name} if chosen else None,
    }


def _listed(found: list[Adapter]) -> list[Report]:
    classes = [(adapter.backend, adapter.kind) for adapter in found]
    return [
        {
            "name": adapter.name,
            "backend": adapter.backend,
            "kind": adapter.kind,
            "adapter_index": classes[:number].count(classes[number]),
            "features": adapter.features,
            "binding_bytes": adapter.handle.limits["max-storage-buffer-binding-size"],
            "workgroup_bytes": adapter.handle.limits["max-compute-workgroup-storage-size"],
        }
        for number, adapter in enumerate(found)
    ]
