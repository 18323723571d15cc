"""`Size`: a dimension, as the function of a routine sees it.

The compiler's own dimensions compare by structure, so `n == 1` would be false whatever is bound. A Size acts as the
number that is bound, and leaves a guard, so that the routine is traced again for sizes that would act otherwise.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from wgrt.errors import InvalidArgument
from wgrt.ir import guards
from wgrt.ir import symbolic as sym
from wgrt.ir.symbolic import Dim

_Binary = Callable[[Any, Any], Any]


def _method(op: _Binary, symbolic: _Binary | None = None) -> _Binary:
    """`symbolic` serves between whole numbers. Anything else takes the value of a size."""

    def method(*operands: Any) -> Any:
        if symbolic and all(isinstance(x, Size | int | np.integer) for x in operands):
            return as_size(symbolic(*(x.dim if isinstance(x, Size) else int(x) for x in operands)))
        return op(*(int(x) if isinstance(x, Size) else x for x in operands))

    return method


def _arithmetic(op: _Binary, symbolic: _Binary | None = None) -> tuple[_Binary, _Binary]:
    """The method and its reflection."""
    method = _method(op, symbolic)
    return method, lambda a, b: method(b, a)


def _quotient(a: Dim, b: Dim) -> Dim:
    return a // b if guards.decide(b - 1) else guards.pin(a) // guards.pin(b)


def _comparison(op: _Binary) -> _Binary:
    return _method(op, lambda a, b: op(guards.decide(a - b - 1) - guards.decide(b - a - 1), 0))


class Size:
    def __init__(self, dim: sym.Sym) -> None:
        self.dim = dim

    def __index__(self) -> int:
        return guards.pin(self.dim)

    def __bool__(self) -> bool:
        return not guards.same(self.dim, 0)

    def __hash__(self) -> int:
        return hash(int(self))

    def __neg__(self) -> Any:
        return 0 - self

    def __pos__(self) -> Any:
        return self

    def __abs__(self) -> Any:
        return self if self >= 0 else -self

    def __invert__(self) -> Any:
        return -1 - self

    def __round__(self, digits: int | None = None) -> Any:
        return self if digits is None else round(int(self), digits)

    def bit_length(self) -> int:
        return int(self).bit_length()

    def __format__(self, spec: str) -> str:
        return format(int(self), spec)

    def __str__(self) -> str:
        return format(self)

    def __repr__(self) -> str:
        return repr(self.dim)

    __add__, __radd__ = _arithmetic(operator.add, operator.add)
    __sub__, __rsub__ = _arithmetic(operator.sub, operator.sub)
    __mul__, __rmul__ = _arithmetic(operator.mul, operator.mul)
    __floordiv__, __rfloordiv__ = _arithmetic(operator.floordiv, _quotient)
    __mod__, __rmod__ = _arithmetic(operator.mod, lambda a, b: a - b * _quotient(a, b))
    __divmod__, __rdivmod__ = _arithmetic(divmod, lambda a, b: (as_size(a) // as_size(b), as_size(a) % as_size(b)))
    __lshift__, __rlshift__ = _arithmetic(operator.lshift, lambda a, b: a * (1 << guards.pin(b)))
    __rshift__, __rrshift__ = _arithmetic(operator.rshift, lambda a, b: a // (1 << guards.pin(b)))
    __and__, __rand__ = _arithmetic(operator.and_)
    __or__, __ror__ = _arithmetic(operator.or_)
    __xor__, __rxor__ = _arithmetic(operator.xor)
    __truediv__, __rtruediv__ = _arithmetic(operator.truediv)
    __pow__, __rpow__ = _arithmetic(operator.pow)
    __eq__, __ne__ = _comparison(operator.eq), _comparison(operator.ne)
    __lt__, __le__ = _comparison(operator.lt), _comparison(operator.le)
    __gt__, __ge__ = _comparison(operator.gt), _comparison(operator.ge)


def as_size(dim: Any) -> Any:
    return Size(dim) if isinstance(dim, sym.Sym) else dim


def as_dim(size: Any) -> Any:
    return size.dim if isinstance(size, Size) else size


def is_size(value: Any) -> bool:
    return isinstance(value, int | np.integer) and bool(0 <= value <= sym.MAX_SIZE)


def dimension(size: Any, name: str) -> Dim:
    """A size that the user gave. One that was computed from others is 0 or provably positive, as every dimension."""
    dim = as_dim(size)
    if isinstance(dim, sym.Sym) and guards.decide(dim) and guards.at_most(dim, sym.MAX_SIZE):
        return guards.extent(dim)
    if not is_size(dim):
        raise InvalidArgument(f"Argument {name!r} is {size!r}, but must be a whole number below 2**31.")
    return int(dim)


def dimensions(shape: Any, name: str) -> tuple[Dim, ...]:
    """A shape that was given as a tuple or as one dimension."""
    if not isinstance(shape, tuple | list):
        return (dimension(shape, name),)
    return tuple(dimension(size, f"{name}[{axis}]") for axis, size in enumerate(shape))
