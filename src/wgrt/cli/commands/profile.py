"""`wgrt profile`: the time of each kernel, as a table, a timeline and a trace."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import Json, Only, takes_case, target
from wgrt.tools import Report

if TYPE_CHECKING:
    from wgrt.tools.case import Case


@takes_case
def profile(
    case: Case,
    html: Annotated[Path | None, target(suffixes=(".html", ".htm"), help="Write a timeline as one HTML file.")] = None,
    trace: Annotated[Path | None, target(suffixes=(".json",), help="Write a Chrome trace, for Perfetto.")] = None,
    top: Annotated[int, typer.Option(min=0, metavar="N", help="How many of the slowest kernels to list.")] = 10,
    runs: Annotated[int, typer.Option(min=1, metavar="N", help="The median of so many runs is shown.")] = 3,
    only: Only = None,
    json: Json = False,
) -> None:
    """Time each kernel on the GPU."""
    from wgrt.tools import profile

    with display.working():
        report = profile.profile(case, only or (), runs, html, trace)
    display.show(report, json, partial(_text, top=top))


def _text(report: Report, top: int) -> Iterator[str]:
    def times(x: Report) -> list[object]:
        return [
            f"{x['ms']:.3f}",
            f"{x['ms'] / (report['gpu_ms'] or 1):.1%}",
            f"{x['gflop_per_s']:.1f}",
            f"{x['gb_per_s']:.1f}",
        ]

    kernels, titles = report["kernels"], [">ms", ">share", ">GFLOP/s", ">GB/s"]
    yield from display.heading(report)
    yield f"{report['gpu_ms']:.3f} ms in {display.count(len(kernels), 'kernel')}, of a run of {report['run_ms']:.3f} ms"
    yield ""
    yield from display.table(
        ["template", ">count", *titles], ([x["name"], x["count"], *times(x)] for x in report["totals"])
    )
    if slowest := sorted(kernels, key=lambda kernel: -kernel["ms"])[:top]:
        yield ""
        rows = ([x["name"], *times(x), *display.work(x)] for x in slowest)
        yield from display.table(["slowest kernels", *titles, "writes", "nodes"], rows)
