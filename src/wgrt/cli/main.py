"""The command's entry point."""

from __future__ import annotations

import sys

import typer

from wgrt.cli.doctor import doctor
from wgrt.cli.generate import generate
from wgrt.errors import Error

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(doctor)
app.command()(generate)


@app.callback()
def _about() -> None:
    """Run ONNX models on any GPU, through WebGPU."""


def main() -> None:
    try:
        app(prog_name="wgrt")
    except Error as error:
        sys.exit(f"wgrt: {error}")
