"""`wgrt explain`: what a model was compiled to."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from wgrt.cli import display
from wgrt.cli.arguments import Json, takes_case
from wgrt.cli.display import count, nbytes
from wgrt.tools import Report

if TYPE_CHECKING:
    from wgrt.tools.case import Case


@takes_case
def explain(case: Case, json: Json = False) -> None:
    """Show a model's fused kernels, its memory, its waits and its steps on the host."""
    from wgrt.tools import explain

    with display.working():
        report = explain.explain(case)
    display.show(report, json, _text)


def _text(report: Report) -> Iterator[str]:
    yield from display.heading(report)
    rows: list[tuple[str, str, str]] = []
    for stage in report["stages"]:
        rows += [(kernel["name"], *display.work(kernel)) for kernel in stage["kernels"]]
        if step := stage["host"]:
            rows.append((f"(host) {'wait, ' * step['waits']}{step['task']}", "", step["node"]))
    yield from display.table(["kernel", "writes", "nodes"], rows)
    memory, steps = report["memory"], report["host_steps"]
    looping = any(stage["host"] and stage["host"]["task"] == "loop" for stage in report["stages"])
    yield ""
    nodes, shaders = count(report["nodes"], "node"), count(report["shaders"], "shader")
    buffers = count(memory["buffers"], "buffer")
    yield f"Kernels:    {report['kernels']:,} for {nodes}, from {shaders}"
    yield f"Weights:    {nbytes(memory['weights'])}"
    yield f"Tensors:    {nbytes(memory['tensors'])} in {buffers}, {nbytes(memory['unshared'])} without reuse"
    yield f"Peak:       {nbytes(memory['peak'])} on the device"
    yield f"Waits:      {report['waits']}, with the one for the outputs" + ", and one for each trip of a loop" * looping
    yield f"Host steps: {len(steps) or 'none'}"
    yield from (f"  {step}" for step in steps)
