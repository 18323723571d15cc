"""`wgrt run`: run a model once."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from wgrt.cli import display
from wgrt.cli.arguments import Json, Only, takes_case, target
from wgrt.tools import Report

if TYPE_CHECKING:
    from wgrt.tools.case import Case

_KINDS = (".npz", ".npy", ".pb", ".json")


@takes_case
def run(
    case: Case,
    output: Annotated[
        Path | None, target("--output", "-o", suffixes=_KINDS, help=f"Write the outputs as {', '.join(_KINDS)}.")
    ] = None,
    only: Only = None,
    json: Json = False,
) -> None:
    """Run a model once, and show or save its outputs."""
    from wgrt.tools import run

    with display.working():
        report = run.run(case, only or (), output)
    display.show(report, json, _text)


def _text(report: Report) -> Iterator[str]:
    yield from display.heading(report)
    rows = (
        (x["name"], display.tensor(x), x["min"], x["max"], x["mean"], " ".join(map(display.number, x["first"])))
        for x in report["outputs"]
    )
    yield from display.table(["output", "type", ">min", ">max", ">mean", "first values"], rows)
