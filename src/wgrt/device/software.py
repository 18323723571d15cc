"""A software GPU for machines that have no other: conda-forge's lavapipe, kept in the user's cache."""

from __future__ import annotations

import ctypes
import os
import sys
from functools import cache
from pathlib import Path

import platformdirs

from wgrt.errors import DeviceError

INSTALL_COMMAND = "wgrt doctor --install-software-gpu"
_PACKAGES = ["mesa-lavapipe>=26.2", "libvulkan-loader"]


def prefix() -> Path:
    return platformdirs.user_cache_path("wgrt") / "lavapipe"


def manifests() -> list[Path]:
    """The driver's manifests, if it was installed to the end."""
    return sorted(prefix().glob("share/vulkan/icd.d/*.json")) if (prefix() / "complete").exists() else []


def install() -> None:
    """Download it. Nothing in the library calls this: the user asks for it."""
    if sys.platform != "linux":
        raise DeviceError("The software GPU is for Linux. macOS has Metal, and Windows has WARP.")
    import asyncio

    import rattler

    async def fetch() -> None:
        records = await rattler.solve(["conda-forge"], _PACKAGES, virtual_packages=rattler.VirtualPackage.detect())
        await rattler.install(records, prefix(), show_progress=sys.stderr.isatty())

    try:
        asyncio.run(fetch())
    except Exception as error:  # rattler's errors have no common base
        raise DeviceError(f"The software GPU could not be installed from conda-forge: {error}") from error
    (prefix() / "complete").touch()


@cache
def announce_to_vulkan() -> None:
    """Add an installed copy to the drivers that Vulkan finds. This must come before a driver starts."""
    if found := manifests():
        listed = os.environ.get("VK_ADD_DRIVER_FILES", "").split(os.pathsep)
        os.environ["VK_ADD_DRIVER_FILES"] = os.pathsep.join(filter(None, dict.fromkeys([*listed, *map(str, found)])))
        try:
            ctypes.CDLL("libvulkan.so.1")
        except OSError:
            ctypes.CDLL(str(prefix() / "lib" / "libvulkan.so.1"))
