"""`wgrt bench`: time a model, beside ONNX Runtime."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import Json, Only, takes_case
from wgrt.tools import Report

if TYPE_CHECKING:
    from wgrt.tools.case import Case


@takes_case
def bench(
    case: Case,
    seconds: Annotated[float, typer.Option(min=0, max=3600, metavar="S", help="For how long to repeat the run.")] = 2,
    compare: Annotated[bool, typer.Option(help="Time ONNX Runtime too, if it is installed.")] = True,
    only: Only = None,
    json: Json = False,
) -> None:
    """Time a model, beside ONNX Runtime if that is installed."""
    from wgrt.tools import bench

    with display.working():
        report = bench.bench(case, only or (), seconds, compare)
    display.show(report, json, _text)


def _text(report: Report) -> Iterator[str]:
    yield from display.heading(report)
    keys = "engine", "median_ms", "min_ms", "p90_ms", "runs", "load_ms", "first_run_ms"
    titles = "engine", ">median ms", ">min ms", ">90% ms", ">runs", ">load ms", ">first run ms"
    yield from display.table(titles, ([engine.get(key) for key in keys] for engine in report["engines"]))
    yield from (f"{engine['engine']} failed: {engine['error']}" for engine in report["engines"] if "error" in engine)
    if report["speedup"] is not None:
        yield from ["", f"wgrt runs at {report['speedup']:.3g} times the speed of the fastest of the others."]
