"""From a model to a plan: lower, optimise, fuse and schedule. It needs no device."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from wgrt.engine.state import lower_with_states
from wgrt.errors import OutOfMemory
from wgrt.frontend.model import Model, Shapes
from wgrt.ir import graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.program import Program, leaves
from wgrt.passes.fuse import fuse
from wgrt.passes.pipeline import optimise
from wgrt.plan.data import Plan
from wgrt.plan.schedule import schedule, stored_roots
from wgrt.wgsl.capabilities import Capabilities


def compile_model(
    model: Model,
    caps: Capabilities,
    shapes: Shapes | None = None,
    reported: Mapping[str, int] | None = None,
    ones: set[str] | None = None,
) -> tuple[Plan, dict[int, Node]]:
    """A plan and its weights, for a run with these input shapes and reported numbers, or for the likely runs.

    `ones` names the sizes that get a plan of their own when they are 1. It gains those that are found.
    """
    if shapes is None and _has_cache(model):
        raise guards.NeedsHints
    ones = set() if ones is None else ones
    assumptions = guards.Assumptions(dict(reported or {}), ones=frozenset(ones))
    with guards.assuming(assumptions):
        program = lower_with_states(model, shapes, assumptions)
        program = optimise(program, max_head=256 if caps.workgroup_bytes >= 32768 else 128)
        for length, names in _decoding_lengths(program).items():
            ones |= names
            if guards.same(length, 1, likely=False):
                return compile_model(model, caps, shapes, reported, ones)
        try:
            return _planned(program, caps, assumptions)
        except OutOfMemory:
            if not assumptions.guessed:
                raise
        # The sizes that do not fit were guessed, so find out the real ones first.
        if shapes is None:
            raise guards.NeedsHints
        return _planned(replace(program, outputs=None), caps, assumptions)


def _planned(program: Program, caps: Capabilities, assumptions: guards.Assumptions) -> tuple[Plan, dict[int, Node]]:
    return schedule(program, fuse(stored_roots(program), caps.storage_buffers, caps.pages), caps, assumptions)


def _has_cache(model: Model) -> bool:
    """Whether it takes keys and values, and gives them back with its result.

    Its first runs have no past or one token, so the plan for likely sizes would be compiled in vain.
    """
    pasts = sum(len(x.shape or ()) == 4 and not isinstance((x.shape or ())[2], int) for x in model.body.inputs)
    return 2 <= pasts < len(model.body.outputs)


def _decoding_lengths(program: Program) -> dict[sym.Dim, set[str]]:
    """The numbers of queries that attend to keys besides their own, each with the sizes that make up their rows.

    Such a model is usually run one token at a time, which takes other kernels than a prompt does.
    """
    dims = {dim for node in leaves(program.inputs.values()) for dim in node.shape if not isinstance(dim, int)}
    found: dict[sym.Dim, set[str]] = {}
    for node in graph.walk(program.roots()):
        if isinstance(node, graph.Attention):
            *batch, queries, keys = node.args[1].shape
            if queries in dims and queries != keys:
                found[queries] = {atom.name for dim in (*batch, queries) for atom in sym.variables(dim)}
    return found
