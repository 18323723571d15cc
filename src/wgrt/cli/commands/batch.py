"""`wgrt batch`: run a model over Parquet files, on Ray."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

import typer

from wgrt.cli import display
from wgrt.cli.arguments import File, Json, Model, Only, Revision
from wgrt.errors import Error
from wgrt.tools import Report


def batch(
    model: Model,
    data: Annotated[list[Path], typer.Argument(help="Parquet files, or folders of them.")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FOLDER", help="Where to write Parquet files.")],
    column: Annotated[
        list[str] | None, typer.Option(metavar="INPUT=COLUMN", help="Read an input from a column of another name.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option("--input", "-i", metavar="[NAME=]FILE", help="An input that is the same in every run."),
    ] = None,
    only: Only = None,
    keep: Annotated[
        list[str] | None, typer.Option(metavar="COLUMN", help="Copy only this column. It can be repeated.")
    ] = None,
    batch_size: Annotated[int, typer.Option(min=1, metavar="N", help="The most rows in one run.")] = 64,
    workers: Annotated[int | None, typer.Option(min=1, max=10_000, metavar="N", help="One a GPU, if not set.")] = None,
    address: Annotated[
        str | None, typer.Option(envvar="RAY_ADDRESS", metavar="HOST:PORT", help="A Ray cluster to join.")
    ] = None,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace an earlier output.")] = False,
    file: File = None,
    revision: Revision = None,
    json: Json = False,
) -> None:
    """Run a model on each row of Parquet files, on every GPU of this machine or of a Ray cluster."""
    if not (find_spec("ray") and find_spec("pyarrow")):
        raise Error("This needs Ray Data. Install wgrt's `ray` extra.")
    from wgrt.batch import map_parquet
    from wgrt.tools.case import assignments
    from wgrt.tools.locate import ModelName

    with display.working(), redirect_stdout(sys.stderr):  # where Ray tells of a worker that died
        report = map_parquet(
            ModelName(model, file, revision),
            data,
            output,
            columns=assignments(column or (), "--column"),
            inputs=inputs or (),
            only=only or (),
            keep=keep,
            batch_size=batch_size,
            workers=workers,
            address=address,
            overwrite=overwrite,
        )
    display.show(report, json, _text)


def _text(report: Report) -> Iterator[str]:
    rows, files, workers = (display.count(report[f"{noun}s"], noun) for noun in ("row", "file", "worker"))
    yield f"Wrote {rows} to {files} in {report['output']}, with {workers}, in {report['seconds']:.1f} s."
