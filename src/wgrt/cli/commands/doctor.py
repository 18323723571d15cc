"""`wgrt doctor`: which adapters there are, and what wgrt can use of them."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import Json
from wgrt.errors import DeviceError
from wgrt.tools import Report


def doctor(
    install_software_gpu: Annotated[
        bool, typer.Option("--install-software-gpu", help="Download lavapipe, a slow GPU that runs on the CPU.")
    ] = False,
    install_if_missing: Annotated[
        bool, typer.Option("--install-if-missing", help="Download it only if a driver finds no adapter.")
    ] = False,
    json: Json = False,
) -> None:
    """List the adapters and their features."""
    from wgrt.device import software
    from wgrt.tools.devices import devices

    if install_software_gpu or (install_if_missing and not _every_driver_has_an_adapter()):
        print(f"Installing a software GPU (lavapipe, from conda-forge) in {software.prefix()}", file=sys.stderr)
        software.install()
    report = devices()
    display.show(report, json, _text)
    if report["default"] is None:
        raise DeviceError(
            f"There is no usable adapter. Install your GPU's driver, or run `{software.INSTALL_COMMAND}`."
        )


def _text(report: Report) -> Iterator[str]:
    for name, found in report["drivers"].items():
        yield f"{name}:" if found else f"{name}: no adapter"
        for x in found:
            kind = "software" if x["kind"] == "CPU" else x["kind"]
            yield f"  {x['name']}: {x['backend']}, {kind}, adapter_index {x['adapter_index']}"
            yield f"    features: {', '.join(x['features']) or 'none'}"
            binding, workgroup = display.nbytes(x["binding_bytes"]), display.nbytes(x["workgroup_bytes"])
            yield f"    binding: {binding}, workgroup memory: {workgroup}"
    if default := report["default"]:
        yield f"default: {default['name']}, through {default['driver']}"


def _every_driver_has_an_adapter() -> bool:
    """Asked of other processes, because a driver that has started does not see what is installed afterwards."""
    from wgrt.device import drivers

    probe = (
        "import sys; from wgrt.device import adapters as a; sys.exit(not a.candidates(a.DeviceOptions(sys.argv[1])))"
    )
    runs = (subprocess.run([sys.executable, "-c", probe, name], capture_output=True) for name in drivers.NAMES)
    return all(run.returncode == 0 for run in runs)
