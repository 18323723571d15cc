"""Parse types and expressions. On the way, names get their prefix and indices their checks."""

from __future__ import annotations

import operator
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from wgrt.compute.elements import PREFIX
from wgrt.compute.language import types
from wgrt.compute.language.tokens import Tokens
from wgrt.compute.language.types import SCALAR, UNKNOWN, Kind, Type

MAX_PRIVATE_BYTES = 16384  # of the arrays of one thread
MAX_DEPTH = 250  # of an expression, since the drivers' compilers recurse on a stack of fixed size

_RANKS = ("||", "&&", "|", "^", "&", "== != < <= > >=", "<< >>", "+ -", "* / %")
_LEVELS = {sign: level for level, signs in enumerate(_RANKS) for sign in signs.split()}
_INTEGER = re.compile(r"(0[xX][\da-fA-F]+|0|[1-9]\d*)[iu]?")
_ARITHMETIC: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.floordiv,
    "%": operator.mod,
    "<<": lambda a, b: a << min(b, 32),
    ">>": operator.rshift,
    "min": min,
    "max": max,
    "u32": int,
    "i32": int,
}


@dataclass
class Uses:
    """What a body does with one tensor.

    `x` stands for `wgrt_x_at0()`, `x[i]` for `wgrt_x_at1(i)` and so on. Those give an offset, which `wgrt_x_get`,
    `wgrt_x_set` and the atomic functions test. A pointer to an element is its offset too.
    """

    output: bool
    counts: dict[int, int] = field(default_factory=dict)  # each number of indices that it gives, and a token that does
    reads: bool = False
    writes: dict[tuple[str, ...], str] = field(default_factory=dict)  # the verb for each path of members that it sets
    fills: bool = False  # every thread writes its own element
    atomics: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class Meaning:
    """What a name stands for."""

    type: Type  # of a function, its result
    role: str = "value"  # or "type", "function" or "tensor"
    value: int | None = None  # of a constant whole number
    tensor: str = ""  # the one that it points into
    partial: bool = False  # it points to an element or a member


@dataclass(frozen=True)
class Operand:
    """The tokens from `first` to `last`.

    With a `tensor`, those are the offset of an element, and the operand is that element, a part of it, or a pointer.
    """

    type: Type
    first: int
    last: int
    value: int | None = None
    depth: int = 0
    tensor: str = ""
    path: tuple[str, ...] = ()  # the members of structs that lead to the part
    partial: bool = False  # it is an element or a member of something, or points to one

    @property
    def is_pointer(self) -> bool:
        return self.type.kind is Kind.POINTER


def _folded(name: str, operands: list[Operand]) -> int | None:
    """The result, if it is one of whole constants on which Python and WGSL agree."""
    values = [operand.value for operand in operands]
    try:
        value = _ARITHMETIC[name](*values) if None not in values else -1
    except (KeyError, TypeError, ZeroDivisionError):
        return None
    return value if 0 <= value < 2**31 else None


class Expressions:
    def __init__(self, tokens: Tokens, uses: Mapping[str, Uses]) -> None:
        self.tokens, self.uses = tokens, uses
        self.scope: ChainMap[str, Meaning] = ChainMap()
        self.used: set[str] = set()  # the names that it reads or calls

    def declared(self, name: str) -> Meaning | None:
        return self.scope.get(name)

    def _resolved(self, k: int) -> Meaning | None:
        """Of the name at `k`, unless it is left to be one of WGSL's."""
        self.used.add(name := self.tokens.all[k].text)
        if meaning := self.declared(name):
            self.tokens.write(k, PREFIX + name)
        return meaning

    def listed(self, closer: str) -> Iterator[int]:
        """The place of each item up to a closing bracket, for the caller to read."""
        while self.tokens.peek() != closer:
            yield self.tokens.place
            if not self.tokens.accept(","):
                break
        self.tokens.expect(closer)

    def type(self) -> Type:
        k = self.tokens.name()
        meaning = self._resolved(k)
        found = self._built_in(k) if meaning is None else meaning.type if meaning.role == "type" else None
        if found is None:
            raise self.tokens.error(k, f"{self.tokens.all[k].text!r} is not a type.")
        return found

    def _built_in(self, k: int) -> Type | None:
        """The type of WGSL that is named at `k`, with its template."""
        tokens, name = self.tokens, self.tokens.all[k].text
        generic = name in ("array", "atomic", "ptr", "bitcast") or re.fullmatch(r"vec[234]|mat[234]x[234]", name)
        if not generic or not tokens.accept("<"):
            return types.named(name)
        if name == "ptr":
            if not tokens.accept("function", "private", "workgroup"):
                raise tokens.error(k, "A pointer must be to function, private or workgroup memory. Pass an index.")
            tokens.expect(",")
        item = self.type()
        found = {"atomic": types.ATOMIC, "ptr": types.pointer(item), "bitcast": item}.get(name)
        found = types.array(item, self._length(k)) if name == "array" else found or types.named(name, item.text)
        tokens.accept(",")
        tokens.expect(">")
        return found

    def _length(self, k: int) -> int:
        """It is written out as a number, so the compiler cannot find another."""
        tokens = self.tokens
        if not tokens.accept(",") or not (length := self._binary(0, in_template=True)).value:
            raise tokens.error(k, "An array needs a length: a positive constant made of whole numbers and arithmetic.")
        for own in range(length.first, length.last + 1):
            tokens.write(own, str(length.value) * (own == length.first))
        return length.value

    def expression(self) -> Operand:
        """An element of a tensor is left as an offset."""
        return self._binary(0)

    def value(self) -> Operand:
        return self.loaded(self.expression())

    def loaded(self, operand: Operand) -> Operand:
        if not operand.tensor:
            return operand
        if operand.is_pointer:
            problem = f"A pointer into {operand.tensor!r} can only be named by let, followed, or used atomically."
            raise self.tokens.error(operand.first, problem)
        self.uses[operand.tensor].reads = True
        self.tokens.wrap(operand.first, operand.last, f"wgrt_{operand.tensor}_get(", ")")
        return Operand(operand.type, operand.first, self.tokens.place - 1, depth=operand.depth)

    def changed(self, operand: Operand) -> Uses:
        if not self.uses[operand.tensor].output:
            problem = f"{operand.tensor!r} is an input. List it among the outputs to change it."
            raise self.tokens.error(operand.first, problem)
        return self.uses[operand.tensor]

    def _made(self, kind: Type, first: int, operands: list[Operand], value: int | None = None) -> Operand:
        depth = 1 + max((operand.depth for operand in operands), default=0)
        if depth > MAX_DEPTH:
            raise self.tokens.error(first, f"This expression is over {MAX_DEPTH} operations deep. Split it with let.")
        return Operand(kind, first, self.tokens.place - 1, value, depth)

    def _binary(self, level: int, in_template: bool = False) -> Operand:
        tokens, left = self.tokens, self._unary()
        while _LEVELS.get(sign := tokens.peek(), -1) >= level and not (in_template and sign.startswith(">")):
            left = self.loaded(left)
            tokens.take()
            both = [left, self.loaded(self._binary(_LEVELS[sign] + 1, in_template))]
            kinds = [operand.type for operand in both]
            kind = types.product(*kinds) if sign == "*" else types.componentwise(kinds)
            left = self._made(kind, left.first, both, _folded(sign, both))
        return left

    def _unary(self) -> Operand:
        tokens, k, sign = self.tokens, self.tokens.place, self.tokens.peek()
        if not tokens.accept("-", "!", "~", "&", "*"):
            return self._suffixes(self._primary())
        operand = self._unary()
        kind = types.pointer(operand.type) if sign == "&" else operand.type.pointee
        if not operand.tensor or sign not in "&*":
            return replace(self._made(kind, k, [self.loaded(operand)]), partial=operand.partial)
        if operand.is_pointer != (sign == "*") or operand.last != tokens.place - 1:
            raise tokens.error(k, f"A pointer into {operand.tensor!r} must be to a whole element.")
        tokens.write(k, "")
        return replace(operand, type=kind, first=k)

    def _primary(self) -> Operand:
        tokens, k, text = self.tokens, self.tokens.place, self.tokens.peek()
        if tokens.accept("("):
            inner = self.expression()
            if inner.last != tokens.place - 1:  # a part of an element, whose offset ends inside the brackets
                inner = self.loaded(inner)
            return replace(inner, first=k, last=tokens.expect(")"))
        if re.match(r"\.?\d|(true|false)$", text):
            whole = _INTEGER.fullmatch(text)
            return Operand(SCALAR, k, tokens.take(), int(whole[1], 0) if whole else None)
        if not text.isidentifier():
            raise tokens.unexpected("an expression")
        if (measure := self._measure()) is not None:
            return measure
        meaning = self._resolved(tokens.take())
        if meaning is None or meaning.role in ("type", "function"):
            return self._call(k, meaning)
        if meaning.role == "tensor":
            return self._element(k, meaning.type)
        return Operand(meaning.type, k, k, meaning.value, tensor=meaning.tensor, partial=meaning.partial)

    def _measure(self) -> Operand | None:
        """`size(x)`, `shape(x)` or `arrayLength(&x)`, of a tensor."""
        tokens, k = self.tokens, self.tokens.place
        count = 5 if tokens.peek() == "arrayLength" else 4
        *before, name, closer = map(tokens.peek, range(count))
        verb = {"size(": "size", "shape(": "shape", "arrayLength(&": "size"}.get("".join(before))
        if not verb or closer != ")" or name not in self.scope or self.scope[name].role != "tensor":
            return None
        for _ in range(count):
            tokens.write(tokens.take(), "")
        tokens.write(k, f"wgrt_{name}_{verb}()")
        self.used.add(verb)
        return self._made(SCALAR if verb == "size" else types.dimensions(f"wgrt_{name}_rank"), k, [])

    def _element(self, k: int, kind: Type) -> Operand:
        tokens, name, indices = self.tokens, self.tokens.all[k].text, []
        if tokens.accept("["):
            tokens.write(k + 1, "")
            for _ in self.listed("]"):
                indices.append(self.value())
                tokens.wrap(indices[-1].first, tokens.place - 1, "u32(", ")")
            tokens.write(tokens.place - 1, ")")
        self.uses[name].counts[len(indices)] = k
        tokens.write(k, f"wgrt_{name}_at{len(indices)}(" + ")" * (tokens.place == k + 1))
        return replace(self._made(kind, k, indices), tensor=name)

    def _call(self, k: int, meaning: Meaning | None) -> Operand:
        """Of a function, or of a type."""
        tokens, name = self.tokens, self.tokens.all[k].text
        kind: Any = meaning.type if meaning else self._built_in(k)
        if kind is None and name != "array" and (types.result(name, []) is None or tokens.peek() != "("):
            hint = " Only the body sees the tensors." * (name in self.uses)
            raise tokens.error(k, f"{name!r} is not defined.{hint}")
        tokens.expect("(")
        atomic = name.removeprefix("atomic") if not meaning and name.startswith("atomic") else ""
        arguments: list[Operand] = []
        for _ in self.listed(")"):
            argument = self.expression()
            if atomic and not arguments and argument.tensor and argument.is_pointer:
                self.changed(argument).atomics.add(atomic)
                tokens.write(k, f"wgrt_{argument.tensor}_{atomic}")
            else:
                argument = self.loaded(argument)
            if meaning and argument.is_pointer and argument.partial:  # core WGSL forbids it, and naga aborts
                raise tokens.error(k, f"{name!r} can take a pointer only to a whole variable. Copy the part to one.")
            arguments.append(argument)
        kinds = [argument.type for argument in arguments]
        if kind is None:
            kind = types.array(kinds[0], len(kinds)) if name == "array" and kinds else types.result(name, kinds)
        if kind and kind.nbytes > MAX_PRIVATE_BYTES:
            raise tokens.error(k, f"The arrays of a thread may take {MAX_PRIVATE_BYTES:,} bytes in all.")
        return self._made(kind or UNKNOWN, k, arguments, None if meaning else _folded(name, arguments))

    def _suffixes(self, operand: Operand) -> Operand:
        while (sign := self.tokens.peek()) in ("[", "."):
            base, path, inner = operand.type.pointee, operand.path, [operand]
            if sign == "[":
                kind = base.item or UNKNOWN
                inner.append(self._index(base))
            else:
                self.tokens.take()
                kind = self._member(base, k := self.tokens.name())
                path += (self.tokens.all[k].text,) * (base.kind is Kind.STRUCT)
            made = replace(self._made(kind, operand.first, inner), partial=True)
            operand = replace(operand, type=kind, path=path, depth=made.depth) if operand.tensor else made
        return operand

    def _member(self, base: Type, k: int) -> Type:
        name = self.tokens.all[k].text
        if base.kind is Kind.VECTOR:
            return SCALAR if len(name) == 1 else types.vector(len(name))
        if base.kind is Kind.UNKNOWN:
            return UNKNOWN
        if name not in base.members:
            raise self.tokens.error(k, f"This {base.kind.name.lower()} has no member {name!r}.")
        self.tokens.write(k, PREFIX + name)
        return base.members[name]

    def _index(self, base: Type) -> Operand:
        tokens, opener = self.tokens, self.tokens.take()
        index = self.value()
        closer = tokens.expect("]")
        if base.item is None and base.kind is not Kind.UNKNOWN:
            problem = f"A {base.kind.name.lower()} takes no index. A tensor takes all of its at once: x[row, col]."
            raise tokens.error(opener, problem)
        if isinstance(base.length, int) and 0 < base.length <= (index.value or 0):
            raise tokens.error(opener, f"The index is {index.value}, and the length only {base.length}.")
        if closer == opener + 2 and _INTEGER.fullmatch(tokens.all[opener + 1].text):
            return index
        if base.kind is Kind.UNKNOWN:
            raise tokens.error(opener, "This index cannot be checked. Put the value in a variable, and write its type.")
        last = f"{base.length - 1}u" if isinstance(base.length, int) else f"{base.length} - 1u"
        tokens.wrap(opener + 1, closer - 1, "min(u32(", f"), {last})")
        return index
