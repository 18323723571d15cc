"""Where a run's time goes on the GPU."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from wgrt.files import replacing
from wgrt.session import profiling
from wgrt.session.profiling import KernelRun, Operand, Profile
from wgrt.tools import Report, progress
from wgrt.tools.case import Case
from wgrt.tools.timeline import page


def profile(
    case: Case, names: Sequence[str] = (), runs: int = 3, html: Path | None = None, trace: Path | None = None
) -> Report:
    """Of the run whose time is the median, after one that warms up."""
    session, profiles = case.open(), []
    for number in range(runs + 1):
        progress.info(f"Run {number} of {runs}" if number else "Warming up")
        with profiling.profile() as recorded:
            session.run(names, case.feeds)
        profiles.append(recorded)
    median = sorted(profiles[1:], key=lambda recorded: _run(recorded).seconds)[(runs - 1) // 2]
    kernels, run = median.kernels, _run(median)
    groups = defaultdict(list)
    for kernel in kernels:
        groups[kernel.name].append(kernel)
    totals = [{"name": name, "count": len(group), **_rates(group)} for name, group in groups.items()]
    report = case.heading(session) | {
        "run_ms": 1e3 * run.seconds,
        "gpu_ms": 1e3 * sum(kernel.seconds for kernel in kernels),
        "totals": sorted(totals, key=lambda total: -total["ms"]),
        "kernels": [_kernel(kernel, run.start) for kernel in kernels],
    }
    if html is not None:
        with replacing(html) as path:
            path.write_text(page(report, [kernel.source for kernel in kernels]), "utf-8")
    if trace is not None:
        median.save(trace)
    return report


def _run(recorded: Profile) -> profiling.Span:
    return next(span for span in recorded.spans if span.name == "model_run")


def _rates(kernels: Sequence[KernelRun]) -> Report:
    seconds = sum(kernel.seconds for kernel in kernels)
    flops, nbytes = sum(kernel.flops for kernel in kernels), sum(kernel.nbytes for kernel in kernels)
    per = 1e-9 / seconds if seconds else 0.0
    return {"ms": 1e3 * seconds, "flops": flops, "bytes": nbytes, "gflop_per_s": flops * per, "gb_per_s": nbytes * per}


def _kernel(kernel: KernelRun, origin: float) -> Report:
    return {
        "name": kernel.name,
        "nodes": list(kernel.nodes),
        "inputs": _operands(kernel.inputs),
        "outputs": _operands(kernel.outputs),
        "start_ms": 1e3 * (kernel.start - origin),
        **_rates([kernel]),
    }


def _operands(tensors: Sequence[Operand]) -> list[Report]:
    return [{"type": x.dtype.name, "shape": list(x.shape)} for x in tensors]
