"""A compiled routine on a device. Unlike a session's run, a run here does not wait for the GPU."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from wgrt.compute.schedule import Compiled
from wgrt.compute.snippets import blame
from wgrt.compute.tensors import Tensor
from wgrt.compute.textures import Texture
from wgrt.device import timing
from wgrt.device.context import Context
from wgrt.device.pipelines import ShaderRefused
from wgrt.device.pool import Lease
from wgrt.device.recorder import Call
from wgrt.device.stage import BoundStage, Sized
from wgrt.device.tensor import DeviceTensor
from wgrt.device.textures import FORMATS, DeviceTexture, can_write
from wgrt.errors import InvalidArgument


def wrapped(array: DeviceTensor) -> Tensor:
    return Texture(array) if array.dtype in FORMATS else Tensor(array)


def placed(array: np.ndarray, context: Context) -> DeviceTensor:
    """If its dtype is that of a texture, the array is all zeros."""
    if array.dtype in FORMATS:
        return DeviceTexture.blank(context, array.dtype, array.shape)
    return DeviceTensor.of(array, context)


def uniform_bytes(sized: Sized, uniforms: bytes) -> bytes:
    """The user's uniforms follow the first word, where the trace left room for them."""
    return sized.uniform[:4] + uniforms + sized.uniform[4 + len(uniforms) :]


class Player:
    def __init__(self, context: Context, compiled: Compiled) -> None:
        self.context, self.compiled = context, compiled
        self.fixed = {slot: placed(array, context).lease for slot, array in compiled.fixed.items()}
        self._buffers: list[Any] = [None] * compiled.slots
        self._leases: dict[int, Lease] = {}
        with context.working():
            self.stage = BoundStage(context, compiled.stage, compiled.results, context.caps.binding_bytes)

    def sized(self, sizes: Mapping[str, int]) -> Sized:
        """For sizes that pass the guards. It compiles the shaders that they choose."""
        try:
            with self.context.working():
                sized = self.stage.sized(sizes)
        except ShaderRefused as error:
            raise blame(str(error), self.compiled.lines) if self.compiled.lines else error from None
        assert sized is not None
        return sized

    def check(self, tensors: Mapping[str, DeviceTensor]) -> None:
        owners: dict[Lease, str] = {}
        for name, tensor in tensors.items():
            if name in self.compiled.written and isinstance(tensor, DeviceTexture) and not can_write(tensor):
                raise InvalidArgument(f"Texture {name!r} cannot be written. Use rgba8unorm, with storage usage.")
            other = owners.setdefault(tensor.lease, name)
            if other != name and self.compiled.written & {name, other}:
                raise InvalidArgument(f"Arguments {other!r} and {name!r} are the same tensor, and one is written.")

    def hold(self, sized: Sized, tensors: Mapping[str, DeviceTensor]) -> None:
        """Put these tensors in their slots, and a large enough buffer in each of the others."""
        leases = {self.compiled.named[name]: tensor.lease for name, tensor in tensors.items()} | self.fixed
        with self.context.working():
            for slot, nbytes in sized.needs:
                held = self._leases.get(slot)
                leases[slot] = held if held and held.buffer.size >= nbytes else self.context.storage.acquire(nbytes)
        self._leases = leases
        for slot, lease in leases.items():
            self._buffers[slot] = lease.buffer

    def release(self) -> None:
        self._leases = {}

    def run(self, sized: Sized, uniforms: bytes, times: int = 1, separate_passes: bool = False) -> Any:
        """With the buffers that it holds."""
        context = self.context
        with context.working():
            calls = self.stage.calls(replace(sized, uniform=uniform_bytes(sized, uniforms)), self._buffers)
            calls = self.steered(calls, sized, self._buffers) * times
            if separate_passes and not timing.is_collecting():
                for call in calls:
                    context.recorder.compute_pass([call])
            else:
                timing.issue(self.stage, sized, calls)
            context.recorder.flush()
        return self.results(sized, self._leases)

    def steered(self, calls: list[Call], sized: Sized, buffers: Sequence[Any]) -> list[Call]:
        """The calls, with those made indirect whose workgroups are counted on the device."""
        if not (slots := self.compiled.steered):
            return calls
        numbered = zip((number for number, _, _ in sized.active), calls)
        return [(*call[:2], buffers[slots[k]].handle, 0) if k in slots else call for k, call in numbered]

    def results(self, sized: Sized, leases: Mapping[int, Lease]) -> Any:
        """What the routine's function returned."""
        results = [
            Texture(DeviceTexture(self.context, leases[x.slot], x.dtype, shape))
            if x.dtype in FORMATS
            else Tensor(DeviceTensor(self.context, leases[x.slot], x.dtype, shape))
            for x, shape in zip(self.compiled.results, sized.shapes)
        ]
        return tuple(results) if self.compiled.gives_tuple else results[0] if results else None
