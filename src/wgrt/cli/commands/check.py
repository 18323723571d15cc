"""`wgrt check`: compare with ONNX Runtime's CPU provider."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import Json, takes_case
from wgrt.tools import Report

if TYPE_CHECKING:
    from wgrt.tools.case import Case

DIFFERS = 3  # the exit status; 1 and 2 mean that nothing was compared


@takes_case
def check(
    case: Case,
    tolerance: Annotated[
        float | None, typer.Option(min=0, metavar="ERROR", help="Allow this error, and not what rounding explains.")
    ] = None,
    json: Json = False,
) -> None:
    """Compare with ONNX Runtime's CPU provider, and name the first node that differs."""
    from wgrt.tools import check

    with display.working():
        report = check.check(case, tolerance)
    display.show(report, json, _text)
    if not report["agrees"]:
        raise typer.Exit(DIFFERS)


def _text(report: Report) -> Iterator[str]:
    yield from display.heading(report)
    yield from _table("output", report["outputs"])
    yield ""
    if report["random"]:
        yield f"Both were given the CPU's random numbers for {', '.join(report['random'])}."
    found = report["first_difference"]
    if found is None:
        yield "wgrt agrees with the CPU provider." if report["agrees"] else "The outputs differ, but no node does."
        return
    if all(output["agrees"] for output in report["outputs"]):
        yield "Rounding could explain the outputs' error, but it hides a difference."
    if others := found["together_with"]:
        yield f"The first node that differs is {found['node']}. It agrees when it is alone, and differs when it is"
        yield f"compiled with the {display.count(len(others), 'node')} before it, from {others[0]} on."
    else:
        yield f"The first node that differs is {found['node']}, even alone and on the CPU's inputs."
    yield ""
    yield from _table("its result", [found["tensor"]])


def _table(title: str, tensors: list[Report]) -> Iterator[str]:
    def row(x: Report) -> list[object]:
        got, want = (" ".join(map(display.tensor, x[side])) for side in ("wgrt", "cpu"))
        errors = (f"{x[key]:.1e}" for key in ("error", "allowed", "mean_error", "mean_allowed"))
        verdict = "agrees" if x["agrees"] else "DIFFERS" if got == want else f"DIFFERS: the CPU gives {want}"
        return [x["name"], got, *errors, verdict]

    return display.table([title, "type", ">max error", ">allowed", ">mean error", ">allowed", ""], map(row, tensors))
