"""Let temporary tensors share buffers.

A buffer cannot be bound both read-only and writable in one dispatch, so there is no single arena. Tensors are placed
from the largest down, each in the buffer that is free throughout its life and was in use closest to it in time.
"""

from __future__ import annotations

from bisect import bisect
from collections.abc import Mapping

from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node

Life = tuple[int, int]  # the first and the last kernel that use a tensor


def share_buffers(lives: Mapping[Node, Life]) -> list[list[Node]]:
    """Groups of tensors whose lives do not overlap."""
    tenants: list[list[Node]] = []
    calendars: list[list[Life]] = []
    for tensor in sorted(lives, key=lambda node: -sym.estimate(node.nbytes, typical=256)):
        life = lives[tensor]
        free = [(gap, k) for k, calendar in enumerate(calendars) if (gap := _gap(calendar, life)) > 0]
        if not free:
            tenants.append([])
            calendars.append([])
        _, best = min(free, default=(0, -1))
        tenants[best].append(tensor)
        calendars[best].insert(bisect(calendars[best], life), life)
    return tenants


def _gap(calendar: list[Life], life: Life) -> int:
    """The distance to the nearest booking; 0 or less if they overlap."""
    at = bisect(calendar, life)
    before = [life[0] - calendar[at - 1][1]] if at else []
    return min(before + [start - life[1] for start, _ in calendar[at : at + 1]])
