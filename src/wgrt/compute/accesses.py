"""Turn a body's uses of its tensors into calls of their accessors, and note which ones it needs."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from wgrt.compute.source import Source

_ATOMICS = ("Load", "Store", "Add", "Sub", "Min", "Max", "And", "Or", "Xor", "Exchange")
_ASSIGNMENTS = {"++", "--", *(f"{op}=" for op in ("", "<<", ">>", *"+-*/%&|^"))}


@dataclass
class Uses:
    """What a body does with one tensor."""

    counts: dict[int, int] = field(default_factory=dict)  # each number of indices that it gives, and a token that does
    reads: bool = False
    writes: bool = False
    fills: bool = False  # every thread writes its own element
    atomics: set[str] = field(default_factory=set)


def rewrite(source: Source, tensors: Collection[str], outputs: Collection[str]) -> Mapping[str, Uses]:
    """`x` stands for `wgrt_x_at0()`, `x[i]` for `wgrt_x_at1(i)` and so on: offsets, for `_get` and `_set` to test."""
    uses, tokens, at = {name: Uses() for name in tensors}, source.tokens, source.at
    body = range(source.start, len(tokens))
    returns = any(at(k) == "return" for k in body)
    for k in body:
        name = at(k)
        if name not in uses or at(k - 1) == ".":
            continue
        if at(k - 1) in ("let", "var", "const"):
            raise source.error(k, f"{name!r} is a tensor of this kernel. Give the variable another name.")
        if at(k - 2) in ("size", "shape") and at(k - 1) + at(k + 1) == "()":
            tokens[k - 2].written, tokens[k].written = f"wgrt_{name}_{at(k - 2)}", ""
            continue
        use, last = uses[name], _offset(source, k, uses[name])
        operation = at(k - 3).removeprefix("atomic")
        around = [at(j) for j in range(source.start, k) if tokens[j].partner > k]
        starts_statement = k == source.start or (at(k - 1) in ";{}" and "(" not in around)
        if operation in _ATOMICS and at(k - 2) + at(k - 1) == "(&":
            tokens[k - 3].written, tokens[k - 1].written = f"wgrt_{name}_{operation}", ""
            use.atomics.add(operation)
        elif starts_statement:
            _assignment(source, k, last, use)
            use.fills |= last == k and at(k + 1) == "=" and not around and not returns
        else:
            _wrap(source, k, last, f"wgrt_{name}_get(", ")")
            use.reads = True
        if (use.writes or use.atomics) and name not in outputs:
            raise source.error(k, f"{name!r} is an input. List it among the outputs to change it.")
    return uses


def _wrap(source: Source, first: int, last: int, before: str, after: str) -> None:
    source.tokens[first].written = before + source.tokens[first].written
    source.tokens[last].written += after


def _offset(source: Source, k: int, use: Uses) -> int:
    """Make the tensor at `k`, with its indices, an offset. Gives the last token of that."""
    tokens, last, count = source.tokens, k, 0
    if source.at(k + 1) == "[":
        source.tested.add(last := k + 1)
        tokens[last].written = "u32("
        while source.at(last) != "]":
            last, count = source.next_outside(last + 1, ","), count + 1
            tokens[last].written = "), u32(" if source.at(last) == "," else ")"
    use.counts[count] = k
    tokens[k].written = f"wgrt_{source.at(k)}_at{count}("
    tokens[last].written += ")"
    return last


def _assignment(source: Source, k: int, last: int, use: Uses) -> None:
    name, sign, end = (
        source.at(k),
        source.next_outside(last + 1, {*_ASSIGNMENTS, ";"}),
        source.next_outside(last + 1, ";"),
    )
    if source.at(sign) not in _ASSIGNMENTS or source.at(end) != ";":
        raise source.error(k, f"A statement that starts with {name!r} must assign to it, and end with a semicolon.")
    use.writes = True
    if sign == last + 1 and source.at(sign) == "=":
        _wrap(source, k, last, f"wgrt_{name}_set(", ",")
        source.tokens[sign].written, source.tokens[end].written = "", ");"
        source.tokens[sign].space = ""
    else:
        use.reads = True
        _wrap(source, k, last, "{ let wgrt_at = ", f"; var wgrt_new = wgrt_{name}_get(wgrt_at); wgrt_new")
        source.tokens[end].written = f"; wgrt_{name}_set(wgrt_at, wgrt_new); }}"
