"""Compute pipelines, cached by their source and compiled on threads."""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from wgrt.device import shaders
from wgrt.device.drivers import Driver
from wgrt.errors import DeviceError
from wgrt.workers import Workers

if TYPE_CHECKING:
    from wgrt.plan.data import Dispatch

CAPACITY = 2048


class ShaderRefused(DeviceError):
    """The driver could not compile a shader."""


def _kind(writable: bool, texture: str) -> dict[str, Any]:
    if not texture:
        return {"buffer": {"type": "storage" if writable else "read-only-storage"}}
    if writable:
        return {"storage_texture": {"access": "write-only", "format": texture}}
    return {"texture": {"sample_type": "unfilterable-float"}}


class Pipelines:
    def __init__(self, driver: Driver, device: Any, trusted: bool) -> None:
        """`trusted` turns off the driver's bounds checks, which our own shaders do not need."""
        self._driver, self._device, self._trusted = driver, device, trusted
        self._cache: OrderedDict[str, Any] = OrderedDict()
        self._layouts: dict[tuple[tuple[bool, str], ...], tuple[Any, Any]] = {}
        self.compiled = 0

    def layout(self, dispatch: Dispatch) -> tuple[Any, Any]:
        """The layouts of its bind group and of its pipeline."""
        key = tuple((bound.writable, bound.texture) for bound in dispatch.bindings)
        if key not in self._layouts:
            kinds = [{"buffer": {"type": "uniform"}}, *(_kind(*binding) for binding in key)]
            stage = self._driver.api.ShaderStage.COMPUTE
            entries = [{"binding": k, "visibility": stage, **kind} for k, kind in enumerate(kinds)]
            group = self._device.create_bind_group_layout(entries=entries)
            self._layouts[key] = group, self._device.create_pipeline_layout(bind_group_layouts=[group])
        return self._layouts[key]

    @contextmanager
    def compiling(self, dispatches: Iterable[Dispatch]) -> Iterator[dict[str, Any]]:
        """Compile while the block runs. The dict then holds a pipeline for each source."""
        wanted = {dispatch.source: dispatch for dispatch in dispatches}
        ready = {source: self._cache[source] for source in wanted if source in self._cache}
        missing = sorted(wanted.keys() - ready.keys(), key=len, reverse=True)
        with Workers(min(16, os.cpu_count() or 1), "wgrt-compile") as threads:
            futures = [threads.submit(self._compile, wanted[s], self.layout(wanted[s])[1]) for s in missing]
            yield ready
            ready.update(zip(missing, (future.result() for future in futures)))
        self.compiled += len(missing)
        for source, pipeline in ready.items():
            self._cache[source] = pipeline
            self._cache.move_to_end(source)
        while len(self._cache) > CAPACITY:
            self._cache.popitem(last=False)

    def _compile(self, dispatch: Dispatch, layout: Any) -> Any:
        shaders.show(dispatch)
        try:
            module = self._driver.module(self._device, dispatch.source, self._trusted)
            return self._device.create_compute_pipeline(
                layout=layout, compute={"module": module, "entry_point": "main"}
            )
        except self._driver.api.GPUError as error:
            origins = ", ".join(dispatch.origins[:3])
            raise ShaderRefused(f"The driver refused the shader for {origins}: {error}") from None
