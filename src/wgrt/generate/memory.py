"""A conversation's tokens and cache on the device."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from wgrt.device.context import Context
from wgrt.device.tensor import DeviceTensor
from wgrt.generate.decoder import Decoder
from wgrt.ir import dtypes

LEAST_CAPACITY = 512  # tokens


class Memory:
    def __init__(self, context: Context, decoder: Decoder, pads: Sequence[int]) -> None:
        self._context, self._decoder, self.pads = context, decoder, list(pads)
        self.capacity = 0
        self.held = np.empty((len(pads), 0), np.int32)  # the tokens whose keys and values are in the cache
        self.tensors: dict[str, DeviceTensor] = {}

    def _new(self, dtype: np.dtype, *shape: int) -> DeviceTensor:
        lease = self._context.storage.acquire(dtypes.nbytes(dtype, shape), exact=True)
        return DeviceTensor(self._context, lease, dtype, shape)

    def keep_shared_start(self, prompts: np.ndarray) -> int:
        """Forget what the prompts do not begin with. Their last token is always run, since it gives the logits."""
        length = min(self.held.shape[1], prompts.shape[1] - 1)
        differs = (self.held[:, :length] != prompts[:, :length]).any(axis=0)
        self.held = self.held[:, : int(differs.argmax()) if differs.any() else length]
        return self.held.shape[1]

    def prepare(self, tokens: np.ndarray, length: int) -> None:
        """Make room for `length` tokens and one spare place, and write the tokens that are known."""
        if length >= self.capacity:
            capacity = max(LEAST_CAPACITY, 256 * math.ceil(max(length + 1, 1.5 * self.capacity) / 256))
            if self._decoder.context_length is not None:  # a full context gives one more token
                capacity = min(capacity, self._decoder.context_length + 2)
            with self._context.working():
                self._grow(capacity)
        self.tensors["tokens"].write(np.pad(tokens, [(0, 0), (0, self.capacity - tokens.shape[1])]))

    def _grow(self, capacity: int) -> None:
        batch = len(self.pads)
        grown = {"tokens": self._new(dtypes.I32, batch, capacity)}
        for spec in self._decoder.caches:
            grown[spec.past] = self._new(spec.dtype, batch, spec.heads, capacity, spec.head)
            if self.held.size:
                self._copy_held(self.tensors[spec.past], grown[spec.past])
        self._context.recorder.flush()
        for old in self.tensors.values():
            self._context.storage.discard(old.lease)
        self.tensors, self.capacity = grown, capacity

    def _copy_held(self, old: DeviceTensor, new: DeviceTensor) -> None:
        """Each head of each row has its tokens side by side, and its spare room after them."""
        batch, heads, _, head = old.shape
        token = dtypes.nbytes(old.dtype, (head,))
        for line in range(batch * heads):
            source, target = (line * tensor.shape[2] * token for tensor in (old, new))
            self._context.recorder.copy(old.lease.buffer, source, new.lease.buffer, target, self.held.shape[1] * token)
