"""`wgrt exec`."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from typing import Annotated

import typer

from wgrt import alias
from wgrt.errors import InvalidArgument, NoSuchFile

# Whatever follows the program's name is the program's.
SETTINGS = {"context_settings": {"ignore_unknown_options": True, "allow_interspersed_args": False}}


def exec(
    program: Annotated[
        list[str],
        typer.Argument(metavar="PROGRAM...", help="A script, a command, -m MODULE or -c CODE, and its arguments."),
    ],
) -> None:
    """Run an unchanged Python program, with wgrt in the place of onnxruntime."""
    command = _command(*program)
    path = os.pathsep.join(filter(None, [*alias.folders(), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path}
    if sys.platform == "win32":  # which cannot replace a process
        sys.exit(subprocess.call(command, env=variables))
    os.execve(command[0], command, variables)


def _command(first: str, *rest: str) -> list[str]:
    if first.startswith("-") and first not in ("-m", "-c"):
        raise InvalidArgument(f"There is no option {first}. For Python's own, run `wgrt exec python {first} ...`.")
    if first in ("-m", "-c") or (first.endswith((".py", ".pyz")) and os.path.isfile(first)):
        return [sys.executable, first, *rest]
    if found := shutil.which(first):
        return [found, *rest]
    if os.path.exists(first):  # a script with another name, or a folder with a __main__.py
        return [sys.executable, first, *rest]
    raise NoSuchFile(f"There is no script or command {first}.")
