"""What the tiled templates share: hooks that load and store fused expressions, and staging through workgroup memory.

A template sees each tensor as a stack of matrices, and calls `hook(batch, row, col)`, where `col` counts vectors. It
may call past the edges: a load there repeats the edge or gives zero, and a store does nothing.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import jinja2

from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.wgsl import types
from wgrt.wgsl.block import Block
from wgrt.wgsl.emitter import Emitter, Position, Term
from wgrt.wgsl.shader import Shader

_PARAMETERS = "batch: u32, row: u32, col: u32"


@cache
def _compile(template: str) -> jinja2.Template:
    return jinja2.Template(template, line_statement_prefix="#", undefined=jinja2.StrictUndefined)


def render(template: str, **holes: Any) -> str:
    """Fill a Jinja template whose statements are the lines that start with `#`."""
    return _compile(template).render(holes).strip()


@dataclass(frozen=True)
class Matrices:
    """A tensor as `[batch, rows, cols]`: its first `batch_rank` dimensions, the middle ones, and the last."""

    node: Node
    batch_rank: int

    @property
    def batches(self) -> Dim:
        return sym.product(self.node.shape[: self.batch_rank])

    @property
    def rows(self) -> Dim:
        return sym.product(self.node.shape[self.batch_rank : -1])

    @property
    def cols(self) -> Dim:
        return self.node.shape[-1]

    def position(self, row: Dim, col: Dim) -> Position:
        shape, rank = self.node.shape, self.batch_rank
        batch = sym.index("batch", self.batches)
        return (*graph.unflatten(batch, shape[:rank]), *graph.unflatten(row, shape[rank:-1]), col)


@dataclass(frozen=True)
class Edges:
    """The tile in which a template walks a matrix, and the directions in which it sums, where padding must be zero."""

    rows: int
    cols: int
    summed: str = ""  # "row", "col" or neither


class Hooks:
    def __init__(self, shader: Shader, kernel: Kernel) -> None:
        self.shader, self.kernel = shader, kernel

    def _define(self, signature: str, body: str) -> None:
        self.shader.functions.append(f"fn {signature} {{\n{body}\n}}")

    def _clamped(self, matrices: Matrices, edges: Edges, lanes: int) -> tuple[Emitter, Position, list[str]]:
        """A function body with its position inside the matrix, and the tests for being past a summed edge."""
        body = Emitter(self.shader, self.kernel.inputs, lanes)
        place, past = [], []
        for name, extent, tile, unit in (
            ("row", matrices.rows, edges.rows, 1),
            ("col", matrices.cols, edges.cols, lanes),
        ):
            count = extent // unit
            if extent % tile == 0:
                place.append(sym.index(name, count))
            else:
                place.append(body.index(f"min({name}, {body.integer(count - 1)})", count))
                past += [f"{name} >= {body.integer(count)}"] if name == edges.summed else []
        return body, matrices.position(place[0], place[1] * lanes + body.lane), past

    def load(self, name: str, matrices: Matrices, edges: Edges, lanes: int = 4) -> None:
        """Define `name(batch, row, col)`, which gives a vector of four elements."""
        result = types.name(matrices.node.dtype, lanes)
        if matrices.cols % lanes != 0:
            self.load(f"{name}_one", matrices, edges, lanes=1)
            parts = ", ".join(f"{name}_one(batch, row, col * 4u + {lane}u)" for lane in range(4))
            self._define(f"{name}({_PARAMETERS}) -> {result}", f"return {result}({parts});")
            return
        body, position, past = self._clamped(matrices, edges, lanes)
        self._return(name, result, body, body.vector(matrices.node, position), past, self._is_plain(matrices.node))

    def load_stored(self, name: str, matrices: Matrices, edges: Edges, words: int) -> bool:
        """Define `name(batch, row, col)`, which gives words as they are in memory, if that takes no arithmetic."""
        lanes = 32 * words // dtypes.bits(matrices.node.dtype)
        if matrices.cols % lanes != 0:
            return False
        body, position, past = self._clamped(matrices, edges, lanes)
        if (raw := body.words(matrices.node, position)) is not None:
            self._return(name, types.name(dtypes.U32, words), body, raw, past, plain=True)
        return raw is not None

    def load_packed(self, name: str, matrices: Matrices, edges: Edges, words: int = 4) -> bool:
        """Define `name(batch, row, col) -> vec4u`, of packed float16 or int8. Says whether they are stored that way."""
        if self.load_stored(name, matrices, edges, words):
            return True
        result, dtype = types.name(dtypes.U32, words), matrices.node.dtype
        lanes = 32 * words // dtypes.bits(dtype)
        if lanes > 4:
            self.load_packed(f"{name}_half", matrices, edges, words // 2)
            text = f"return {result}({name}_half(batch, row, col * 2u), {name}_half(batch, row, col * 2u + 1u));"
        else:
            self.load(f"{name}_four", matrices, edges)
            text = f"return {'to_float16' if dtype == dtypes.F16 else 'pack4xI8'}({name}_four(batch, row, col));"
        self._define(f"{name}({_PARAMETERS}) -> {result}", text)
        return False

    def load_eight(self, name: str, matrices: Matrices, edges: Edges) -> None:
        """Define `name(batch, row, col) -> mat2x4f`, which gives eight floats."""
        self.load(f"{name}_four", matrices, edges)
        parts = f"{name}_four(batch, row, col * 2u), {name}_four(batch, row, col * 2u + 1u)"
        self._define(f"{name}({_PARAMETERS}) -> mat2x4f", f"return mat2x4f({parts});")

    def _return(self, name: str, result: str, body: Emitter, value: str, past: Collection[str], plain: bool) -> None:
        """Past the edge, a `plain` load is skipped, since to select after it would be to wait for it.

        One that is followed by arithmetic waits anyway, and a branch would keep its neighbours from starting.
        """
        outside = " || ".join(past)
        skips = outside and plain and not self.shader.caps.on_cpu
        body.add(f"return select({value}, {result}(), {outside});" if outside and not skips else f"return {value};")
        first = f"if ({outside}) {{ return {result}(); }}\n" if skips else ""
        self._define(f"{name}({_PARAMETERS}) -> {result}", first + body.text())

    def _is_plain(self, node: Node) -> bool:
        """Whether loading it takes no arithmetic."""
        while isinstance(node, graph.View) and node not in self.kernel.inputs:
            node = node.args[0]
        return node in self.kernel.inputs and dtypes.bits(node.dtype) == 32

    def elementwise(self, name: str, matrices: Matrices, edges: Edges, given: Node, lanes: int = 1) -> None:
        """Define `name(batch, row, col, value)`: the matrices at a position, from the value of `given` there."""
        body, position, _ = self._clamped(matrices, edges, lanes)
        takes, gives = types.name(given.dtype, lanes), types.name(matrices.node.dtype, lanes)
        if self.kernel.checks_indices():
            # Past an edge the value may be stale, and must not be reported as a bad index.
            rows, cols = body.integer(matrices.rows), body.integer(matrices.cols // lanes)
            body.add(f"if (row >= {rows} || col >= {cols}) {{ return {gives}(); }}")
        body.known[given] = Term("value", lanes > 1)
        body.add(f"return {body.vector(matrices.node, position)};")
        self._define(f"{name}({_PARAMETERS}, value: {takes}) -> {gives}", body.text())

    def store(self, batch_rank: int, edges: Edges) -> None:
        """Define `finish(batch, row, col, value)`, the epilogue, and `store(batch, row, col, finished)`.

        They are apart so that a template can start the loads of several epilogues before the first store, which the
        shader's compiler would not move them past.
        """
        matrices = Matrices(self.kernel.root, batch_rank)
        if matrices.cols % 4 == 0 and writes_vectors(self.kernel):
            self._store("", matrices, edges, lanes=4)
            return
        self._store("_one", matrices, edges, lanes=1)
        four, places = (
            f"array<{types.name(matrices.node.dtype)}, 4>",
            [f"batch, row, col * 4u + {k}u" for k in range(4)],
        )
        finished = ", ".join(f"finish_one({place}, value[{k}])" for k, place in enumerate(places))
        self._define(
            f"finish({_PARAMETERS}, value: {types.name(self.kernel.anchors[-1].dtype, 4)}) -> {four}",
            f"return {four}({finished});",
        )
        stores = (f"store_one({place}, value[{k}]);" for k, place in enumerate(places))
        self._define(f"store({_PARAMETERS}, value: {four})", "\n".join(stores))

    def _store(self, suffix: str, matrices: Matrices, edges: Edges, lanes: int) -> None:
        self.elementwise(f"finish{suffix}", matrices, edges, self.kernel.anchors[-1], lanes)
        body = Emitter(self.shader, (), lanes)
        sides = ("row", matrices.rows, edges.rows, 1), ("col", matrices.cols, edges.cols, lanes)
        for axis, extent, tile, unit in sides:
            if extent % tile != 0:
                body.add(f"if ({axis} >= {body.integer(extent // unit)}) {{ return; }}")
        position = matrices.position(sym.index("row", matrices.rows), sym.index("col", matrices.cols // lanes) * lanes)
        body.store(self.kernel.output, graph.flatten(position, matrices.node.shape), "value")
        self._define(f"store{suffix}({_PARAMETERS}, value: {types.name(matrices.node.dtype, lanes)})", body.text())


def store_all(items: Iterable[tuple[str, str, str]]) -> str:
    """Statements that take each (row, col, value) through `finish`, and then each through `store`."""
    places = [(f"batch, {row}, {col}", value) for row, col, value in items]
    finishes = [f"let done{k} = finish({place}, {value});" for k, (place, value) in enumerate(places)]
    stores = [f"store({place}, done{k});" for k, (place, _) in enumerate(places)]
    return "\n".join(["{", *finishes, *stores, "}"])


def writes_vectors(kernel: Kernel) -> bool:
    """Whether the values that a template holds can be vectors."""
    return not any(types.is_wide(node.dtype) for node in (kernel.root, *kernel.anchors))


@dataclass(frozen=True)
class Staged:
    """A tile of `rows` by `cols` vectors on its way from a load hook to workgroup memory.

    It waits in registers, so that the loads for the next step are in flight while this one computes.
    """

    shader: Shader
    hook: str
    rows: int
    cols: int
    threads: int
    address: Callable[[Dim, Dim], Dim]  # of a row and a column within the tile's place in workgroup memory
    word: str = "vec4f"  # the type of what the hook gives
    put: str = "{array}[{at}] = {name};"  # the statement that stashes one item

    @property
    def names(self) -> list[str]:
        """Of a thread's items."""
        return [f"next_{self.hook}{k}" for k in range(-(-self.rows * self.cols // self.threads))]

    def each(self, statement: str, base: str = "0u", **more: str) -> str:
        """For each of a thread's items. It may use the item's `name`, `number`, `row`, `col`, and its address `at`."""
        block = Block(self.shader)
        for number, name in enumerate(self.names):
            item = sym.index("t", self.threads) + number * self.threads
            row, col, left = item // self.cols, item % self.cols, self.rows * self.cols - number * self.threads
            places = {"row": row, "col": col, "at": self.address(row, col)}
            holes = {key: block.integer(x) for key, x in places.items() if f"{{{key}}}" in statement}
            text = statement.format(**holes | {"at": f"{base} + {holes.get('at')}"}, name=name, number=number, **more)
            block.add(text if left >= self.threads else f"if (t < {left}u) {{ {text} }}")
        return f"{{\n{block.text()}\n}}"

    def declare(self) -> str:
        return "\n".join(f"var {name}: {self.word};" for name in self.names)

    def fetch(self, row: str, col: str) -> str:
        return self.each(f"{{name}} = {self.hook}(batch, {row} + {{row}}, {col} + {{col}});")

    def stash(self, array: str, base: str = "0u") -> str:
        return self.each(self.put, base, array=array)
