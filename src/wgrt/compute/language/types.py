"""WGSL's types, as far as it takes to tell how long an indexed value is and how much memory it needs.

Whatever is not certain is UNKNOWN. That is never an array or a user's struct, and it takes only a literal index, which
the driver's compiler checks.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto

from wgrt.compute.elements import PREFIX, Element, element


class Kind(Enum):
    UNKNOWN = auto()
    SCALAR = auto()
    ATOMIC = auto()
    VECTOR = auto()
    MATRIX = auto()
    ARRAY = auto()
    STRUCT = auto()
    POINTER = auto()


@dataclass(frozen=True)
class Type:
    kind: Kind
    text: str = ""  # of a scalar, a vector or a matrix that was declared
    nbytes: int = 4
    alignment: int = 4
    length: int | str = 0  # a text names a constant that the shader declares
    item: Type | None = None  # what an index gives, or a pointer points to
    members: Mapping[str, Type] = field(default_factory=dict)

    @property
    def pointee(self) -> Type:
        """Indices and members apply to a pointer as they do to what it points to."""
        return self.item if self.item and self.kind is Kind.POINTER else self

    @property
    def stride(self) -> int:
        return self.nbytes + -self.nbytes % self.alignment


UNKNOWN, SCALAR, ATOMIC = Type(Kind.UNKNOWN), Type(Kind.SCALAR), Type(Kind.ATOMIC)


def vector(length: int, text: str = "") -> Type:
    return Type(Kind.VECTOR, text, 4 * length, 8 if length == 2 else 16, length, SCALAR)


def matrix(columns: int, column: Type, text: str = "") -> Type:
    return Type(Kind.MATRIX, text, columns * column.stride, column.alignment, columns, column)


def array(item: Type, length: int) -> Type:
    return Type(Kind.ARRAY, "", length * item.stride, item.alignment, length, item)


def dimensions(rank: str) -> Type:
    """A shape or a position, whose length depends on the call."""
    return Type(Kind.ARRAY, length=rank, item=SCALAR)


def pointer(item: Type) -> Type:
    return Type(Kind.POINTER, item=item)


def struct(members: Mapping[str, Type]) -> Type:
    nbytes, alignment = 0, max((member.alignment for member in members.values()), default=4)
    for member in members.values():
        nbytes += -nbytes % member.alignment + member.nbytes
    return Type(Kind.STRUCT, "", nbytes + -nbytes % alignment, alignment, members=members)


def named(name: str, component: str = "") -> Type | None:
    """The scalar, vector or matrix of this name."""
    text = f"{name}<{component}>" if component else name
    if name in ("f32", "i32", "u32", "bool"):
        return Type(Kind.SCALAR, name)
    if found := re.fullmatch(r"vec([234])[fiu]?", name):
        return vector(int(found[1]), text)
    found = re.fullmatch(r"mat([234])x([234])f?", name)
    return matrix(int(found[1]), vector(int(found[2])), text) if found else None


def of_element(kind: Element) -> Type:
    if kind.dtype.names and not kind.texture:
        return struct({name: of_element(element(kind.dtype[name], name)) for name in kind.dtype.names})
    return named(*kind.type.rstrip(">").split("<")) or UNKNOWN


def componentwise(operands: Sequence[Type]) -> Type:
    """The result of an operation on each component, where a scalar may stand for a vector."""
    if not operands or any(x.kind not in (Kind.SCALAR, Kind.VECTOR, Kind.MATRIX) for x in operands):
        return UNKNOWN
    return next((x for x in operands if x.kind is not Kind.SCALAR), SCALAR)


def product(a: Type, b: Type) -> Type:
    match a, b:
        case Type(Kind.MATRIX, item=Type() as column), Type(Kind.VECTOR):
            return column
        case Type(Kind.VECTOR), Type(Kind.MATRIX, length=int(columns)):
            return vector(columns)
        case Type(Kind.MATRIX, item=Type() as column), Type(Kind.MATRIX, length=int(columns)):
            return matrix(columns, column)
    return componentwise([a, b])


ATOMICS = ("Load", "Store", "Add", "Sub", "Min", "Max", "And", "Or", "Xor", "Exchange", "CompareExchangeWeak")
SUBGROUP_FUNCTION = r"(subgroup|quad)[A-Z]\w+"
_COMPONENTWISE = """
abs acos acosh asin asinh atan atan2 atanh ceil clamp cos cosh countLeadingZeros countOneBits countTrailingZeros cross
degrees exp exp2 extractBits faceForward firstLeadingBit firstTrailingBit floor fma fract insertBits inverseSqrt ldexp
log log2 max min mix normalize pow quantizeToF16 radians reflect refract reverseBits round saturate select sign sin sinh
smoothstep sqrt step tan tanh trunc
"""
_RESULTS = {
    r"all|any|determinant|distance|dot|dot4[IU]8Packed|length|pack[24]x\w+": SCALAR,
    "|".join(f"atomic{name}" for name in ATOMICS[:-1]): SCALAR,
    r"unpack2x\w+": vector(2),
    r"unpack4x\w+": vector(4),
    f"frexp|modf|atomicCompareExchangeWeak|(workgroup|storage)Barrier|{SUBGROUP_FUNCTION}": UNKNOWN,
}


def result(function: str, arguments: Sequence[Type]) -> Type | None:
    """Of one of WGSL's functions, if it has one of this name."""
    match function, arguments:
        case "transpose", [Type(Kind.MATRIX, length=int(columns), item=Type(length=int(rows)))]:
            return matrix(rows, vector(columns))
        case "transpose", _:
            return UNKNOWN
        case "workgroupUniformLoad", _:
            return arguments[0].pointee if arguments else UNKNOWN
    if function in _COMPONENTWISE.split():
        return componentwise(arguments)
    return next((given for pattern, given in _RESULTS.items() if re.fullmatch(pattern, function)), None)


def clearing(place: str, held: Type, threads: int, depth: int = 0) -> str:
    """Statements with which the threads `t` of a workgroup set a variable to zero. They share out its outer arrays."""
    if held.kind is Kind.STRUCT:
        return "\n".join(clearing(f"{place}.{PREFIX}{name}", x, threads, depth) for name, x in held.members.items())
    if held.item and held.kind is Kind.ARRAY:
        k, (start, step) = f"k{depth}", ("0u", 1) if depth else ("t", threads)
        inner = clearing(f"{place}[{k}]", held.item, threads, depth + 1)
        return f"for (var {k} = {start}; {k} < {held.length}u; {k} += {step}u) {{\n{inner}\n}}"
    store = f"atomicStore(&{place}, 0);" if held.kind is Kind.ATOMIC else f"{place} = {held.text}();"
    return store if depth else f"if (t == 0u) {{ {store} }}"
