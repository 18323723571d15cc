"""Guarded variants of a kernel. Each run's sizes choose among them, so a new shape needs no new plan."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace

from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim
from wgrt.wgsl.shader import Launch

Writer = Callable[[], list[Launch]]
OTHERWISE = 0


def first_that_holds(variants: Iterable[tuple[Dim, Writer]]) -> list[Launch]:
    """The launches of the first variant whose condition holds. Variants that can never be chosen are not written."""
    launches: list[Launch] = []
    none_yet: Dim = 0
    for condition, write in variants:
        when = sym.all_of(none_yet, condition)
        if not sym.proves(sym.negate(when)):
            launches += [replace(launch, when=sym.all_of(when, launch.when)) for launch in write()]
        none_yet = sym.all_of(none_yet, sym.negate(condition))
    assert sym.proves(sym.negate(none_yet)), "some sizes would choose no variant, and leave the result unwritten"
    return launches
