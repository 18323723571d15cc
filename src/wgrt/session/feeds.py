"""A model's inputs and outputs, and the checking of what a caller feeds against them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from difflib import get_close_matches
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from wgrt.device.context import Context
from wgrt.device.tensor import Array, DeviceTensor
from wgrt.errors import InvalidArgument
from wgrt.frontend.tensors import type_name
from wgrt.session.values import OrtValue, native

if TYPE_CHECKING:
    from wgrt.frontend.model import Declared, Interface
    from wgrt.ir.program import Nested


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[int | str | None] = field(hash=False)


def describe(declared: Declared) -> NodeArg:
    kind = "" if declared.dtype is None else type_name(declared.dtype)
    kind = f"seq({kind})" if declared.sequence else kind
    shape = [] if declared.sequence else list(declared.shape or ())
    return NodeArg(declared.name, f"optional({kind})" if declared.optional else kind, shape)


def no_such(what: str, name: str, known: Iterable[str]) -> InvalidArgument:
    names = list(known)
    close = [x for x in names if x.casefold() == str(name).casefold()] or get_close_matches(str(name), names, n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"There are: {', '.join(map(repr, names[:20])) or 'none'}."
    return InvalidArgument(f"There is no {what} {name!r}. {advice}")


def _show(shape: Iterable[int | str | None]) -> str:
    return "[" + ", ".join("?" if dim is None else str(dim) for dim in shape) + "]"


class Signature:
    def __init__(self, interface: Interface) -> None:
        self.inputs = {declared.name: declared for declared in interface.inputs}
        self.required = [name for name in self.inputs if name not in interface.initializers]
        self.outputs = interface.outputs
        self._numbers = {declared.name: number for number, declared in enumerate(interface.outputs)}

    def check_input_name(self, name: str) -> None:
        if name not in self.inputs:
            raise no_such("input", name, self.required)

    def output_number(self, name: str) -> int:
        if name not in self._numbers:
            raise no_such("output", name, self._numbers)
        return self._numbers[name]

    def checked(self, feeds: Mapping[str, Any], context: Context) -> dict[str, Nested[Array]]:
        """The feeds as tensors, in the model's order."""
        if not hasattr(feeds, "keys"):
            raise InvalidArgument(f"The inputs must be a dict of arrays by name, not a {type(feeds).__name__}.")
        if not self.inputs.keys() >= set(feeds):
            for name in feeds:
                self.check_input_name(name)
        if missing := [name for name in self.required if name not in feeds and not self.inputs[name].optional]:
            raise InvalidArgument(f"The model needs inputs that were not given: {', '.join(map(repr, missing))}.")
        return {
            name: (_nested if declared.optional or declared.sequence else _checked)(declared, feeds[name], context)
            for name, declared in self.inputs.items()
            if name in feeds
        }


def _nested(declared: Declared, feed: Any, context: Context) -> Nested[Array]:
    if feed is None and declared.optional:
        return None
    if not declared.sequence:
        return _checked(declared, feed, context)
    if not isinstance(feed, list | tuple):
        raise InvalidArgument(f"Input {declared.name!r} is a {type(feed).__name__}, but the model expects a list.")
    return [_checked(replace(declared, shape=None), item, context) for item in feed]


def _checked(declared: Declared, feed: Any, context: Context) -> Array:
    name, expected = declared.name, declared.shape
    assert declared.dtype is not None
    array = feed._array if isinstance(feed, OrtValue) else feed
    if isinstance(array, DeviceTensor):
        array = array if array.context is context else array.read()
    elif isinstance(array, list | tuple | int | float | str):
        array = _from_python(declared, array)
    elif hasattr(array, "__array__"):
        try:
            array = native(np.asarray(array))
        except (TypeError, ValueError, RuntimeError) as error:  # such as from a tensor on another library's device
            raise InvalidArgument(f"Input {name!r} cannot be read as an array: {error}") from error
    else:
        raise InvalidArgument(f"Input {name!r} is a {type(feed).__name__}, but the model expects an array.")
    if declared.dtype.kind == "O" and array.dtype.kind in "OUST":
        array = np.asarray(_as_text(np.asarray(array, object)), object)
    if array.dtype != declared.dtype:
        wanted = "strings" if declared.dtype.kind == "O" else declared.dtype
        raise InvalidArgument(f"Input {name!r} has type {array.dtype}, but the model expects {wanted}.")
    if expected == () and array.shape == (1,) and isinstance(array, np.ndarray):
        return array.reshape(())
    if expected is not None and not _fits(array.shape, expected):
        raise InvalidArgument(
            f"Input {name!r} has shape {_show(array.shape)}, but the model expects {_show(expected)}."
        )
    return array


# As in ONNX Runtime, any object can stand for its text.
_as_text: Any = np.frompyfunc(lambda x: x.decode(errors="replace") if isinstance(x, bytes) else str(x), 1, 1)


@lru_cache(maxsize=256)
def _fits(shape: tuple[int, ...], expected: tuple[int | str | None, ...]) -> bool:
    return len(shape) == len(expected) and not any(isinstance(e, int) and e != n for e, n in zip(expected, shape))


def _from_python(declared: Declared, values: Any) -> np.ndarray:
    assert declared.dtype is not None
    try:
        array = np.array(values, declared.dtype)
        if declared.dtype.kind in "iub" and not np.array_equal(array, np.array(values)):
            raise ValueError("they would change")
    except (ValueError, TypeError, OverflowError) as error:
        raise InvalidArgument(f"The values of input {declared.name!r} cannot be {declared.dtype}: {error}.") from None
    return array
