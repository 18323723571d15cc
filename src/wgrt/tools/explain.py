"""What a model was compiled to: its kernels, its memory, and where a run waits or works on the host."""

from __future__ import annotations

from collections.abc import Mapping

from wgrt.frontend import support
from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.program import Evaluate, Fetch, Repeat, Seed, leaves
from wgrt.plan.data import Dispatch, HostStep, Plan, Tensor
from wgrt.tools import Report, progress
from wgrt.tools.case import Case

_TASKS = {Fetch: "read back", Evaluate: "compute on the host", Repeat: "loop", Seed: "draw a seed"}


def explain(case: Case) -> Report:
    """It runs the model once, since the inputs choose the plan, and their values may decide sizes."""
    session = case.open()
    progress.info("Running")
    session.run(None, case.feeds)
    replay = session._plans.replays[0]
    sized = _Sized(replay.plan, replay.sizes)
    stages = [
        {"kernels": list(map(sized.kernel, dispatches)), "host": stage.host and sized.host_step(stage.host)}
        for stage, dispatches in zip(replay.plan.stages, sized.dispatches)
    ]
    return case.heading(session) | {
        "nodes": sum(1 for _ in support.operations([session._plans.supply.model.body])),
        "kernels": sum(map(len, sized.dispatches)),
        "shaders": len({dispatch.source for dispatches in sized.dispatches for dispatch in dispatches}),
        "waits": 1 + sum(stage.host is not None and sized.waits(stage.host) for stage in replay.plan.stages),
        "memory": sized.memory() | {"peak": session._context.storage.peak_bytes},
        "host_steps": session.get_host_steps(),
        "stages": stages,
    }


class _Sized:
    """A plan with the sizes of one run."""

    def __init__(self, plan: Plan, sizes: Mapping[str, int]) -> None:
        self.plan, self._sizes = plan, dict(sizes)
        self.dispatches = [
            [d for d in stage.dispatches if self.value(d.when) >= 0 and self.value(d.groups)] for stage in plan.stages
        ]
        results = (tensor for stage in plan.stages if stage.host for tensor in stage.host.results)
        self._from_host = {tensor.slot: tensor for tensor in (*leaves(plan.inputs.values()), *results)}

    def value(self, dim: sym.Dim) -> int:
        return int(sym.evaluate(dim, self._sizes))

    def shape(self, tensor: Tensor) -> tuple[int, ...]:
        return tuple(map(self.value, tensor.shape))

    def nbytes(self, tensor: Tensor) -> int:
        return dtypes.nbytes(tensor.dtype, self.shape(tensor))

    def kernel(self, dispatch: Dispatch) -> Report:
        inputs, outputs = (
            [{"type": x.dtype.name, "shape": list(self.shape(x))} for x in tensors]
            for tensors in (dispatch.reads, dispatch.writes)
        )
        return {
            "name": dispatch.name,
            "nodes": list(dispatch.origins),
            "inputs": inputs,
            "outputs": outputs,
            "workgroups": self.value(dispatch.groups),
            "flops": self.value(dispatch.flops),
        }

    def waits(self, step: HostStep) -> bool:
        """Not for values that the host has already."""
        return isinstance(step.task, Repeat) or any(tensor.slot not in self._from_host for tensor in step.args)

    def host_step(self, step: HostStep) -> Report:
        return {"node": step.origin, "task": _TASKS[type(step.task)], "waits": self.waits(step)}

    def memory(self) -> Report:
        """In bytes. `unshared` is what the tensors would take if each had a buffer of its own."""
        ran = [dispatch for dispatches in self.dispatches for dispatch in dispatches]
        read = {tensor.slot: self.nbytes(tensor) for dispatch in ran for tensor in dispatch.reads}
        needs = [
            (need.slot, self.value(need.nbytes))
            for stage in self.plan.stages
            for need in stage.needs
            if self.value(need.when) >= 0
        ]
        needs += [(slot, read[slot]) for slot in self._from_host if slot in read]
        buffers: dict[int, int] = {}
        for slot, nbytes in needs:
            home = self.plan.lodgings.get(slot, slot)
            buffers[home] = max(nbytes, buffers.get(home, 0))
        changing = {slot for slot, _ in needs}
        written = sum(self.nbytes(tensor) for dispatch in ran for tensor in dispatch.writes)
        return {
            "weights": sum(nbytes for slot, nbytes in read.items() if slot not in changing),
            "tensors": sum(buffers.values()),
            "buffers": len(buffers),
            "unshared": written + sum(read.get(slot, 0) for slot in self._from_host),
        }
