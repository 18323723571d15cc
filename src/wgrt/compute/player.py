"""A compiled routine on a device. Unlike a session's run, a run here does not wait for the GPU."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wgrt.compute.snippets import blame
from wgrt.compute.tensors import Tensor
from wgrt.compute.textures import Texture
from wgrt.compute.trace import Compiled
from wgrt.device import timing
from wgrt.device.context import Context, DeviceTensor
from wgrt.device.pool import Lease
from wgrt.device.recorder import Call
from wgrt.device.stage import BoundStage, Sized
from wgrt.device.textures import FORMATS, DeviceTexture
from wgrt.errors import DeviceError
from wgrt.ir.evaluate import evaluate


def wrapped(array: DeviceTensor) -> Tensor:
    return Texture(array) if array.dtype in FORMATS else Tensor(array)


class Player:
    def __init__(self, context: Context, compiled: Compiled) -> None:
        self._context, self._compiled = context, compiled
        self._buffers: list[Any] = [None] * compiled.slots
        self._leases: dict[int, Lease] = {}
        self._weights = {slot: DeviceTensor.of(evaluate(node), context) for slot, node in compiled.weights.items()}
        with context.working():
            self._stage = BoundStage(context, compiled.stage, compiled.results, context.caps.binding_bytes)
        self._sized: Sized
        self._calls: list[Call] = []

    def prepare(self, sizes: Mapping[str, int], tensors: Mapping[str, DeviceTensor] | None = None) -> None:
        """Get ready to run with sizes that pass the guards, and with these tensors or else the same as before."""
        try:
            with self._context.working():
                sized = self._stage.sized(sizes)
                assert sized is not None
                if tensors is not None:
                    self._reserve(sized, tensors)
                self._sized = sized
        except DeviceError as error:
            raise blame(str(error), self._compiled.lines) or error from None

    def _reserve(self, sized: Sized, tensors: Mapping[str, DeviceTensor]) -> None:
        leases = {self._compiled.named[name]: tensor.lease for name, tensor in tensors.items()}
        leases.update((slot, weight.lease) for slot, weight in self._weights.items())
        for slot, nbytes in sized.needs:
            held = self._leases.get(slot)
            leases[slot] = held if held and held.buffer.size >= nbytes else self._context.storage.acquire(nbytes)
        self._leases = leases
        for slot, lease in leases.items():
            if self._buffers[slot] is not lease.buffer:
                self._buffers[slot] = lease.buffer
                self._stage.rebind(slot)

    def release(self) -> None:
        self._leases = {}

    def run(self, times: int, separate_passes: bool) -> Any:
        context, compiled = self._context, self._compiled
        with context.working():
            self._calls = self._stage.calls(self._sized, self._buffers)
            if compiled.steered:
                self._calls = [
                    (*call[:2], self._buffers[compiled.steered[k]].handle, 0) if k in compiled.steered else call
                    for (k, _, _), call in zip(self._sized.active, self._calls)
                ]
            if separate_passes and not timing.is_collecting():
                for call in self._calls * times:
                    context.recorder.compute_pass([call])
            else:
                timing.issue(self._stage, self._sized, self._calls * times)
            context.recorder.flush()
        results = tuple(
            wrapped(
                (DeviceTexture if x.dtype in FORMATS else DeviceTensor)(context, self._leases[x.slot], x.dtype, shape)
            )
            for x, shape in zip(compiled.results, self._sized.shapes)
        )
        return results if compiled.form is tuple else results[0] if results else None
