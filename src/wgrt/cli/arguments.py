"""The arguments that several commands share."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wgrt.cli import display
from wgrt.errors import InvalidArgument

if TYPE_CHECKING:
    from wgrt.tools.case import Case

_MODEL, _INPUTS = "Model", "Inputs"

Model = Annotated[
    str, typer.Argument(help="An ONNX file, a folder that holds one, or a Hugging Face repository as OWNER/NAME.")
]
File = Annotated[
    str | None, typer.Option(metavar="PATH", help="The model's file in the repository.", rich_help_panel=_MODEL)
]
Revision = Annotated[
    str | None, typer.Option(metavar="NAME", help="A branch, tag or commit of the repository.", rich_help_panel=_MODEL)
]
Only = Annotated[list[str] | None, typer.Option(metavar="OUTPUT", help="Take only this output. It can be repeated.")]
Json = Annotated[bool, typer.Option("--json", help="Print the report as JSON.")]


def target(*flags: str, suffixes: tuple[str, ...], help: str) -> Any:
    """An option that names a file to write. A bad one is refused before any work is done."""

    def checked(path: Path | None) -> Path | None:
        from wgrt.files import check_target

        if path is not None:
            check_target(path := path.expanduser(), suffixes)
        return path

    return typer.Option(*flags, metavar="FILE", callback=checked, help=help)


def _inputs(*flags: str, help: str, **settings: Any) -> Any:
    return typer.Option(*flags, help=help, rich_help_panel=_INPUTS, **settings)


def _case(
    model: Model,
    file: File = None,
    revision: Revision = None,
    inputs: Annotated[
        list[str] | None,
        _inputs("--input", "-i", metavar="[NAME=]FILE", help="A .npy, .npz, .pb or .json file, or NAME=JSON."),
    ] = None,
    dim: Annotated[list[str] | None, _inputs(metavar="NAME=N", help="A named dimension of drawn inputs.")] = None,
    shape: Annotated[list[str] | None, _inputs(metavar="INPUT=N,N", help="The shape of a drawn input.")] = None,
    draw: Annotated[
        bool, _inputs("--draw", help="Draw the inputs that are missing. With no --input, all are.")
    ] = False,
    seed: Annotated[int, _inputs(min=0, metavar="N", help="For drawn inputs.")] = 0,
) -> Case:
    from wgrt.tools.case import prepare
    from wgrt.tools.locate import ModelName

    path, _ = ModelName(model, file, revision).fetch()
    with display.working():
        return prepare(path, inputs or (), dim or (), shape or (), draw, seed)


def takes_case(command: Callable[..., None]) -> Callable[..., None]:
    """Put the arguments for a model and its inputs in the place of a command's first parameter, which gets the Case."""
    shared = inspect.signature(_case, locals={"Case": None}, eval_str=True).parameters
    _, *own = inspect.signature(command, locals={"Case": None}, eval_str=True).parameters.values()

    @wraps(command)
    def with_case(**arguments: Any) -> None:
        case = _case(**{name: arguments.pop(name) for name in shared})
        try:
            command(case, **arguments)
        except InvalidArgument as error:
            if case.drawn and " node " in str(error):
                raise InvalidArgument(f"{error} Inputs were drawn: try --dim, --shape or --input.") from None
            raise

    parameters = [*shared.values(), *own]
    with_case.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_case.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return with_case
