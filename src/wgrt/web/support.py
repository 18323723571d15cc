"""What the player cannot do. It is refused at export, by name."""

from __future__ import annotations

from wgrt import errors
from wgrt.frontend.model import Model
from wgrt.ir import dtypes
from wgrt.ir.program import Evaluate, Repeat, leaves
from wgrt.passes.host import is_host_type
from wgrt.plan.data import HostStep, Plan


def _refuse(reasons: list[str]) -> None:
    if reasons := list(dict.fromkeys(reasons)):
        more = [f"and {len(reasons) - 10} more"] * (len(reasons) > 10)
        raise errors.NotImplemented("\n  ".join(["This model cannot run in a browser:", *reasons[:10], *more]))


def check_signature(model: Model) -> None:
    """Inputs and outputs must be tensors of types that a GPU has."""
    body, reasons = model.body, []
    fed = [declared for declared in body.inputs if declared.name not in body.initializers]
    for what, declared in [*(("input", v) for v in fed), *(("output", v) for v in body.outputs)]:
        if declared.sequence or declared.optional:
            reasons.append(f"{what} {declared.name!r} is a sequence or an optional, and the player has only tensors")
        elif declared.dtype is not None and is_host_type(declared.dtype):
            kind = "string" if declared.dtype == dtypes.STRING else declared.dtype.name
            readers = (op.label for op in body.operations if declared.name in (*op.inputs, *op.outputs))
            reasons.append(f"{what} {declared.name!r} of {next(readers, 'the graph')} is {kind}, which no GPU has")
    _refuse(reasons)


def check_plan(plan: Plan, loop: HostStep | None) -> None:
    """`loop` is the step that runs the plan, if it is a body's."""
    reasons = []
    for step in filter(None, (stage.host for stage in plan.stages)):
        if isinstance(step.task, Evaluate) or any(is_host_type(tensor.dtype) for tensor in step.args):
            reasons.append(f"{step.origin} works in float64 or strings, which only the Python runtime computes")
        elif any(dtypes.bits(tensor.dtype) < 8 for tensor in (*step.args, *step.results)):
            reasons.append(f"{step.origin} hands the host elements that are smaller than a byte")
    if any(not hasattr(output, "slot") for output in plan.outputs or ()):
        reasons.append("an output is a sequence or an optional, and the player has only tensors")
    _refuse(reasons)
    if loop is not None and isinstance(loop.task, Repeat) and plan.outputs is not None:
        count = 1 + loop.task.carried
        if [t.dtype for t in leaves(plan.outputs)[:count]] != [t.dtype for t in loop.args[1 : 1 + count]]:
            raise errors.InvalidGraph(f"{loop.origin}: its body must give one bool, then the types that it carries.")
