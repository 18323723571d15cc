"""The element types of users' code: scalars, vectors and structs, each named by a NumPy dtype."""

from __future__ import annotations

import re
import reprlib
import struct
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np

from wgrt.device import textures
from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes
from wgrt.ir.scan import Code
from wgrt.wgsl import types

WORD_TYPES = (dtypes.F32, dtypes.I32, dtypes.U32)
PREFIX = "user_"  # in a shader, of every name that the user chose
_SCALARS = ("f32", "i32", "u32")


@dataclass(frozen=True)
class Element:
    """In memory an element is `len(words)` scalars of type `storage`. A struct keeps NumPy's layout, as u32 words."""

    dtype: np.dtype
    type: str  # in WGSL
    storage: np.dtype
    words: tuple[str, ...]  # from the element `value`
    built: str  # from the words `w0`, `w1` and so on
    nbytes: int  # in workgroup memory, where WGSL chooses the layout
    alignment: int
    declarations: tuple[str, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        return _element, (self.dtype,)

    @property
    def texture(self) -> str:
        """The format, if these are the texels of a texture."""
        return textures.FORMATS.get(self.dtype, "")

    def build(self, words: Sequence[str]) -> str:
        return re.sub(r"\bw(\d+)\b", lambda found: words[int(found[1])], self.built)

    def words_of(self, path: Sequence[str]) -> list[int]:
        """Which words hold a member, or a member of that, and so on."""
        member = "".join(f".{PREFIX}{name}" for name in path)
        return [k for k, word in enumerate(self.words) if not path or re.search(rf"\(value{member}[.)]", word)]

    def code(self, text: str) -> Code:
        return Code(self.type, self.nbytes, self.built, self.words, text)

    def array(self, value: Any, what: str) -> np.ndarray:
        """One element, from a number or a tuple, as its words."""
        array = exactly(value, self.dtype.base, what)
        if array.shape not in ((), self.dtype.shape):
            raise InvalidArgument(f"{what} is {value!r}, which is not a value of type {self.dtype}.")
        return np.full(self.dtype.shape, array).reshape(-1).view(self.storage)

    def pack(self, value: Any, name: str) -> bytes:
        """The words of a uniform. `struct` is far quicker than NumPy, and refuses whatever needs a closer look."""
        try:
            if self.type in _SCALARS:
                return self._format.pack(value)
            if isinstance(value, tuple) and value:
                return self._format.pack(*value)
        except (struct.error, TypeError, OverflowError):
            pass
        return self.array(value, f"Argument {name!r}").tobytes()

    @cached_property
    def _format(self) -> struct.Struct:
        """It takes nothing if a struct has gaps, vectors or structs in it."""
        fields = [self.dtype[name] for name in self.dtype.names or ()] or [self.dtype.base] * len(self.words)
        packed = not self.dtype.names or self.dtype == np.dtype(list(zip(self.dtype.names, fields)))
        plain = packed and all(field in WORD_TYPES for field in fields)
        return struct.Struct("=" + "".join("fiI"[WORD_TYPES.index(field)] for field in fields if plain))

    def constant(self, words: np.ndarray) -> str:
        opaque = f" | {types.OPAQUE_ZERO}" * bool(self.dtype.names)  # a compiler would refuse the bits of an infinity
        return self.build([types.literal(word, self.storage) + opaque for word in words])


def exactly(value: Any, dtype: np.dtype, what: str) -> np.ndarray:
    """An array of this type. Floats may be rounded, but nothing overflows, and integers keep their values."""
    try:
        with np.errstate(over="raise", invalid="raise"):
            array = np.array(value, dtype)
        numeric = dtype.names or dtypes.kind(np.asarray(value).dtype) in "fiub"
        if not numeric or (dtypes.kind(dtype) in "iub" and np.any(array != np.asarray(value))):
            raise ValueError
    except (ValueError, TypeError, ArithmeticError):
        raise InvalidArgument(f"{what} is {reprlib.repr(value)}, which is not a value of type {dtype}.") from None
    return array


def typed(value: Any, dtype: np.dtype, name: str) -> Any:
    """Python's numbers and lists have no dtype, so they take that of their parameter."""
    if not isinstance(value, int | float | list) or isinstance(value, np.generic):
        return value
    return exactly(value, dtype, f"Argument {name!r}")


def element(spec: Any, what: str) -> Element:
    """`what` names the owner of the type, for messages."""
    try:
        if spec is None:
            raise TypeError("it has none")
        return _element(np.dtype(textures.DTYPES.get(spec, spec) if isinstance(spec, str) else spec))
    except (TypeError, ValueError) as error:
        raise InvalidArgument(f"{what} has a type that the GPU cannot use: {error}.") from None


def stored_type(spec: Any, what: str) -> np.dtype:
    """The dtype of a tensor. A device can hold float64 too, and sort it, though no kernel can compute with it."""
    return dtypes.F64 if spec is not None and spec == dtypes.F64 else element(spec, what).dtype


@cache
def _element(dtype: np.dtype) -> Element:
    if dtype in textures.FORMATS:
        return Element(dtype, "vec4f", dtype, ("value",), "w0", 16, 16)
    if dtype.names:
        return _struct(dtype)
    scalar, lanes = dtype.base, dtype.shape[0] if dtype.shape else 1
    if dtypes.kind(scalar) not in "fiub" or not scalar.isnative or (dtypes.is_float(scalar) and scalar.itemsize > 4):
        raise TypeError(f"WGSL has no {scalar}" + ", so use float32" * (scalar == dtypes.F64))
    size = max(4, scalar.itemsize)
    if not dtype.shape:
        return Element(dtype, types.name(scalar), scalar, ("value",), "w0", size, size)
    if dtype.shape not in ((2,), (3,), (4,)) or size > 4:
        raise TypeError(f"a vector has 2, 3 or 4 components of at most 32 bits, and {dtype} does not")
    name, words = types.name(scalar, lanes), tuple(f"value.{c}" for c in "xyzw"[:lanes])
    built = f"{name}({', '.join(f'w{k}' for k in range(lanes))})"
    return Element(dtype, name, scalar, words, built, 4 * lanes, 8 if lanes == 2 else 16)


def _struct(dtype: np.dtype) -> Element:
    words, members, parts = ["0u"] * (dtype.itemsize // 4), [], []
    declarations: list[str] = []
    nbytes, alignment = 0, 4
    assert dtype.fields is not None
    for name in dtype.names or ():
        field, offset = _element(dtype[name]), dtype.fields[name][1]
        if field.storage not in WORD_TYPES or offset % 4 or dtype.itemsize % 4 or not name.isidentifier():
            raise TypeError(f"field {name!r} must be named like a variable, made of f32, i32 or u32, and word-aligned")
        own = range(offset // 4, offset // 4 + len(field.words))
        for k, word in zip(own, field.words):
            words[k] = "bitcast<u32>({})".format(re.sub(r"(?<![\w.])value\b", f"value.{PREFIX}{name}", word))
        members.append(f"{PREFIX}{name}: {field.type}")
        parts.append(field.build([f"bitcast<{types.name(field.storage)}>(w{k})" for k in own]))
        declarations += field.declarations
        nbytes, alignment = nbytes + -nbytes % field.alignment + field.nbytes, max(alignment, field.alignment)
    kind = f"Struct{zlib.crc32(repr(members).encode()):08x}"
    declarations.append(f"struct {kind} {{ {', '.join(members)} }}")
    built, nbytes = f"{kind}({', '.join(parts)})", nbytes + -nbytes % alignment
    return Element(dtype, kind, dtypes.U32, tuple(words), built, nbytes, alignment, tuple(declarations))
