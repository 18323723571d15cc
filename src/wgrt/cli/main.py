"""The command's entry point."""

from __future__ import annotations

import io
import sys
from importlib import import_module
from pkgutil import iter_modules
from typing import Annotated, NoReturn

import typer

import wgrt
from wgrt.cli import commands, display
from wgrt.errors import Error

_HELP = {"help_option_names": ["--help", "-h"]}

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, context_settings=_HELP)
for _found in iter_modules(commands.__path__):
    _module = import_module(f"{commands.__name__}.{_found.name}")
    app.command(_found.name, **getattr(_module, "SETTINGS", {}))(getattr(_module, _found.name))


def _print_version(asked: bool) -> None:
    if asked:
        print("wgrt", wgrt.__version__)
        raise typer.Exit


@app.callback()
def _about(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run ONNX models on any GPU, through WebGPU."""


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a model holds any character, and a pipe's encoding may lack it
        sys.stdout.reconfigure(errors="replace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="wgrt", standalone_mode=False))
    except typer.TyperException as error:
        _fail(error.format_message(), error.exit_code)
    except (Error, OSError, MemoryError) as error:
        _fail(str(error) or type(error).__name__, 1)


def _fail(message: str, status: int) -> NoReturn:
    print("wgrt:", display.printable(" ".join(line.strip() for line in message.splitlines())), file=sys.stderr)
    sys.exit(status)
