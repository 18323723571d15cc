"""Record the kernels that a function calls on symbols, and lay them out as a stage of a plan. It needs no device."""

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
from wgrt.ir import dtypes, fold, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.ir.guards import Assumptions
from wgrt.ir.program import Program
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels import select
from wgrt.kernels.elements import scratch
from wgrt.kernels.fill import fill
from wgrt.passes.fuse import fuse
from wgrt.passes.pipeline import optimise
from wgrt.plan.data import Dispatch, Need, Stage, Tensor
from wgrt.plan.memory import Life, share_buffers
from wgrt.plan.schedule import dispatch_of, stored_roots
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


@dataclass(frozen=True, eq=False)
class Compiled:
    stage: Stage
    slots: int
    named: dict[str, int]  # the slot of each tensor that the caller can bind
    written: frozenset[str]
    results: tuple[Tensor, ...]
    form: type | None  # of the function's result: a tuple, or one tensor, or nothing
    fixed: dict[int, np.ndarray]  # what the slots of constants hold
    steered: dict[int, int]  # the slot of each dispatch's Steering, if it has one
    lines: tuple[Line, ...]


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
                own.setdefault(
                    node, (Steering if isinstance(node, Steering) else graph.Input)(node.shape, node.dtype, (), "")
                )
            self.launches.append(launch.rebound(own))

    def finish(self, named: Mapping[str, Symbol], returned: Any, assumptions: Assumptions) -> Compiled:
        results: list[Any] = (
            [] if returned is None else list(returned) if isinstance(returned, tuple | list) else [returned]
        )
        if not all(isinstance(result, Symbol) and result.trace is self for result in results):
            raise InvalidArgument("A routine must return nothing, one of its tensors, or a tuple of them.")
        waves = _waves(self.launches)
        lives: dict[Node, Life] = {}
        written: dict[Node, list[Dim]] = {result.node: [0] for result in results}
        for now, wave in enumerate(waves):
            for when, binding in ((launch.when, binding) for launch in wave for binding in launch.bindings):
                lives[binding.tensor] = lives.get(binding.tensor, (now, now))[0], now
                if binding.writable:
                    written.setdefault(binding.tensor, []).append(when)
        given = {symbol.node for symbol in named.values()}
        weights = [node for node in lives if node not in written and node not in given]
        alone = dict.fromkeys([*(symbol.node for symbol in (*named.values(), *results)), *weights])
        shared = share_buffers({node: life for node, life in lives.items() if node not in alone})
        tenants = [*([node] for node in alone), *shared]
        slots = {node: slot for slot, nodes in enumerate(tenants) for node in nodes}
        needs = (Need(slots[n], n.nbytes, when) for n, whens in written.items() if n not in given for when in whens)
        ordered = [launch for wave in waves for launch in wave]
        dispatches = tuple(_dispatch(launch, slots) for launch in ordered)
        reads = ((k, b.tensor) for k, launch in enumerate(ordered) for b in launch.bindings if not b.writable)
        changed = {binding.tensor for launch in self.launches for binding in launch.bindings if binding.writable}
        sizes = tuple(x if k > self.uniform_words else 0 for k, x in enumerate(self.target.sizes))
        return Compiled(
            Stage(tuple(assumptions.guards), sizes, tuple(dict.fromkeys(needs)), dispatches, None),
            len(tenants),
            {name: slots[symbol.node] for name, symbol in named.items()},
            frozenset(name for name, symbol in named.items() if symbol.node in changed),
            tuple(Tensor(result.dtype, result.dims, slots[result.node]) for result in results),
            None if returned is None else Symbol if isinstance(returned, Symbol) else tuple,
            {slots[node]: evaluate(node) for node in weights},
            {k: slots[node] for k, node in reads if isinstance(node, Steering)},
            tuple(self.lines),
        )


_current: ContextVar[Trace | None] = ContextVar("trace", default=None)
current_trace = _current.get


@contextmanager
def tracing(trace: Trace) -> Iterator[None]:
    """Inside the block, kernels and primitives are recorded and not run."""
    with setting(_current, trace):
        yield


def cleared(tensor: Node, target: Target) -> list[Launch]:
    """What sets a tensor of any type to zero."""
    words = scratch("words", (sym.ceildiv(tensor.nbytes, 4),), dtypes.U32)
    return [fill(words, 0, target).rebound({words: tensor})] if tensor.size != 0 else []


def _waves(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Each launch as early as it can be. Those of one wave do not depend on each other, so a GPU may overlap them."""
    after_write: dict[Node, int] = {}
    after_use: dict[Node, int] = {}
    waves: list[list[Launch]] = []
    for launch in launches:
        wave = max(((after_use if b.writable else after_write).get(b.tensor, 0) for b in launch.bindings), default=0)
        waves += [[]] if wave == len(waves) else []
        waves[wave].append(launch)
        for binding in launch.bindings:
            after_use[binding.tensor] = max(wave + 1, after_use.get(binding.tensor, 0))
            after_write.update({binding.tensor: wave + 1} if binding.writable else {})
    return waves


def _dispatch(launch: Launch, slots: Mapping[Node, int]) -> Dispatch:
    dispatch = dispatch_of(launch, slots, (launch.name,))
    formats = (FORMATS.get(binding.tensor.dtype, "") for binding in launch.bindings)
    return replace(dispatch, bindings=tuple(replace(b, texture=x) for b, x in zip(dispatch.bindings, formats)))
