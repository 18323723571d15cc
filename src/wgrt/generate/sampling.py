"""Choose the next token from the logits, on the GPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.frontend.ops.activation import softmax
from wgrt.frontend.ops.ordering import argsort, running
from wgrt.frontend.ops.reduction import arg_max
from wgrt.frontend.ops.scatter import scatter
from wgrt.frontend.value import Value, full, iota, where
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym


def check_count(name: str, value: object) -> None:
    if not isinstance(value, int | np.integer) or value < 0:
        raise InvalidArgument(f"{name} is {value!r}, but must be a whole number, 0 or more.")


@dataclass(frozen=True)
class Method:
    """What decides the shape of the graph. The numbers are an input, so changing them compiles nothing."""

    greedy: bool
    top_k: int
    nucleus: bool
    penalised: bool


@dataclass(frozen=True)
class Sampling:
    temperature: float
    top_k: int
    top_p: float
    repetition_penalty: float

    def __post_init__(self) -> None:
        check_count("top_k", self.top_k)
        ranges: tuple[tuple[str, Callable[[Any], bool], str], ...] = (
            ("temperature", lambda x: 0 <= x < math.inf, "0 or more"),
            ("top_p", lambda x: 0 < x <= 1, "above 0 and at most 1"),
            ("repetition_penalty", lambda x: 0 < x < math.inf, "above 0"),
        )
        for name, holds, allowed in ranges:
            if not isinstance(value := getattr(self, name), Real) or not holds(value):
                raise InvalidArgument(f"{name} is {value!r}, but must be a number, {allowed}.")

    @property
    def method(self) -> Method:
        drawn = bool(self.temperature > 1e-6 and self.top_k != 1)
        nucleus, penalised = drawn and bool(self.top_p < 1), bool(self.repetition_penalty != 1)
        return Method(not drawn, int(self.top_k) if drawn else 0, nucleus, penalised)

    def numbers(self, uniforms: np.ndarray) -> np.ndarray:
        """The input that `choose` reads, with one draw from [0, 1) for each row."""
        return np.array([self.temperature, self.top_p, self.repetition_penalty, *uniforms], np.float32)


def choose(logits: Value, history: Value, numbers: Value, method: Method) -> Value:
    """int32 `[batch, 1]`, from float32 `[batch, vocabulary]` and the `[batch, length]` tokens so far."""
    batch, vocabulary = logits.shape
    temperature, top_p, penalty, draws = numbers.split(0, [1, 1, 1, batch])
    if method.penalised:
        places = [iota(history.shape, 0), history.checked_index(vocabulary)]
        seen = scatter(full(logits.shape, False, dtypes.BOOL), places, full(history.shape, True, dtypes.BOOL))
        logits = where(seen, where(logits < 0, logits * penalty, logits / penalty), logits)
    if method.greedy:
        return arg_max(logits, axis=1).cast(dtypes.I32)
    rows, order = iota((batch, 1), 0), None
    if method.top_k or method.nucleus:
        order = argsort(logits, sym.minimum(method.top_k or vocabulary, vocabulary), descending=True)
        logits = logits.gather([rows, order])
    chances = softmax(logits / temperature)
    below = running("add", chances, 1)
    # The nucleus ends with the token that takes the sum to top_p.
    kept = where(below - chances < top_p, below, 0).max(1) if method.nucleus else below.max(1)
    reached = (below > draws.unsqueeze(1) * kept) & (chances > 0)
    place = where(reached, iota(below.shape, 1), below.shape[1] - 1).min(1)
    return place if order is None else order.gather([rows, place])
