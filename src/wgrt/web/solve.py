"""Find sizes for which some conditions hold. It is a local search, so it may miss sizes that exist."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

import numpy as np

from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim

STEPS = 24
_TRIED = np.union1d(np.arange(1, 2049), np.geomspace(2048, 2**30, 256).round())  # floats, which cannot overflow


def names_in(x: Dim) -> set[str]:
    return {atom.name for atom in sym.variables(x)}


def solve(conditions: Sequence[Dim], start: Mapping[str, int], fixed: Collection[str] = ()) -> dict[str, int] | None:
    """Sizes near `start`. Each step mends the first broken condition by moving the size that breaks the fewest."""
    sizes, moved = dict(start), ""
    for _ in range(STEPS):
        known = dict(sizes)
        broken = next((x for x in conditions if sym.evaluate(x, known) < 0), None)
        if broken is None:
            return sizes
        moves = [
            (name == moved, move, name)
            for name in names_in(broken).difference(fixed)
            if (move := _best_move(name, broken, conditions, sizes))
        ]
        if not moves:
            break
        _, move, moved = min(moves)
        sizes[moved] = move[-1]
    return None


def _best_move(name: str, broken: Dim, conditions: Sequence[Dim], sizes: dict[str, int]) -> list[int]:
    """Its faults, the worst first, and then the size's new value. It is empty if no value mends the condition.

    It may break more conditions than it mends, end at 1, which makes for special plans, or go far.
    """
    # Beyond the usual values, look around the one at which the condition would reach zero if it were linear.
    here, above = (sym.evaluate(broken, sizes | {name: sizes[name] + step}) for step in (0, 1))
    crossing = sizes[name] - here // (above - here or 1)
    values = np.union1d(_TRIED, np.clip(float(crossing) + np.arange(-1, 2), 1, sym.MAX_SIZE))
    before, after = dict(sizes), sizes | {name: values}
    affected = [x for x in conditions if name in names_in(x)]
    harm = sum((sym.evaluate(x, after) < 0).astype(int) - (sym.evaluate(x, before) < 0) for x in affected)
    moves = np.stack([harm, values == 1, abs(values - sizes[name]), values], 1)[sym.evaluate(broken, after) >= 0]
    return list(map(int, moves[np.lexsort(moves.T[::-1])[0]])) if len(moves) else []
