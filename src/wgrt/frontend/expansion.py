"""Count what a graph would grow to, before any time is spent on writing it out."""

from __future__ import annotations

from wgrt.errors import InvalidGraph
from wgrt.frontend.model import Body, Model
from wgrt.ir.limits import MAX_NESTING, MAX_OPERATIONS


def check(operations: int, depth: int) -> None:
    if depth > MAX_NESTING:
        raise InvalidGraph(f"Graphs and functions nest more than {MAX_NESTING} deep, or a function calls itself.")
    if operations > MAX_OPERATIONS:
        raise InvalidGraph(f"Functions and unrolled loops expand to more than {MAX_OPERATIONS:,} nodes.")


class Expansion:
    def __init__(self, model: Model) -> None:
        self._functions = model.functions
        self._sizes: dict[tuple[str, str], int] = {}

    def size(self, body: Body, depth: int = 0) -> int:
        """Its operations, with functions written out, the larger of two branches, and one trip of each loop."""
        check(0, depth)
        total = len(body.operations)
        for operation in body.operations:
            if (name := (operation.domain, operation.op_type)) in self._functions:
                if name not in self._sizes:
                    self._sizes[name] = self.size(self._functions[name], depth + 1)
                total += self._sizes[name]
            elif operation.attributes:
                total += max((self.size(inner, depth + 1) for inner in operation.bodies()), default=0)
        check(total, depth)
        return total
