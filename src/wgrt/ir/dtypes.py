"""Element types. They are NumPy dtypes; this says how wide they are on the device and how they are packed."""

from __future__ import annotations

import math
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

BOOL = np.dtype(np.bool_)
F16 = np.dtype(np.float16)
F32 = np.dtype(np.float32)
F64 = np.dtype(np.float64)
I32 = np.dtype(np.int32)
I64 = np.dtype(np.int64)
U8 = np.dtype(np.uint8)
U32 = np.dtype(np.uint32)
U64 = np.dtype(np.uint64)
STRING = np.dtype(object)
E8M0 = "float8_e8m0fnu"  # the name of the type that holds a power of two


def _home(name: str) -> ModuleType:
    """`ml_dtypes` takes longer to import than all the rest, so only a model that has one of its types pays."""
    return np if name in vars(np) else import_module("ml_dtypes")


@cache
def named(name: str) -> np.dtype:
    return STRING if name == STRING.name else np.dtype(getattr(_home(name), name))


def info(dtype: np.dtype) -> Any:
    """Its `finfo` or its `iinfo`."""
    home = _home(dtype.name)
    return home.finfo(dtype) if is_float(dtype) else home.iinfo(dtype)


@cache
def kind(dtype: np.dtype) -> str:
    """'f', 'i', 'u' or 'b' as in NumPy, for the types of `ml_dtypes` too; 'O' for strings."""
    name = dtype.name
    return "f" if "float" in name else "u" if "uint" in name else "i" if "int" in name else dtype.kind


@cache
def bits(dtype: np.dtype) -> int:
    """The width of one element on the device. A float of 6 bits takes a byte."""
    if dtype.itemsize > 1 or dtype == BOOL:
        return 8 * dtype.itemsize
    width = info(dtype).bits
    return 1 << (width - 1).bit_length()


def nbytes(dtype: np.dtype, shape: tuple[int, ...]) -> int:
    return -(-math.prod(shape) * bits(dtype) // 8)


def is_float(dtype: np.dtype) -> bool:
    return kind(dtype) == "f"


def working(dtype: np.dtype) -> np.dtype:
    """The type that arithmetic runs in. Floats narrower than float32 are storage types."""
    return F32 if is_float(dtype) and dtype.itemsize < 4 else dtype


def limits(dtype: np.dtype) -> tuple[float, float]:
    """The least and the greatest value: the identities of a maximum and of a minimum."""
    if kind(dtype) in "fb":
        return (-np.inf, np.inf) if is_float(dtype) else (False, True)
    return int(info(dtype).min), int(info(dtype).max)


def pack(array: np.ndarray) -> np.ndarray:
    """The bytes of an array as the device holds them: row-major, with sub-byte elements low bits first."""
    data = np.ascontiguousarray(array).reshape(-1).view(U8)
    width = bits(array.dtype)
    if width >= 8:
        return data
    shifts = np.arange(0, 8, width, dtype=U8)
    padded = np.pad(data & (2**width - 1), (0, -data.size % len(shifts)))
    return np.bitwise_or.reduce(padded.reshape(-1, len(shifts)) << shifts, axis=1)


def unpack(data: np.ndarray, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """The inverse of `pack`. The result shares the memory of `data` unless elements are smaller than a byte."""
    width = bits(dtype)
    if width < 8:
        data = (data[:, None] >> np.arange(0, 8, width, dtype=U8)) & (2**width - 1)
    return np.ndarray(shape, dtype, data)
