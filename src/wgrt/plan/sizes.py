"""Evaluate a stage's integer expressions quickly, by turning them into one Python function."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from itertools import count

from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Atom, Dim

_FORMS = {
    "div": "{0} // {1}",
    "mod": "{0} % {1}",
    "min": "{0} if {0} < {1} else {1}",
    "max": "{0} if {0} > {1} else {1}",
}

Evaluator = Callable[[Mapping[str, int]], tuple[list[int], ...]]


def evaluator(*groups: Sequence[Dim]) -> Evaluator:
    """A function from the run's sizes by name to the values of each group of expressions.

    Its first call interprets them, since compiling takes several times as long and many sessions see only one shape.
    """
    calls, compiled = count(), cache(partial(_compiled, groups))

    def evaluate(sizes: Mapping[str, int]) -> tuple[list[int], ...]:
        if next(calls):
            return compiled()(sizes)
        known = dict(sizes)
        return tuple([sym.evaluate(x, known) for x in group] for group in groups)

    return evaluate


def _compiled(groups: Sequence[Sequence[Dim]]) -> Evaluator:
    """Its text holds only numbers and operators: names are looked up through a table."""
    lines: list[str] = []
    local: dict[Atom | Dim, str] = {}
    names: list[str] = []

    def define(key: Atom | Dim, text: str) -> None:
        local[key] = f"v{len(lines)}"
        lines.append(f"{local[key]} = {text}")

    def atom(a: Atom) -> str:
        if a not in local and a.name:
            names.append(a.name)
            define(a, f"sizes[names[{len(names) - 1}]]")
        elif a not in local:
            define(a, _FORMS[a.kind].format(*map(expression, a.args)))
        return local[a]

    def expression(x: Dim) -> str:
        if isinstance(x, int):
            return f"({x})"
        if x not in local:
            terms = ([f"({c})"] * (c != 1 or not m) + [atom(a) for a in m] for m, c in x.terms.items())
            define(x, " + ".join(map(" * ".join, terms)))
        return local[x]

    results = "".join(f"[{', '.join(map(expression, group))}], " for group in groups)
    scope = {"names": names}
    exec("\n ".join(["def evaluate(sizes):", *lines, f"return {results}"]), scope)
    return scope["evaluate"]  # type: ignore[return-value]
