"""A tensor that lies on a device."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from wgrt.device.context import Context
from wgrt.device.pool import Lease
from wgrt.ir import dtypes


@dataclass(slots=True, eq=False)
class DeviceTensor:
    context: Context
    lease: Lease
    dtype: np.dtype
    shape: tuple[int, ...]

    @staticmethod
    def of(array: np.ndarray, context: Context) -> DeviceTensor:
        with context.working():
            lease = context.storage.acquire(dtypes.nbytes(array.dtype, array.shape))
        tensor = DeviceTensor(context, lease, array.dtype, array.shape)
        tensor.write(array)
        return tensor

    @property
    def nbytes(self) -> int:
        return dtypes.nbytes(self.dtype, self.shape)

    def write(self, source: np.ndarray | DeviceTensor) -> None:
        with self.context.working():
            if isinstance(source, np.ndarray) or source.context is not self.context:
                array = source if isinstance(source, np.ndarray) else source.read()
                self.context.transfers.upload(dtypes.pack(array), self.lease.buffer)
            elif source.lease is not self.lease:
                self.context.recorder.copy(source.lease.buffer, 0, self.lease.buffer, 0, self.nbytes)
            self.context.recorder.flush()

    def read(self) -> np.ndarray:
        with self.context.working():
            (data,) = self.context.transfers.download([(self.lease.buffer, self.nbytes)])
        return dtypes.unpack(data, self.dtype, self.shape)

    def reshape(self, shape: tuple[int, ...]) -> DeviceTensor:
        return replace(self, shape=shape)


Array = np.ndarray | DeviceTensor


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.read()
