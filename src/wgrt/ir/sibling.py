"""The further results of a kernel that has several."""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.ir import graph


@dataclass(eq=False, repr=False)
class Sibling(graph.Standalone):
    """A tensor that the launches of `args[0]` write besides that node itself. It has no launch of its own."""

    name: str
