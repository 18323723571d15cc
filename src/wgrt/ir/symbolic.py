"""One integer expression type, for dimensions and for indices.

A `Dim` is an `int` or a `Sym`: a polynomial over atoms. An atom is a size that is known only at run time, an index
that runs over an extent, or a quotient, remainder, minimum or maximum that could not be simplified away. Atoms know
their ranges, which is what removes divisions, proves vector loads aligned and drops bounds checks.

`==` compares structure. A condition is an expression too: it holds when its value is at least zero.
"""

from __future__ import annotations

import hashlib
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from functools import lru_cache, reduce
from typing import Any, TypeAlias, cast

import numpy as np

from wgrt import errors
from wgrt.ir.interning import Interned
from wgrt.ir.limits import MAX_DEGREE, MAX_TERMS

MAX_SIZE = 2**31 - 1

Dim: TypeAlias = "int | Sym"
Shape: TypeAlias = "tuple[Dim, ...]"
Monomial: TypeAlias = "tuple[Atom, ...]"

_cached = lru_cache(maxsize=1 << 12)
_MOST_SHIFTED = 6  # atoms of a term in `value_range`, which multiplies it out to 2 ** that many

# What `==` means in the function of a user's operator, where comparing structure would silently give a wrong answer.
users_equality: ContextVar[Callable[[Dim, Dim], bool] | None] = ContextVar("users_equality", default=None)


class Atom:
    """An irreducible factor. Atoms are interned, so identity is equality."""

    __slots__ = ("__weakref__", "args", "high", "indexed", "key", "kind", "low", "name")
    kind: str  # size, index, div, mod, min or max
    name: str
    args: tuple[Dim, ...]
    key: str
    indexed: bool  # whether it depends on an index, and not on sizes alone
    low: Dim  # inclusive bounds: in terms of sizes if it is indexed, and plain numbers otherwise
    high: Dim

    def __repr__(self) -> str:
        return self.name or _describe(self)


@_cached
def _describe(atom: Atom) -> str:
    """Cached and cut short, because an expression that shares its parts can be exponentially long as text."""
    return f"{atom.kind}({atom.args[0]}, {atom.args[1]})"[:200]


_atoms, _polynomials = Interned(), Interned()


def _atom(kind: str, name: str, args: tuple[Dim, ...], low: Dim, high: Dim) -> Sym:
    key = f"{name or kind}({','.join(map(_key, args))})"
    if len(key) > 100:
        key = kind + hashlib.sha1(key.encode()).hexdigest()
    atom = Atom()
    atom.kind, atom.name, atom.args, atom.key = kind, name, args, key
    atom.indexed = kind == "index" or any(map(is_indexed, args))
    atom.low, atom.high = (low, high) if atom.indexed else (value_range(low)[0], value_range(high)[1])
    return _of_atom(_atoms.first(key, atom))


def atom_again(kind: str, name: str, args: tuple[Dim, ...], low: Dim, high: Dim) -> Atom:
    """The atom that had these fields."""
    ((atom,),) = _atom(kind, name, args, low, high).terms
    return atom


@_cached
def _key(x: Dim) -> str:
    if isinstance(x, int):
        return str(x)
    return "+".join(f"{c}" + "".join(f"*{a.key}" for a in m) for m, c in x.terms.items())


@_cached
def _order(monomial: Monomial) -> tuple[int, list[str]]:
    return len(monomial), [atom.key for atom in monomial]


class Sym:
    """A polynomial with at least one atom in it. Arithmetic that cancels every atom returns an `int`.

    `from_terms` makes and interns them. A compile asks the same few questions again and again, and answers that are
    cached by identity are found without running any Python.
    """

    __slots__ = ("__weakref__", "terms")
    __hash__ = object.__hash__
    terms: dict[Monomial, int]  # in an order that is the same in every process, the leading one first

    def __eq__(self, other: object) -> bool:
        same = users_equality.get()
        if same is None or sys._getframe(1).f_globals.get("__name__", "").partition(".")[0] == "wgrt":
            return self is other
        return isinstance(other, int | np.integer | Sym) and same(self, other if isinstance(other, Sym) else int(other))

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is not known yet: use guards.decide")

    def __add__(self, other: Dim) -> Dim:
        return _add(self, other) if isinstance(other, (Sym, int)) else NotImplemented

    def __mul__(self, other: Dim) -> Dim:
        return _multiply(self, other) if isinstance(other, (Sym, int)) else NotImplemented

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Dim:
        return self * -1

    def __sub__(self, other: Dim) -> Dim:
        return self + -other

    def __rsub__(self, other: Dim) -> Dim:
        return -self + other

    def __floordiv__(self, other: Dim) -> Dim:
        return _divmod(self, other)[0]

    def __rfloordiv__(self, other: Dim) -> Dim:
        return _divmod(other, self)[0]

    def __mod__(self, other: Dim) -> Dim:
        return _divmod(self, other)[1]

    def __rmod__(self, other: Dim) -> Dim:
        return _divmod(other, self)[1]

    def __repr__(self) -> str:
        parts = ("*".join(([str(c)] if c != 1 or not m else []) + [repr(a) for a in m]) for m, c in self.terms.items())
        return " + ".join(parts).replace("+ -", "- ")


def terms_of(x: Dim) -> Mapping[Monomial, int]:
    return {(): x} if isinstance(x, int) else x.terms


def from_terms(terms: Mapping[Monomial, int]) -> Dim:
    kept = {m: terms[m] for m in sorted(terms, key=_order, reverse=True) if terms[m]}
    if len(kept) == (() in kept):
        return kept.get((), 0)
    made = Sym()
    made.terms = kept
    return _polynomials.first(tuple(kept.items()), made)


@_cached
def _of_atom(atom: Atom) -> Sym:
    return cast(Sym, from_terms({(atom,): 1}))


@_cached
def _add(a: Sym, b: Dim) -> Dim:
    terms = dict(a.terms)
    for monomial, coefficient in terms_of(b).items():
        terms[monomial] = terms.get(monomial, 0) + coefficient
    return from_terms(terms)


@_cached
def _multiply(a: Sym, b: Dim) -> Dim:
    if isinstance(b, int):
        return from_terms({m: c * b for m, c in a.terms.items()})
    if len(a.terms) * len(b.terms) > MAX_TERMS:
        raise errors.NotImplemented(f"A product of sizes has more than {MAX_TERMS:,} terms.")
    terms: dict[Monomial, int] = {}
    for left, c in a.terms.items():
        for right, d in b.terms.items():
            if len(left) + len(right) > MAX_DEGREE:
                raise errors.NotImplemented(f"A product of sizes has more than {MAX_DEGREE} factors.")
            monomial = tuple(sorted(left + right, key=lambda atom: atom.key))
            terms[monomial] = terms.get(monomial, 0) + c * d
    return from_terms(terms)


def size(name: str) -> Sym:
    """A number from 1 to MAX_SIZE that each run supplies."""
    return _atom("size", name, (), 1, MAX_SIZE)


@_cached
def index(name: str, extent: Dim) -> Dim:
    """A variable that runs from 0 to `extent - 1`."""
    return 0 if extent in (0, 1) else _atom("index", name, (extent,), 0, extent - 1)


@_cached
def as_atom(x: Dim) -> Atom | None:
    """The atom that `x` is, if it is nothing more than one."""
    if isinstance(x, Sym) and len(x.terms) == 1:
        ((monomial, coefficient),) = x.terms.items()
        if coefficient == 1 and len(monomial) == 1:
            return monomial[0]
    return None


@_cached
def is_indexed(x: Dim) -> bool:
    return isinstance(x, Sym) and any(atom.indexed for monomial in x.terms for atom in monomial)


@_cached
def variables(x: Dim) -> frozenset[Atom]:
    """The sizes and indices that `x` depends on."""
    found: set[Atom] = set()
    for monomial in terms_of(x):
        for atom in monomial:
            found.update(*([(atom,)] if atom.name else map(variables, atom.args)))
    return frozenset(found)


def product(factors: Iterable[Dim]) -> Dim:
    return math.prod(factors)


def ceildiv(x: Dim, d: Dim) -> Dim:
    return (x + d - 1) // d


def round_up(x: Dim, d: int) -> Dim:
    return ceildiv(x, d) * d


# Ranges


@_cached
def by_index(x: Dim) -> Mapping[Monomial, Dim]:
    """`x` as a sum of products of indexed atoms, each with a coefficient that depends on sizes alone."""
    groups: dict[Monomial, dict[Monomial, int]] = {}
    for monomial, coefficient in terms_of(x).items():
        indexed = tuple(atom for atom in monomial if atom.indexed)
        groups.setdefault(indexed, {})[tuple(atom for atom in monomial if not atom.indexed)] = coefficient
    return {indexed: from_terms(terms) for indexed, terms in groups.items()}


def _interval_product(ranges: Iterable[tuple[int, int]]) -> tuple[int, int]:
    low = high = 1
    for other in ranges:
        corners = [a * b for a in (low, high) for b in other]
        low, high = min(corners), max(corners)
    return low, high


@_cached
def _atom_range(atom: Atom) -> tuple[int, int]:
    return value_range(atom.low)[0], value_range(atom.high)[1]


@_cached
def _extremes(x: Dim) -> tuple[Dim, Dim]:
    """The least and the greatest value of `x` over its indices, in terms of sizes."""
    low: Dim = 0
    high: Dim = 0
    for atoms, factor in by_index(x).items():
        least, most = value_range(factor)
        ends: tuple[Dim, Dim]
        if not atoms:
            ends = factor, factor
        elif (least >= 0 or most <= 0) and (len(atoms) == 1 or all(_atom_range(a)[0] >= 0 for a in atoms)):
            ends = factor * product(a.low for a in atoms), factor * product(a.high for a in atoms)
            ends = ends if least >= 0 else (ends[1], ends[0])
        else:
            ends = _interval_product([(least, most), *map(_atom_range, atoms)])
        low, high = low + ends[0], high + ends[1]
    return low, high


@_cached
def value_range(x: Dim) -> tuple[int, int]:
    """Numbers that `x` is certain to lie between, both included."""
    if isinstance(x, int):
        return x, x
    if is_indexed(x):
        low, high = _extremes(x)
        return value_range(low)[0], value_range(high)[1]
    # Counting each atom from its least value lets `a*b - b` be seen as never negative.
    shifted: Dim = 0
    least = most = 0
    linear = max(map(len, x.terms)) == 1
    for monomial, coefficient in x.terms.items():
        if not linear and len(monomial) <= _MOST_SHIFTED:
            shifted += coefficient * product(_of_atom(atom) + atom.low for atom in monomial)
        else:
            low, high = _interval_product([(coefficient, coefficient), *map(_atom_range, monomial)])
            least, most = least + low, most + high
    for monomial, coefficient in terms_of(shifted).items():
        span = coefficient * math.prod(top - bottom for bottom, top in map(_atom_range, monomial))
        least += min(span, 0) if monomial else span
        most += max(span, 0) if monomial else span
    return least, most


def proves(condition: Dim) -> bool:
    """Whether `condition >= 0` whatever the sizes and indices are."""
    return value_range(condition)[0] >= 0


def in_range(x: Dim, extent: Dim) -> bool:
    """Whether `0 <= x < extent` is certain."""
    return proves(x) and proves(extent - 1 - x)


# Minimum and maximum, which are also "and" and "or" of conditions


@_cached
def minimum(a: Dim, b: Dim) -> Dim:
    if proves(b - a):
        return a
    if proves(a - b):
        return b
    (low_a, high_a), (low_b, high_b) = value_range(a), value_range(b)
    high = next((x for x in (a, b) if not is_indexed(x)), min(high_a, high_b)) if is_indexed(a + 2 * b) else None
    args = tuple(sorted((a, b), key=_key))
    return _atom("min", "", args, min(low_a, low_b), min(high_a, high_b) if high is None else high)


@_cached
def maximum(a: Dim, b: Dim) -> Dim:
    if proves(a - b):
        return a
    if proves(b - a):
        return b
    # Each layer that shortens an axis takes another maximum with 1, and those must not nest without end.
    shift = terms_of(a).get((), 0)
    if isinstance(b, int) and (inner := as_atom(a - shift)) and inner.kind == "max" and not inner.indexed:
        for floor, rest in (inner.args, inner.args[::-1]):
            if isinstance(floor, int):
                return maximum(rest + shift, max(floor + shift, b))
    (low_a, high_a), (low_b, high_b) = value_range(a), value_range(b)
    return _atom("max", "", tuple(sorted((a, b), key=_key)), max(low_a, low_b), max(high_a, high_b))


def clamp(x: Dim, low: Dim, high: Dim) -> Dim:
    return minimum(maximum(x, low), high)


def all_of(*conditions: Dim) -> Dim:
    if any(proves(negate(c)) for c in conditions):
        return -1
    open_ = [c for c in conditions if not proves(c)]
    return reduce(minimum, open_) if open_ else 0


def negate(condition: Dim) -> Dim:
    return -1 - condition


def equals(a: Dim, b: Dim) -> Dim:
    return all_of(a - b, b - a)


# Division. The divisor must be positive; the quotient rounds down, as in Python.


def _divide_monomial(monomial: Monomial, divisor: Monomial) -> Monomial | None:
    rest = list(monomial)
    for atom in divisor:
        if atom not in rest:
            return None
        rest.remove(atom)
    return tuple(rest)


def _take_multiples(x: Dim, d: Dim) -> tuple[Dim, Dim]:
    """Some `q` and `r` with `x = q*d + r`, where `q` holds the terms of `x` that are plain multiples of `d`."""
    lead, scale = next(iter(terms_of(d).items()))
    taken: dict[Monomial, int] = {}
    for monomial, coefficient in terms_of(x).items():
        rest = _divide_monomial(monomial, lead)
        if rest is not None and (coefficient % scale == 0 or not monomial):
            taken[rest] = coefficient // scale
    quotient = from_terms(taken)
    remainder = x - quotient * d
    helps = len(terms_of(d)) == 1 or len(terms_of(remainder)) < len(terms_of(x))
    return (quotient, remainder) if helps else (0, x)


def _common_factors(x: Dim, d: Dim) -> Iterator[Dim]:
    """The proper factors that `d` shares with a term of `x`."""
    if len(terms_of(d)) == 1:
        ((atoms, scale),) = terms_of(d).items()
        for monomial, coefficient in x.terms.items() if isinstance(x, Sym) else ():
            shared = tuple(dict.fromkeys(atom for atom in atoms if atom in monomial))
            factor = from_terms({shared: math.gcd(scale, coefficient)})
            if factor not in (1, d):
                yield factor


@_cached
def _divmod(x: Dim, d: Dim) -> tuple[Dim, Dim]:
    if isinstance(x, int) and isinstance(d, int):
        return divmod(x, d)
    whole, rest = _take_multiples(x, d)
    if in_range(rest, d):
        return whole, rest
    if in_range(rest + d, d):
        return whole - 1, rest + d
    for factor in _common_factors(rest, d):
        coarse, fine = _take_multiples(rest, factor)
        if in_range(fine, factor):
            quotient, remainder = _divmod(coarse, _take_multiples(d, factor)[0])
            return whole + quotient, remainder * factor + fine
    inner = as_atom(rest)
    if inner is not None and inner.kind == "mod":
        times, left = _take_multiples(inner.args[1], d)
        if left == 0:
            return whole + inner.args[0] // d % times, inner.args[0] % d
    return whole + _quotient(rest, d), _atom("mod", "", (rest, d), 0, maximum(d - 1, 0))


def _quotient(x: Dim, d: Dim) -> Dim:
    constant = terms_of(x).get((), 0)
    inner = as_atom(x - constant)
    if inner is not None and inner.kind == "div":
        return (inner.args[0] + constant * inner.args[1]) // (inner.args[1] * d)
    if is_indexed(x) and not is_indexed(d):
        low, high = _extremes(x)
        return _atom("div", "", (x, d), low // d, high // d)
    corners = [a // max(b, 1) for a in value_range(x) for b in value_range(d)]
    return _atom("div", "", (x, d), min(corners), max(corners))


@_cached
def recombine(x: Dim) -> Dim:
    """Undo splits: `a // d * d + a % d` becomes `a`."""
    for monomial in terms_of(x):
        for atom in monomial:
            if atom.kind == "mod":
                a, d = atom.args
                quotient = a // d
                joined = _replace_top(x, atom, a - quotient * d)
                pieces = {piece for m in terms_of(quotient) for piece in m if piece.kind in ("div", "mod")}
                if pieces and not any(piece in pieces for m in terms_of(joined) for piece in m):
                    return recombine(joined)
    return x


def _replace_top(x: Dim, atom: Atom, value: Dim) -> Dim:
    terms = terms_of(x).items()
    return sum(c * product(value if a is atom else _of_atom(a) for a in m) for m, c in terms)


# Substitution and evaluation

_REBUILD = {"div": lambda a, b: a // b, "mod": lambda a, b: a % b, "min": minimum, "max": maximum}


def substitute(x: Dim, values: dict[Atom, Dim]) -> Dim:
    """Replace indices, all at once, and simplify. `values` also remembers what was derived from them."""
    if isinstance(x, int):
        return x
    total: Dim = 0
    for monomial, coefficient in x.terms.items():
        term: Dim = coefficient
        for atom in monomial:
            if atom not in values:
                derived = atom.indexed and not atom.name
                args = (substitute(arg, values) for arg in atom.args)
                values[atom] = _REBUILD[atom.kind](*args) if derived else _of_atom(atom)  # type: ignore[operator]
            term = term * values[atom]
        total = total + term
    return recombine(total)


def evaluate(x: Dim, values: dict[Any, Any]) -> Any:
    """The value of `x`, given numbers or arrays by variable name. `values` also remembers what was derived."""
    if isinstance(x, int):
        return x
    total: Any = 0
    for monomial, coefficient in x.terms.items():
        term = coefficient
        for atom in monomial:
            if not atom.name and atom not in values:
                values[atom] = _apply(atom.kind, *(evaluate(arg, values) for arg in atom.args))
            term = term * values[atom.name or atom]
        total = total + term
    return total


def _apply(kind: str, a: Any, b: Any) -> Any:
    if kind in ("div", "mod"):
        return a // b if kind == "div" else a % b
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b) if kind == "min" else max(a, b)
    return np.minimum(a, b) if kind == "min" else np.maximum(a, b)


def estimate(x: Dim, typical: int = 64) -> int:
    """The value of `x` if every size were `typical`: for choices that affect speed or memory, never results."""
    return evaluate(x, {atom.name: typical for atom in variables(x)})
