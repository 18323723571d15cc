"""Find adapters, choose one, and open it."""

from __future__ import annotations

import logging
from dataclasses import dataclass
from functools import cache
from typing import Any
from weakref import proxy

from wgrt.device import drivers, forks, software
from wgrt.device.drivers import Driver
from wgrt.device.options import DeviceOptions
from wgrt.errors import DeviceError

# WebGPU's default limits, where they bear on compute.
_DEFAULT_LIMITS = {
    "max-buffer-size": 256 << 20,
    "max-storage-buffer-binding-size": 128 << 20,
    "max-storage-buffers-per-shader-stage": 8,
    "max-uniform-buffer-binding-size": 64 << 10,
    "max-compute-workgroup-storage-size": 16 << 10,
    "max-compute-invocations-per-workgroup": 256,
    "max-compute-workgroup-size-x": 256,
    "max-compute-workgroups-per-dimension": 65535,
}


@dataclass(frozen=True)
class Adapter:
    driver: Driver
    handle: Any

    @property
    def name(self) -> str:
        return self.handle.info["device"]

    @property
    def backend(self) -> str:
        return self.handle.info["backend_type"]

    @property
    def kind(self) -> str:
        """DiscreteGPU, IntegratedGPU, CPU or Unknown."""
        return self.handle.info["adapter_type"]

    @property
    def features(self) -> list[str]:
        """Those that wgrt uses."""
        return sorted(self.driver.wanted_features & self.handle.features)


def of_driver(name: str) -> list[Adapter]:
    forks.check_process()
    with forks.LOCK:
        driver = drivers.driver(name)
        return [Adapter(driver, handle) for handle in driver.adapters()]


def _driver_names(options: DeviceOptions) -> tuple[str, ...]:
    return drivers.NAMES if options.driver == "auto" else (options.driver,)


def load_driver(options: DeviceOptions) -> None:
    """Import the one that is asked first, unless one is in use, whose open device may be all that is needed."""
    if not forks.started:
        with forks.LOCK:
            drivers.driver(_driver_names(options)[0])


def candidates(options: DeviceOptions) -> list[Adapter]:
    """The adapters that the options allow, the best first."""
    kinds = ["DiscreteGPU", "IntegratedGPU"][:: 1 if options.power_preference == "high-performance" else -1]
    found: list[Adapter] = []
    for name in _driver_names(options):
        found += [
            adapter
            for adapter in of_driver(name)
            if options.adapter.lower() in adapter.name.lower()
            and (adapter.backend != "OpenGL" if options.backend == "auto" else adapter.backend == options.backend)
        ]
        if any(adapter.kind != "CPU" for adapter in found):
            break
    return sorted(
        found, key=lambda a: (a.kind == "CPU", kinds.index(a.kind) if a.kind in kinds else 2, -len(a.features))
    )


def peers(options: DeviceOptions) -> list[Adapter]:
    """The best adapter and those of its driver, backend and kind. The option `adapter_index` numbers them."""
    found = candidates(options)
    return [a for a in found if (a.driver, a.backend, a.kind) == (found[0].driver, found[0].backend, found[0].kind)]


def open_device(options: DeviceOptions) -> tuple[Driver, Any]:
    found = peers(options)
    if not found and (options.adapter or options.backend != "auto"):
        raise DeviceError(
            f"No adapter has the name {options.adapter!r} and the backend {options.backend}. `wgrt doctor` lists them."
        )
    if not found:
        raise DeviceError(
            f"There is no WebGPU adapter. Install your GPU's driver, or run `{software.INSTALL_COMMAND}` "
            "to get a slow one that runs on the CPU."
        )
    if options.adapter_index >= len(found):
        raise DeviceError(
            f"Option adapter_index is {options.adapter_index}, but the last adapter is number {len(found) - 1}. "
            "`wgrt doctor` lists them."
        )
    adapter = found[options.adapter_index]
    if adapter.kind == "CPU":
        _announce_software(adapter.name)
    # A CPU only imitates matrix units, in shaders that take seconds each to compile.
    skipped = drivers.MATRICES if options.features == "auto" and adapter.kind == "CPU" else ""
    features = [name for name in adapter.features if options.features != "none" and name != skipped]
    limits = {name: adapter.handle.limits[name] for name in _DEFAULT_LIMITS}
    limits = limits if options.limits == "adapter" else _DEFAULT_LIMITS
    device = adapter.driver.open(adapter.handle, features, limits, options.validation)
    device._device = device.queue._device = proxy(device)  # or it would last until a full garbage collection
    return adapter.driver, device


@cache
def _announce_software(name: str) -> None:
    logging.getLogger("wgrt").warning("wgrt: running on %s, a software GPU. Results are right, but slow.", name)
