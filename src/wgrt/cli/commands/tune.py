"""`wgrt tune`: fit the tiles of the matrix product to this GPU."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import Json
from wgrt.tools import Report

LISTED = 10


def tune(
    forget: Annotated[bool, typer.Option("--forget", help="Go back to the built-in rules.")] = False,
    json: Json = False,
) -> None:
    """Measure which tiles are fastest on this GPU, and use them from now on."""
    from wgrt.device.context import context
    from wgrt.engine import tuning
    from wgrt.tools import tune

    if forget:
        if (path := tuning.path(context())) is not None:
            path.unlink(missing_ok=True)
        return
    with display.working():
        report = tune.tune(context())
    display.show(report, json, _text)


def _text(report: Report) -> Iterator[str]:
    shapes = sorted(report["shapes"], key=lambda shape: shape["tuned_us"] / shape["rules_us"])
    keys = "type", "rows", "depth", "columns", "tile", "rules_us", "tuned_us"
    titles = "largest gains", ">rows", ">depth", ">columns", "tile", ">before us", ">after us"
    yield from display.table(titles, ([shape[key] for key in keys] for shape in shapes[:LISTED]))
    yield ""
    yield f"On {report['adapter']}, {len(shapes)} products run at {report['speedup']:.3g} times their former speed."
    yield f"The result is kept in {report['file']}"
