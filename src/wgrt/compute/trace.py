"""Record the kernels that a function calls on symbols. It needs no device."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import numpy as np

from wgrt.compute.sizes import as_dim, as_size, dimension
from wgrt.compute.snippets import Line
from wgrt.device.textures import FORMATS
from wgrt.errors import InvalidArgument
from wgrt.ir import fold, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.program import Program
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels import select
from wgrt.kernels.fill import cleared
from wgrt.passes.fuse import fuse
from wgrt.passes.pipeline import optimise
from wgrt.plan.schedule import stored_roots
from wgrt.scopes import setting
from wgrt.wgsl.shader import Launch, Target


class _Unknown:
    """Python would take it for true, and for unequal to any number, and so trace one branch for every value."""

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        raise InvalidArgument(
            "A routine is traced before its tensors and uniforms have values. Compute with them in a kernel."
        )

    __bool__ = __float__ = __array__ = __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __rtruediv__ = __neg__ = _refuse


@dataclass(frozen=True, eq=False)
class Symbol(_Unknown):
    """What stands for a tensor while a routine is traced."""

    trace: Trace
    node: Node  # whose buffer it is
    dims: Shape

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(map(as_size, self.dims))

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def size(self) -> Any:
        return as_size(self.node.size)

    @property
    def dtype(self) -> np.dtype:
        return self.node.dtype

    def reshape(self, *sizes: Any) -> Symbol:
        """The same memory in another shape. One dimension may be -1."""
        sizes = tuple(sizes[0]) if len(sizes) == 1 and isinstance(sizes[0], tuple | list) else sizes
        shape = tuple(-1 if as_dim(size) == -1 else dimension(size, "shape") for size in sizes)
        rest = sym.maximum(sym.product([dim for dim in shape if dim != -1]), 1)
        whole = tuple(self.node.size // rest if dim == -1 else dim for dim in shape)
        if self.dtype in FORMATS or shape.count(-1) > 1 or not guards.same(sym.product(whole), self.node.size):
            raise guards.ShapeError(f"{guards.show(*self.dims)} cannot take the shape {guards.show(*shape)}.")
        return replace(self, dims=whole)


@dataclass(frozen=True, eq=False)
class Uniform(_Unknown):
    """What stands for a number, a vector or a struct that each run supplies."""

    dtype: np.dtype
    words: tuple[Dim, ...]


class Steering(graph.Input):
    """The workgroups in x, y and z of the launch that reads this, and then how many of its threads have work."""


@dataclass
class Trace:
    target: Target
    launches: list[Launch] = field(default_factory=list)
    lines: dict[Line, None] = field(default_factory=dict)
    lowered: dict[Hashable, Any] = field(default_factory=dict)  # so that a repeated primitive is compiled once
    uniform_words: int = 0

    def uniform(self, dtype: np.dtype, count: int) -> Uniform:
        """Uniforms are made before any shader is written, so their words come first, and in order."""
        words = tuple(sym.size(f"uniform {self.uniform_words + k}") for k in range(count))
        self.target.sizes.update((word, place) for place, word in enumerate(words, len(self.target.sizes)))
        self.uniform_words += count
        return Uniform(dtype, words)

    def zeros(self, shape: Shape, dtype: np.dtype) -> Symbol:
        symbol = self.symbol(shape, dtype)
        self.launches += cleared(symbol.node, self.target)
        return symbol

    def symbol(self, shape: Shape, dtype: np.dtype, name: str = "") -> Symbol:
        return Symbol(self, graph.Input(shape, dtype, (), name), shape)

    def argument(self, value: Any, name: str) -> Symbol:
        """An array is a constant."""
        if isinstance(value, np.ndarray | np.generic):
            return Symbol(self, fold.constant(value.copy()), value.shape)
        if not isinstance(value, Symbol) or value.trace is not self:
            raise InvalidArgument(f"Argument {name!r} must be a tensor of the routine that calls, or an array.")
        return value

    def compile(self, roots: Sequence[Node]) -> tuple[list[Node], list[Launch]]:
        """The tensors that will hold the roots of a graph, and the launches that compute them."""
        program, caps = optimise(Program({}, (), list(roots)), max_head=0), self.target.caps
        kernels = fuse(stored_roots(program), caps.storage_buffers, caps.pages)
        launches = [launch for kernel in kernels for launch in select.launches([kernel], self.target)]
        return list(map(views.without_reshape, program.roots())), launches

    def add(self, launches: Iterable[Launch], tensors: Mapping[Node, Node]) -> None:
        """Record launches on these tensors. Any other that they write is made anew."""
        own = dict(tensors)
        for launch in launches:
            for node in (binding.tensor for binding in launch.bindings if binding.writable):
                kind = Steering if isinstance(node, Steering) else graph.Input
                own.setdefault(node, kind(node.shape, node.dtype, (), ""))
            self.launches.append(launch.rebound(own))


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _current.get


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    """Inside the block, kernels and primitives are recorded and not run."""
    with setting(_current, trace):
        yield
