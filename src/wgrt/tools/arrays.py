"""Tensors between a model and the world outside: into its types, out of them, and in a report."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes
from wgrt.tools import Report
from wgrt.tools.strict_json import NOT_FINITE


def converted(value: Any, dtype: np.dtype, what: str) -> np.ndarray:
    """An array or nested lists in a model's type. Floats may be rounded, but no other value may change."""
    array = value if isinstance(value, np.ndarray) else np.array(value, object)
    if array.dtype.kind == "S" and dtype == dtypes.STRING:
        try:
            array = np.strings.decode(array, "utf-8")
        except UnicodeDecodeError:
            raise InvalidArgument(f"{what} holds bytes that are not UTF-8 text.") from None
    array = array.astype(object) if array.dtype.kind == "U" else array
    if array.dtype == object:
        _check_elements(array, dtype, what)
    elif dtype == dtypes.STRING or dtypes.kind(array.dtype) not in "fiub":
        raise InvalidArgument(f"{what} holds {array.dtype}, but the model expects {_type_name(dtype)}.")
    if array.dtype == dtype:
        return array
    try:
        with np.errstate(all="ignore"):
            if dtypes.is_float(dtype):
                array = array.astype(np.float64)
                result = array.astype(dtype)
                changed = np.isfinite(array) & ~np.isfinite(result)
            else:
                result = array.astype(dtype)
                changed = result != array
    except (OverflowError, ValueError):
        raise InvalidArgument(f"{what} holds a number that does not fit in {dtype}.") from None
    if changed.any():
        raise InvalidArgument(f"{what} holds {array[changed][0]}, which does not fit in {dtype}.")
    return result


def _check_elements(array: np.ndarray, dtype: np.dtype, what: str) -> None:
    """NumPy would take null for NaN, and a string for the number that it spells."""
    for item in array.reshape(-1):
        if isinstance(item, list):
            raise InvalidArgument(f"{what} has rows of different lengths.")
        number = isinstance(item, int | float) or (dtypes.is_float(dtype) and item in NOT_FINITE)
        if not (isinstance(item, str) if dtype == dtypes.STRING else number):
            shown = json.dumps(item, default=repr)[:40]
            raise InvalidArgument(f"{what} holds {shown}, but the model expects {_type_name(dtype)}.")


def _type_name(dtype: np.dtype) -> str:
    return "strings" if dtype == dtypes.STRING else dtype.name


def plain(array: np.ndarray) -> np.ndarray:
    """The same values in a type that NumPy has of itself, and can save without a pickle."""
    if array.dtype == object:
        return array.astype(str)
    if array.dtype.isbuiltin == 2:  # from ml_dtypes
        return array.astype(np.float32 if dtypes.is_float(array.dtype) else np.int8)
    return array


def tensors(name: str, value: Any) -> list[tuple[str, np.ndarray]]:
    """A tensor, those of a sequence as NAME.0 and so on, or none for an optional that is absent."""
    if isinstance(value, list):
        return [(f"{name}.{number}", item) for number, item in enumerate(value)]
    return [] if value is None else [(name, value)]


def describe(name: str, array: np.ndarray) -> Report:
    return {"name": name, "type": "string" if array.dtype == object else array.dtype.name, "shape": list(array.shape)}
