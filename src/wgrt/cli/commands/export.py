"""`wgrt export`: write a model and its player for the browser."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import File, Model, Revision
from wgrt.errors import InvalidArgument
from wgrt.tools import progress

if TYPE_CHECKING:
    from wgrt.tools.inputs import Feeds

_SAMPLES = "Runs that must work: one for each use of an option"


def export(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    file: File = None,
    revision: Revision = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(metavar="'INPUT=N,N DIM=N'", help="Shapes and named dimensions.", rich_help_panel=_SAMPLES),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]FILE", help="Inputs, as for run.", rich_help_panel=_SAMPLES),
    ] = None,
    profile: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Compile only for this kind of adapter, such as core. It can be repeated."),
    ] = None,
    max_plans: Annotated[int, typer.Option(min=1, metavar="N", help="Where the search for plans stops.")] = 16,
) -> None:
    """Export a model to the browser, with its player. This needs no GPU."""
    from wgrt import web
    from wgrt.tools.case import prepare
    from wgrt.tools.locate import ModelName
    from wgrt.web.profiles import PROFILES

    path, _ = ModelName(model, file, revision).fetch()
    with display.working():
        samples = [prepare(path, [argument], draw_missing=True).feeds for argument in inputs or ()]
        samples += [_drawn(path, argument) for argument in shape or ()]
        progress.info("Compiling %s", path.name)
        done = web.export(path, output.expanduser(), samples=samples, profiles=profile or PROFILES, max_plans=max_plans)
    rows = ((profile.name, profile.plans, display.nbytes(profile.first_download)) for profile in done.profiles)
    lines = [*display.table(["profile", ">plans", ">first download"], rows), "", *done.notes]
    lines.append(f"To try it, run `python -m http.server -b localhost -d {shlex.quote(str(done.directory))}`.")
    print("\n".join(map(display.printable, lines)))


def _drawn(path: Path, argument: str) -> Feeds:
    """Inputs for `--shape`, whose names are those of inputs or else of dimensions."""
    from wgrt.engine.supply import open_model
    from wgrt.tools.case import prepare

    try:
        words = shlex.split(argument)
    except ValueError as error:
        raise InvalidArgument(f"--shape cannot read {argument!r}: {error}.") from None
    declared = open_model(path).interface.inputs
    names = {dim for v in declared for dim in v.shape or ()} - {v.name for v in declared}
    dims = [word for word in words if word.rpartition("=")[0] in names]
    return prepare(path, dims=dims, shapes=[word for word in words if word not in dims]).feeds
