"""`Generator`."""

from __future__ import annotations

import os
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import numpy as np

from wgrt.device.tensor import Array, DeviceTensor
from wgrt.engine.plans import Plans
from wgrt.engine.supply import Supply
from wgrt.errors import InvalidArgument
from wgrt.generate.decoder import open_decoder
from wgrt.generate.memory import Memory
from wgrt.generate.sampling import Method, Sampling, check_count
from wgrt.generate.step import step_model
from wgrt.session.providers import Providers, open_context, webgpu_options

CHUNK = 512  # tokens of a prompt in one step, which bounds the memory that a long prompt takes
MAX_AHEAD = 32  # steps that are encoded before the host waits for their tokens
AHEAD_SECONDS = 0.03  # and how long they may take, so that text still streams
MAX_METHODS = 8


class Generator:
    """A language model that generates token ids. `model` is an ONNX file, or a folder that holds one."""

    def __init__(self, model: str | os.PathLike[str], providers: Providers | None = None) -> None:
        self._decoder = open_decoder(model)
        self._context = open_context(webgpu_options(providers))
        self._plans: dict[tuple[int, Method], Plans] = {}
        self._weights: WeakValueDictionary[Any, Any] = WeakValueDictionary()
        self._idle: list[Memory] = []  # what the last call left, which the next may begin with

    @property
    def context_length(self) -> int | None:
        """The most tokens that the model takes, if it or its folder says."""
        return self._decoder.context_length

    def generate(
        self,
        token_ids: Sequence[int] | Sequence[Sequence[int]] | np.ndarray,
        max_new_tokens: int = 256,
        *,
        temperature: float = 0.0,
        top_k: int = 0,
        top_p: float = 1.0,
        repetition_penalty: float = 1.0,
        seed: int | None = None,
        stop_ids: Collection[int] = (),
    ) -> Iterator[Any]:
        """Yield new token ids, until there are `max_new_tokens`, the context is full, or one of `stop_ids` comes.

        For a list of prompts it yields lists, with None for each prompt that has stopped. A stop id is not yielded.
        """
        sampling = Sampling(temperature, top_k, top_p, repetition_penalty)
        check_count("max_new_tokens", max_new_tokens)
        check_count("seed", 0 if seed is None else seed)
        if not isinstance(stop_ids, Collection) or not all(isinstance(x, int | np.integer) for x in stop_ids):
            raise InvalidArgument(f"stop_ids is {stop_ids!r}, but must be a collection of token ids.")
        rows, batched = _rows(token_ids)
        prompts, pads = self._padded(rows)
        limit = self.context_length
        count = int(max_new_tokens if limit is None else min(max_new_tokens, limit - prompts.shape[1] + 1))
        steps = _until_stopped(self._steps(prompts, pads, count, sampling, np.random.default_rng(seed)), set(stop_ids))
        return steps if batched else (row[0] for row in steps)

    def _padded(self, rows: list[np.ndarray]) -> tuple[np.ndarray, list[int]]:
        longest = max(map(len, rows))
        if self.context_length is not None and longest > self.context_length:
            raise InvalidArgument(
                f"The prompt has {longest} tokens, but the model's context holds {self.context_length}."
            )
        pads = [longest - len(row) for row in rows]
        if any(pads) and not self._decoder.takes_padding:
            raise InvalidArgument(
                "The model has no position_ids or no attention_mask, or has its attention inside a branch or a "
                "function, so the prompts of a batch must be equally long."
            )
        return np.array([np.pad(row, (pad, 0), "edge") for row, pad in zip(rows, pads)], np.int32), pads

    def _plans_for(self, batch: int, method: Method) -> Plans:
        key, decoder = (batch, method), self._decoder
        if (plans := self._plans.pop(key, None)) is None:
            variant = "generate", key, decoder.caches, decoder.logits
            supply = Supply(decoder.model.source, partial(step_model, decoder, *key), variant)
            plans = Plans(supply, self._context, self._weights)
        self._plans = dict([*self._plans.items(), (key, plans)][-MAX_METHODS:])
        return plans

    def _take_memory(self, pads: list[int]) -> Memory:
        with suppress(IndexError):  # another call has it
            if (memory := self._idle.pop()).pads == pads:
                return memory
        return Memory(self._context, self._decoder, pads)

    def _steps(
        self, tokens: np.ndarray, pads: list[int], count: int, sampling: Sampling, rng: np.random.Generator
    ) -> Iterator[list[int]]:
        plans = self._plans_for(len(pads), sampling.method)
        # A call owns its memory while it lasts, so calls may overlap.
        memory = self._take_memory(pads)
        padding = DeviceTensor.of(np.array(pads, np.int32)[:, None], self._context)

        def run(start: int, length: int, samples: bool, wait: bool) -> np.ndarray | None:
            span = np.array([start, length, start + length if samples else memory.capacity - 1], np.int64)
            numbers = sampling.numbers(rng.random(len(pads), np.float32) if samples else np.zeros(len(pads)))
            feeds: dict[str, Array] = {"span": span, "pads": padding, "numbers": numbers, **memory.tensors}
            return plans.run(feeds, {0: False} if wait else {}).get(0)

        try:
            start, ahead, total = memory.keep_shared_start(tokens), 1, tokens.shape[1] + count
            while (known := tokens.shape[1]) < total:
                began, last = time.perf_counter(), min(known + ahead, total)
                if known - start > 1 or last >= memory.capacity or ahead == 1:
                    memory.prepare(tokens, last)
                while known - start > CHUNK:
                    run(start, CHUNK, samples=False, wait=True)
                    start += CHUNK
                for end in range(known, last):
                    result = run(start, end - start, samples=True, wait=end == last - 1)
                    start = end
                assert result is not None
                tokens, memory.held = result[:, :last], result[:, :start]
                each = (time.perf_counter() - began) / (last - known)
                ahead = max(1, min(2 * ahead, MAX_AHEAD, int(AHEAD_SECONDS / each)))
                yield from tokens[:, known:].T.tolist()
        except GeneratorExit:
            self._idle = [memory]
            raise
        self._idle = [memory]


def _rows(token_ids: Any) -> tuple[list[np.ndarray], bool]:
    """The prompts, and whether they came as a list of prompts."""
    refusal = InvalidArgument("A prompt must be a list of one or more token ids, none of them negative.")
    try:
        batched = np.ndim(token_ids[0]) > 0
        rows = [np.asarray(row) for row in (token_ids if batched else [token_ids])]
    except (LookupError, TypeError, ValueError):
        raise refusal from None
    for row in rows:
        if row.ndim != 1 or not row.size or row.dtype.kind not in "iu" or row.min() < 0 or int(row.max()) >= 2**31:
            raise refusal
    return rows, batched


def _until_stopped(steps: Any, stop_ids: set[int]) -> Iterator[list[int | None]]:
    stopped: set[int] = set()
    try:
        for step in steps:
            stopped.update(row for row, token in enumerate(step) if token in stop_ids)
            if len(stopped) == len(step):
                return
            yield [None if row in stopped else token for row, token in enumerate(step)]
    finally:
        steps.close()
