"""From a model to a plan: lower, optimise, fuse and schedule. It needs no device."""

from __future__ import annotations

from collections.abc import Mapping

from wgrt import errors
from wgrt.frontend.lower import lower
from wgrt.frontend.model import Model
from wgrt.ir import dtypes, guards
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.passes.fuse import fuse
from wgrt.passes.pipeline import optimise
from wgrt.plan.data import Plan
from wgrt.plan.schedule import schedule, stored_roots
from wgrt.wgsl.capabilities import Capabilities


def compile_model(
    model: Model,
    caps: Capabilities,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    fetched: Mapping[str, int] | None = None,
) -> tuple[Plan, dict[int, Node]]:
    """A plan and its weights, for a run with these input shapes and fetched values, or for the likely runs."""
    assumptions = guards.Assumptions(dict(fetched or {}))
    with guards.assuming(assumptions):
        program = optimise(lower(model, shapes, assumptions), max_head=256 if caps.workgroup_bytes >= 32768 else 128)
        kernels = fuse(stored_roots(program), caps.storage_buffers, caps.pages)
        for kernel in kernels:
            _check_types(kernel)
        return schedule(program, kernels, caps, assumptions)


def _check_types(kernel: Kernel) -> None:
    for node in kernel.nodes():
        for dtype in (node.dtype, *(arg.dtype for arg in node.args)):
            if dtype == dtypes.F64 or dtypes.kind(dtype) not in "fiub":
                raise errors.NotImplemented(f"{node.origin or 'The model'} computes in {dtype}, which a GPU cannot.")
