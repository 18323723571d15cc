"""The command's entry point."""

from __future__ import annotations

import sys
from importlib import import_module
from pkgutil import iter_modules

import typer

from wgrt.cli import commands
from wgrt.errors import Error

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
for _found in iter_modules(commands.__path__):
    _module = import_module(f"{commands.__name__}.{_found.name}")
    app.command(_found.name.rstrip("_"), **getattr(_module, "SETTINGS", {}))(getattr(_module, _found.name))


@app.callback()
def _about() -> None:
    """Run ONNX models on any GPU, through WebGPU."""


def main() -> None:
    try:
        app(prog_name="wgrt")
    except Error as error:
        sys.exit(f"wgrt: {error}")
