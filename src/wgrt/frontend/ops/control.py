"""Control flow."""

from __future__ import annotations

from collections.abc import Callable

from wgrt.frontend import fetch
from wgrt.frontend.registry import op
from wgrt.frontend.value import Value

Subgraph = Callable[..., list[Value]]


@op("If")
def if_(condition: Value, *, then_branch: Subgraph, else_branch: Subgraph) -> list[Value]:
    return then_branch() if fetch.condition(condition) else else_branch()
