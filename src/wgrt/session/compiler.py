"""From a model to a plan: lower, optimise, fuse and schedule. It needs no device."""

from __future__ import annotations

from collections.abc import Mapping

from wgrt.frontend.lower import Shapes, lower
from wgrt.frontend.model import Model
from wgrt.ir import guards
from wgrt.ir.graph import Node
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
) -> tuple[Plan, dict[int, Node]]:
    """A plan and its weights, for a run with these input shapes and reported numbers, or for the likely runs."""
    assumptions = guards.Assumptions(dict(reported or {}))
    with guards.assuming(assumptions):
        program = optimise(lower(model, shapes, assumptions), max_head=256 if caps.workgroup_bytes >= 32768 else 128)
        kernels = fuse(stored_roots(program), caps.storage_buffers, caps.pages)
        return schedule(program, kernels, caps, assumptions)
