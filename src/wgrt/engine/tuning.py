"""Where `wgrt tune` keeps what it measured on an adapter. `kernels.matmul.tiles` gives the text its meaning."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wgrt.device.context import Context
from wgrt.engine import cache
from wgrt.wgsl.capabilities import Capabilities


def path(context: Context) -> Path | None:
    """None if the cache is turned off."""
    folder, adapter = cache.folder("tuning"), context.device.adapter.info
    name = cache.name_of(adapter["device"], adapter["backend_type"], context.driver.name, context.caps)
    return folder and folder / f"{name}.json"


def capabilities(context: Context) -> Capabilities:
    with suppress(OSError, UnicodeError):
        if (found := path(context)) is not None:
            return replace(context.caps, tuning=found.read_text("utf-8"))
    return context.caps
