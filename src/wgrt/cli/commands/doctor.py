"""`wgrt doctor`: which adapters there are, and what wgrt can use of them."""

from __future__ import annotations

import subprocess
import sys
from typing import Annotated

import typer

from wgrt.device import adapters, drivers, software
from wgrt.device.options import DeviceOptions
from wgrt.errors import DeviceError


def doctor(
    install_software_gpu: Annotated[
        bool, typer.Option("--install-software-gpu", help="Download lavapipe, a slow GPU that runs on the CPU.")
    ] = False,
    install_if_missing: Annotated[
        bool, typer.Option("--install-if-missing", help="Download it only if a driver finds no adapter.")
    ] = False,
) -> None:
    """List the adapters and their features."""
    if install_software_gpu or (install_if_missing and not _every_driver_has_an_adapter()):
        print(f"Installing a software GPU (lavapipe, from conda-forge) in {software.prefix()}", flush=True)
        software.install()
    for name in drivers.NAMES:
        found = adapters.of_driver(name)
        print(f"{name}:" if found else f"{name}: no adapter")
        for adapter in found:
            limits = adapter.handle.limits
            print(
                f"  {adapter.name}: {adapter.backend}, {'software' if adapter.kind == 'CPU' else adapter.kind}\n"
                f"    features: {', '.join(adapter.features) or 'none'}\n"
                f"    binding: {limits['max-storage-buffer-binding-size'] / 2**20:.0f} MiB, "
                f"workgroup memory: {limits['max-compute-workgroup-storage-size'] / 2**10:.0f} KiB"
            )
    chosen = adapters.candidates(DeviceOptions.resolve({}))
    if not chosen:
        raise DeviceError(
            f"There is no usable adapter. Install your GPU's driver, or run `{software.INSTALL_COMMAND}`."
        )
    print(f"default: {chosen[0].name}, through {chosen[0].driver.name}")


def _every_driver_has_an_adapter() -> bool:
    """Asked of other processes, because a driver that has started does not see what is installed afterwards."""
    probe = (
        "import sys; from wgrt.device import adapters as a; sys.exit(not a.candidates(a.DeviceOptions(sys.argv[1])))"
    )
    runs = (subprocess.run([sys.executable, "-c", probe, name], capture_output=True) for name in drivers.NAMES)
    return all(run.returncode == 0 for run in runs)
