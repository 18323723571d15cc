"""Let temporary tensors share buffers.

A buffer cannot be bound both read-only and writable in one dispatch, so there is no single arena. Tensors are placed
from the largest down, each in the first buffer that is free throughout its life.
"""

from __future__ import annotations

from bisect import bisect, insort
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
        first = next((k for k, calendar in enumerate(calendars) if _is_free(calendar, life)), len(calendars))
        if first == len(calendars):
            tenants.append([])
            calendars.append([])
        tenants[first].append(tensor)
        insort(calendars[first], life)
    return tenants


def _is_free(calendar: list[Life], life: Life) -> bool:
    at = bisect(calendar, life)
    return all(end < life[0] or life[1] < start for start, end in calendar[max(at - 1, 0) : at + 1])
