"""Read a model's inputs from .npy, .npz, .pb and JSON files, or from JSON that is typed on the command line."""

from __future__ import annotations

import os
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from wgrt.errors import InvalidArgument, NoSuchFile
from wgrt.frontend.model import Declared
from wgrt.session.feeds import Signature
from wgrt.tools.arrays import converted
from wgrt.tools.strict_json import from_json

Feeds = dict[str, Any]
_NUMBERED = re.compile(r"input_(\d+)\.pb")  # as ONNX's test data is


def read_inputs(arguments: Iterable[str], signature: Signature) -> Feeds:
    """Each argument is FILE, NAME=FILE or NAME=JSON."""
    feeds: Feeds = {}
    for argument in arguments:
        for name, value in _read_argument(argument, signature):
            signature.check_input_name(name)
            if name in feeds:
                raise InvalidArgument(f"Input {name!r} is given twice.")
            feeds[name] = _feed(signature.inputs[name], value)
    return feeds


def _read_argument(argument: str, signature: Signature) -> Iterator[tuple[str, Any]]:
    name, equals, text = (part.strip() for part in argument.partition("="))
    if not equals or (name not in signature.inputs and os.path.isfile(os.path.expanduser(argument))):
        path = Path(argument).expanduser()
        value = _read_file(path)
        if isinstance(value, dict) and _is_nameless(path, value, signature):
            (value,) = value.values()
        yield from value.items() if isinstance(value, dict) else [(_name_for(path, signature), value)]
        return
    signature.check_input_name(name)
    if Path(text).suffix.lower() not in _READERS:
        try:
            yield name, from_json(text)
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"Input {name!r} is neither JSON nor a file of {_KINDS}: {error}.") from None
        return
    value = _read_file(Path(text).expanduser())
    if isinstance(value, dict) and name not in value and len(value) != 1:
        raise InvalidArgument(f"{text} has nothing named {name!r}. It has: {', '.join(map(repr, value)) or 'nothing'}.")
    yield name, value.get(name, next(iter(value.values()))) if isinstance(value, dict) else value


def _is_nameless(path: Path, named: Mapping[str, Any], signature: Signature) -> bool:
    """`np.savez` makes up a name, and ONNX's test data often has that of another export."""
    made_up = list(named) == ["arr_0"] or _NUMBERED.fullmatch(path.name)
    return bool(made_up) and signature.inputs.keys().isdisjoint(named)


def _name_for(path: Path, signature: Signature) -> str:
    """The input for a file that holds one tensor and no name."""
    names, numbered = signature.required, _NUMBERED.fullmatch(path.name)
    if path.stem in signature.inputs:
        return path.stem
    if numbered and int(numbered[1]) < len(names):
        return names[int(numbered[1])]
    if len(names) != 1:
        raise InvalidArgument(f"Say which input {path} is, as in NAME={path}. There are: {', '.join(names[:20])}.")
    return names[0]


def _read_file(path: Path) -> Any:
    """One value, or a dictionary of them by name."""
    if not path.exists():
        raise NoSuchFile(f"There is no file {path}.")
    if path.suffix.lower() not in _READERS:
        raise InvalidArgument(f"{path} is not a file of {_KINDS}.")
    try:
        return _READERS[path.suffix.lower()](path)
    except (ValueError, EOFError, BadZipFile, zlib.error, RecursionError) as error:
        raise InvalidArgument(f"{path} cannot be read as {path.suffix}: {str(error).rstrip('.')}.") from None


def _read_numpy(path: Path) -> Any:
    with path.open("rb") as file:
        if not file.read(6).startswith((b"\x93NUMPY", b"PK")):  # NumPy would call it a pickle
            raise ValueError("NumPy did not write it")
        file.seek(0)
        loaded = np.load(file)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _read_tensor(path: Path) -> Any:
    import onnx

    try:
        tensor = onnx.TensorProto.FromString(path.read_bytes())
        array = onnx.numpy_helper.to_array(tensor, str(path.parent))
    except Exception:  # protobuf's, and those of each way in which a message is no tensor
        raise ValueError("it does not hold one whole ONNX TensorProto") from None
    return {tensor.name: array} if tensor.name else array


_READERS: dict[str, Callable[[Path], Any]] = {
    ".npy": _read_numpy,
    ".npz": _read_numpy,
    ".pb": _read_tensor,
    ".json": lambda path: from_json(path.read_bytes()),
}
_KINDS = ".npy, .npz, .pb or .json"


def _feed(declared: Declared, value: Any) -> Any:
    assert declared.dtype is not None
    what, dtype = f"Input {declared.name!r}", declared.dtype
    if value is None and declared.optional:
        return None
    if not declared.sequence:
        return converted(value, dtype, what)
    if not isinstance(value, list):
        raise InvalidArgument(f"{what} is a sequence, so it must be a JSON list of tensors.")
    return [converted(item, dtype, what) for item in value]
