"""A compiled model. A run evaluates these integer expressions and issues these dispatches; it decides nothing.

Buffers are numbered slots. A condition holds when its value is at least zero.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from wgrt.ir.program import Evaluate, Fetch, Nested, Repeat, Seed
from wgrt.ir.symbolic import Dim, Shape

STATUS_SLOT = 0  # one word, in which a shader leaves the code of an error


@dataclass(frozen=True, eq=False)
class Tensor:
    dtype: np.dtype
    shape: Shape
    slot: int


@dataclass(frozen=True, eq=False)
class HostStep:
    """An `ir.program.Pause` with its tensors in slots."""

    name: str
    origin: str
    task: Fetch | Seed | Evaluate | Repeat
    args: tuple[Tensor, ...]
    results: tuple[Tensor, ...]
    expected: tuple[Dim, ...]


@dataclass(frozen=True)
class Bound:
    slot: int
    writable: bool
    page: int  # which stretch of `Plan.page_bytes` of the buffer
    texture: str = ""  # its format, if the slot holds a texture and not a buffer


@dataclass(frozen=True)
class Dispatch:
    name: str
    origins: tuple[str, ...]  # the ONNX nodes that it computes
    source: str
    bindings: tuple[Bound, ...]  # from binding 1 on; binding 0 holds `Stage.sizes`
    groups: Dim
    when: Dim
    # For profiles. Where a kernel takes several dispatches, the first has its arithmetic.
    reads: tuple[Tensor, ...] = ()
    writes: tuple[Tensor, ...] = ()
    flops: Dim = 0
    parts: tuple[tuple[int, Dim], ...] = ()  # a slot, and at most how many of its elements are used


@dataclass(frozen=True)
class Need:
    """A slot must hold at least `nbytes` if `when` holds."""

    slot: int
    nbytes: Dim
    when: Dim = 0


@dataclass(frozen=True)
class Stage:
    """Work that needs no wait. Only a model whose shapes or branches depend on its data has more than one."""

    guards: tuple[Dim, ...]  # if one fails, the run needs another plan
    sizes: tuple[Dim, ...]
    needs: tuple[Need, ...]
    dispatches: tuple[Dispatch, ...]
    host: HostStep | None  # what comes before the next stage


@dataclass(frozen=True)
class Plan:
    inputs: dict[str, Nested[Tensor]]  # their shapes bind the sizes: each dimension is a number or a single size
    outputs: list[Nested[Tensor]] | None  # None if the plan only finds out what compiling needs to go on
    stages: tuple[Stage, ...]
    slots: int
    # An input or an output has a slot to itself, so that it can be the caller's buffer. When it is not, it uses the
    # buffer of the shared slot named here.
    lodgings: dict[int, int]
    page_bytes: int
    errors: tuple[str, ...]  # the node that each code of the status word, from 1 on, stands for
