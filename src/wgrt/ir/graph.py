"""The graph: a few kinds of immutable node, each a tensor defined by its arguments.

Nodes are interned, so equal computations are one node. Index expressions are written in the variables of
`axes(node.shape)`. Make nodes with `build` and `views`, which simplify; `evaluate` gives each kind its meaning.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any, ClassVar, TypeVar

import numpy as np

from wgrt import errors
from wgrt.ir import dtypes, limits
from wgrt.ir import symbolic as sym
from wgrt.ir.interning import Interned
from wgrt.ir.symbolic import Dim, Shape
from wgrt.scopes import setting

_origin: ContextVar[str] = ContextVar("origin", default="")
_made: ContextVar[Iterator[int] | None] = ContextVar("made", default=None)


def originating(label: str) -> setting:
    """Label the nodes made inside the block with the ONNX node that they come from."""
    return setting(_origin, label)


def origin_of(nodes: Iterable[Node]) -> str:
    """For a node that takes the place of several: their labels, one a line."""
    return "\n".join(dict.fromkeys(label for node in nodes for label in node.origin.splitlines()))


def rationed() -> setting:
    """Limit the nodes that are made inside the block, apart from those of such blocks within it."""
    return setting(_made, count())


def current_origin() -> str:
    return _origin.get()


@dataclass(eq=False, repr=False)
class Node:
    shape: Shape
    dtype: np.dtype
    args: tuple[Node, ...]

    def __post_init__(self) -> None:
        if (made := _made.get()) and next(made) >= limits.MAX_STEPS:
            raise errors.NotImplemented(f"it would take more than {limits.MAX_STEPS:,} steps")
        self.origin = _origin.get()
        self.size = sym.product(self.shape)
        self.depth: int = 1 + max((arg.depth for arg in self.args), default=0)
        # Whether the value is the same in every run, and if so how many bytes of the model it is computed from.
        self.constant: bool = all(arg.constant for arg in self.args) and isinstance(self.size, int) and self._fixed()
        self.source_bytes = self.largest = self.largest_source = 0
        if self.constant and isinstance(self.size, int):
            self.source_bytes = min(sum(arg.source_bytes for arg in self.args), 1 << 62)
            # In elements, of the tensors on the way to it and of those in the model.
            self.largest = max([self.size, *(arg.largest for arg in self.args)])
            self.largest_source = max((arg.largest_source for arg in self.args), default=0)

    @property
    def foldable(self) -> bool:
        """Whether it is constant, and may be computed at load."""
        return self.constant and self.largest <= max(limits.MAX_FOLDED, limits.MAX_GROWTH * self.largest_source)

    def _fixed(self) -> bool:
        return all(atom.indexed for x in self.expressions() for atom in sym.variables(x))

    def expressions(self) -> Iterable[Dim]:
        return ()

    @property
    def nbytes(self) -> Dim:
        return sym.ceildiv(self.size * dtypes.bits(self.dtype), 8)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({getattr(self, 'op', '')}{list(self.shape)}, {self.dtype})"


@dataclass(eq=False, repr=False)
class Input(Node):
    name: str

    def _fixed(self) -> bool:
        return False


@dataclass(eq=False, repr=False)
class Constant(Node):
    array: np.ndarray  # in `dtype`, or in its working type if it was computed

    def __post_init__(self) -> None:
        super().__post_init__()
        self.source_bytes = self.array.size * dtypes.bits(self.dtype) // 8
        self.largest_source = self.array.size


@dataclass(eq=False, repr=False)
class Sizes(Node):
    """A small integer tensor whose elements, in row-major order, are expressions in the sizes of the run."""

    values: tuple[Dim, ...]

    def expressions(self) -> Iterable[Dim]:
        return self.values


@dataclass(eq=False, repr=False)
class Index(Node):
    """An integer tensor whose elements are an expression in their own position."""

    value: Dim

    def expressions(self) -> Iterable[Dim]:
        return (self.value,)


@dataclass(eq=False, repr=False)
class Map(Node):
    """An operation of `evaluate.OPERATIONS` on each element. The arguments have the shape of the result."""

    op: str


@dataclass(eq=False, repr=False)
class View(Node):
    """`args[0]` read at `index`. Where some `(x, n)` of `bounds` fails `0 <= x < n`, the scalar `args[1]` instead."""

    index: tuple[Dim, ...]
    bounds: tuple[tuple[Dim, Dim], ...]
    inverse: tuple[Dim, ...] | None  # where each element of the source goes, if each goes to exactly one place

    def expressions(self) -> Iterable[Dim]:
        return (*self.index, *(x for bound in self.bounds for x in bound))


@dataclass(eq=False, repr=False)
class Concat(Node):
    axis: int


@dataclass(eq=False, repr=False)
class Gather(Node):
    """`args[0]` read at the coordinates `args[1:]`, which have the shape of the result and are in range."""


@dataclass(eq=False, repr=False)
class Update(Node):
    """The input `args[0]`, with `args[1]` written into its buffer from `start` on along `axis`.

    The part must fit and must not be computed from the input. Nothing may read the old values of that part.
    """

    axis: int
    start: Dim

    def _fixed(self) -> bool:
        return False


@dataclass(eq=False, repr=False)
class Call(Node):
    """A node that needs a template of its own: an element depends on many elements of the arguments."""


@dataclass(eq=False, repr=False)
class Reduce(Call):
    """`add`, `mul`, `max` or `min` along `axes`, which stay as dimensions of 1. Floats come out as float32."""

    op: str
    axes: tuple[int, ...]


@dataclass(eq=False, repr=False)
class MatMul(Call):
    """`[*batch, *rows, k]` times `[*batch, k, n]`."""


@dataclass(eq=False, repr=False)
class PackedMatMul(MatMul):
    """Of int8: `[*batch, *rows, k]` times `[*batch, k / 4, 4 * n]`, with each column's four values side by side."""


@dataclass(eq=False, repr=False)
class Attention(Call):
    """`softmax(scores) @ values`, where the scores are elementwise in one MatMul that nothing else reads.

    The arguments are `(scores, product, values)`. The kernel computes the product and the scores a tile at a time.
    A fourth argument may give, for each row of the scores, the last key that has any weight, or -1 if it cannot tell.
    """

    nan_to_zero: bool  # a row whose scores are all -inf has weights of 0 rather than NaN


@dataclass(eq=False, repr=False)
class Standalone(Call):
    """A Call that is always the root of its kernel: its arguments fuse into its loads, but nothing follows it.

    A subclass brings its own meaning, and registers its template with `kernels.registry.template`.
    """

    reads_once: ClassVar[bool] = False  # whether its template loads each element of its arguments only once

    def meaning(self, *args: np.ndarray) -> np.ndarray:
        raise NotImplementedError


N = TypeVar("N", bound=Node)
_interned = Interned()


def is_check(node: Node) -> bool:
    """Whether it checks an index from the data, which takes a binding for the status word."""
    return isinstance(node, Map) and node.op == "check"


def field_names(node: Node) -> tuple[str, ...]:
    return node.__match_args__


def intern(node: N) -> N:
    """The one node that computes what `node` does."""
    if isinstance(node, Constant):
        return _interned.first((node.shape, node.dtype, node.array.dtype, node.array.tobytes()), node)
    return _interned.first((type(node), *(getattr(node, name) for name in field_names(node))), node)


def with_args(node: N, args: Sequence[Node]) -> N:
    return node if tuple(args) == node.args else intern(replace(node, args=tuple(args)))


@lru_cache(maxsize=4096)
def axes(shape: Shape) -> tuple[Dim, ...]:
    """The index variables of a tensor of this shape."""
    return tuple(sym.index(f"i{k}", dim) for k, dim in enumerate(shape))


def at(shape: Shape, position: Sequence[Dim], expressions: Iterable[Dim]) -> tuple[Dim, ...]:
    """Expressions in `axes(shape)`, taken at `position`."""
    return _at(shape, tuple(position), tuple(expressions))


@lru_cache(maxsize=4096)
def _at(shape: Shape, position: tuple[Dim, ...], expressions: tuple[Dim, ...]) -> tuple[Dim, ...]:
    values = {atom: x for atom, x in zip(map(sym.as_atom, axes(shape)), position, strict=True) if atom is not None}
    return tuple(sym.substitute(x, values) for x in expressions)


def flatten(position: Sequence[Dim], shape: Shape) -> Dim:
    """The row-major offset of a position."""
    offset: Dim = 0
    for x, dim in zip(position, shape, strict=True):
        offset = sym.recombine(offset * dim + x)
    return offset


@lru_cache(maxsize=4096)
def unflatten(offset: Dim, shape: Shape) -> tuple[Dim, ...]:
    """The position at a row-major offset that lies inside the shape."""
    position: list[Dim] = []
    outermost = next((k for k, dim in enumerate(shape) if dim != 1), 0)
    for dim in reversed(shape[outermost + 1 :]):
        position.append(offset % dim)
        offset = offset // dim
    return (*[0] * outermost, offset if shape[outermost] != 1 else 0, *reversed(position)) if shape else ()


def walk(roots: Iterable[Node], stop: Callable[[Node], bool] | None = None) -> list[Node]:
    """The nodes that the roots depend on, arguments first. It does not look behind the nodes that `stop` accepts."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack: list[tuple[Any, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                if node.args and (stop is None or not stop(node)):
                    stack.append((node, iter(node.args)))
                    break
                order.append(node)
        else:
            order.append(stack.pop()[0])
    return order[:-1]


def between(first: Node, last: Node) -> set[Node]:
    """`first`, and the nodes on its ways to `last`, which is one of them."""
    found = {first}
    for node in walk([last], stop=lambda node: node.depth <= first.depth):
        if found.intersection(node.args):
            found.add(node)
    return found


def users_of(roots: Sequence[Node]) -> dict[Node, list[Node | None]]:
    """For each node, in the order of `walk`, the nodes that read it; None stands for being a root."""
    users: dict[Node, list[Node | None]] = {node: [] for node in walk(roots)}
    for node in users:
        for arg in dict.fromkeys(node.args):
            users[arg].append(node)
    for root in roots:
        users[root].append(None)
    return users


def replace_node(root: Node, old: Node, new: Node, kept: Collection[Node] = ()) -> Node:
    """`root` computed from `new` in the place of `old`, except within the `kept` nodes. Nothing is simplified."""
    replaced = {old: new}
    for node in walk([root], stop=lambda node: node.depth <= old.depth or node in kept):
        if node not in kept and any(arg in replaced for arg in node.args):
            with originating(node.origin):
                replaced[node] = with_args(node, [replaced.get(arg, arg) for arg in node.args])
    return replaced.get(root, root)


def rewrite(roots: Sequence[Node], rule: Callable[[Node, list[Node]], Node]) -> list[Node]:
    """Rebuild a graph from its inputs on. `rule` gets each old node with its new arguments."""
    new: dict[Node, Node] = {}
    for node in walk(roots):
        with originating(node.origin):
            new[node] = rule(node, [new[arg] for arg in node.args])
    return [new[root] for root in roots]
