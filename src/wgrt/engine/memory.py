"""What a session's custom operators keep from one run to the next.

Each kept tensor is a hidden input and a hidden output of the plans. It is replaced only when a run has succeeded, so a
run that fails, or that starts again on another plan, sees what the last one left.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from wgrt.device.replay import Replay
from wgrt.device.tensor import Array
from wgrt.scopes import setting


@dataclass
class Memory:
    arrays: dict[str, Array] = field(default_factory=dict)
    places: dict[str, int] = field(default_factory=dict)  # among a plan's outputs, of each that any plan has

    def run(
        self, replay: Replay, feeds: Mapping[str, Any], wanted: Mapping[int, bool], *rest: Any
    ) -> dict[int, Any] | None:
        """`Replay.run`, with the kept tensors going in and coming out."""
        if not self.places:
            return replay.run(feeds, wanted, *rest)
        outputs = replay.plan.outputs or []
        changed = {name: k for name, k in self.places.items() if k < len(outputs) and outputs[k] is not None}
        wanted = {**wanted, **dict.fromkeys(changed.values(), True)}
        results: dict[int, Any] | None = replay.run({**feeds, **self.arrays}, wanted, *rest)
        if results is not None:
            self.arrays.update((name, results.pop(k)) for name, k in changed.items())
        return results


_current: ContextVar[Memory | None] = ContextVar("memory", default=None)
current_memory = _current.get


@contextmanager
def remembering(memory: Memory | None) -> Iterator[None]:
    """The operators of a model that is compiled inside the block keep their tensors there."""
    with setting(_current, memory):
        yield
