"""The value of a graph node at a position, as WGSL. This is what fuses: whatever is not stored is written inline.

A position may contain `Emitter.lane`, which runs over the components of a vector. A load whose offset is a multiple
of the width plus the lane is one vector load; a value that does not depend on the lane stays scalar; anything else is
computed lane by lane.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from wgrt.ir import dtypes, fold, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim
from wgrt.wgsl import operations, types
from wgrt.wgsl.block import Block
from wgrt.wgsl.shader import Shader

Position = tuple[Dim, ...]
Case = tuple[str, Node, Position]  # a test, which the last of several lacks, and what to read if it holds


class Term(NamedTuple):
    text: str  # a name or a literal
    vector: bool = False
    constant: Any = None  # the value, if it is a literal


class Emitter(Block):
    def __init__(self, shader: Shader, stored: Collection[Node], lanes: int = 1) -> None:
        super().__init__(shader)
        self.stored, self.lanes = stored, lanes
        self.lane = sym.index("lane", lanes)
        self.known: dict[Node, Term] = {}  # anchors that the template has computed, at the position being written
        self._only_lane: int | None = None

    def vector(self, node: Node, position: Position) -> str:
        """The value with all its lanes."""
        return self._widen(self.value(node, position), node.dtype)

    def store(self, tensor: Node, offset: Dim, value: str) -> None:
        """Write a `vector` at the aligned offset of its lanes."""
        self.add(self.shader.buffer(tensor, True).write(self.integer(offset // self.lanes), value, self.lanes))

    def value(self, node: Node, position: Position) -> Term:
        if node in self.known:
            term = self.known[node]
            return Term(f"{term.text}[{self._only_lane}]") if term.vector and self._only_lane is not None else term
        key = node, position
        if key not in self.memo:
            self.memo[key] = self._compute(node, position)
        return self.memo[key]

    def words(self, node: Node, position: Position) -> str | None:
        """The lanes as the words that they are packed in, if they can be copied from memory without arithmetic."""
        bounds: list[tuple[Dim, Dim]] = []
        while isinstance(node, graph.View) and node not in self.stored:
            if node.bounds and fold.uniform_value(node.args[1]) != 0:
                return None
            bounds += self._bounds(node, position)
            position = graph.at(node.shape, position, node.index)
            node = node.args[0]
        if node not in self.stored:
            return self._joined_words(node, position) if isinstance(node, graph.Concat) and not bounds else None
        offset, tests = self._aligned(graph.flatten(position, node.shape)), self._tests(bounds)
        if offset is None or tests is None:
            return None
        result = self._no_words(node)
        load = f"{result} = {self.shader.buffer(node).read(self.integer(offset), self.lanes, raw=True)};"
        self.add(f"if ({' && '.join(tests)}) {{ {load} }}" if tests else load)
        return result

    def _no_words(self, node: Node) -> str:
        return self.var(f"{types.name(dtypes.U32, self.lanes * dtypes.bits(node.dtype) // 32)}()")

    def _joined_words(self, node: graph.Concat, position: Position) -> str | None:
        cases, result = self._cases(node, position), self._no_words(node)
        for source, place in self._branches(cases or ()):
            if (words := self.words(source, place)) is None:
                cases = None
            else:
                self.add(f"{result} = {words};")
        return result if cases else None

    def _compute(self, node: Node, position: Position) -> Term:
        if node in self.stored:
            return self._load(node, position)
        match node:
            case graph.Constant():
                constant = fold.uniform_value(node)
                return Term(types.literal(constant, node.dtype), constant=constant)
            case graph.Map():
                return self._map(node, position)
            case graph.View():
                return self._view(node, position)
            case graph.Concat():
                return self._concat(node, position)
            case graph.Gather():
                return self._gather(node, position)
        if self._varies(graph.at(node.shape, position, [node.value]) if isinstance(node, graph.Index) else position):
            return self._by_lane(node, position)
        return Term(self._integer_tensor(node, position))

    # Lanes

    def _varies(self, expressions: Iterable[Dim]) -> bool:
        lane = sym.as_atom(self.lane)
        return lane is not None and any(lane in sym.variables(x) for x in expressions)

    def _by_lane(self, node: Node, position: Position) -> Term:
        atom, parts = sym.as_atom(self.lane), []
        assert atom is not None
        for lane in range(self.lanes):
            self._only_lane = lane
            values: dict[sym.Atom, Dim] = {atom: lane}
            parts.append(self.value(node, tuple(sym.substitute(x, values) for x in position)).text)
        self._only_lane = None
        return Term(self.let(f"{types.name(node.dtype, self.lanes)}({', '.join(parts)})"), vector=True)

    def _widen(self, term: Term, dtype: np.dtype) -> str:
        return term.text if term.vector or self.lanes == 1 else f"{types.name(dtype, self.lanes)}({term.text})"

    def _aligned(self, offset: Dim) -> Dim | None:
        """The offset in vectors, if the lanes are neighbours that start at a multiple of their number."""
        start = offset - self.lane
        return start // self.lanes if not self._varies([start]) and start % self.lanes == 0 else None

    def _tests(self, bounds: Iterable[tuple[Dim, Dim]]) -> list[str] | None:
        """`0 <= x < n` for each pair, if all lanes get the same answers."""
        pairs = []
        for x, n in bounds:
            if self._varies([x]) and n % self.lanes == 0:
                x, n = x // self.lanes, n // self.lanes
            pairs.append((x, n))
        if self._varies(x for pair in pairs for x in pair):
            return None
        return [f"({self.integer(x)} < {self.integer(n)})" for x, n in pairs]

    # One method for each kind of node

    def _load(self, node: Node, position: Position) -> Term:
        offset, buffer = graph.flatten(position, node.shape), self.shader.buffer(node)
        if not self._varies([offset]):
            return Term(self.let(buffer.read(self.integer(offset))))
        if (aligned := self._aligned(offset)) is not None:
            return Term(self.let(buffer.read(self.integer(aligned), self.lanes)), vector=True)
        return self._by_lane(node, position)

    def _integer_tensor(self, node: Node, position: Position) -> str:
        if isinstance(node, graph.Index):
            word = self.let(self.integer(*graph.at(node.shape, position, [node.value])))
            return self.let(operations.apply("cast", [f"i32({word})"], dtypes.I32, node.dtype))
        assert isinstance(node, graph.Sizes), f"{node} is neither stored nor an anchor"
        size = self.shader.size
        if types.is_wide(node.dtype):
            items = [f"vec2u({size(x)}, {size(x // 2**32)})" for x in node.values]
        else:
            items = [f"{types.name(node.dtype)}({size(x)})" for x in node.values]
        table = self.var(f"array({', '.join(items)})")
        return self.let(f"{table}[{self.integer(graph.flatten(position, node.shape))}]")

    def _map(self, node: graph.Map, position: Position) -> Term:
        if node.op in ("copy", "convert"):
            return self.value(node.args[0], position)
        if node.op == "check" or any(types.is_wide(n.dtype) for n in (node, *node.args)):
            used = (x for arg in node.args for x in self._source_position(arg, position))
            if self._varies(used):
                return self._by_lane(node, position)
        terms = [self.value(arg, position) for arg in node.args]
        if node.op == "check":
            index = operations.apply("cast", [terms[0].text], node.args[0].dtype, dtypes.I64)
            code = self.shader.error_code(node.origin)
            return Term(self.let(f"checked_index({index}, u32({terms[1].text}), {code})"))
        terms = list(self._hide_from_compiler(node, terms))
        operand = node.args[-1].dtype
        if not any(term.vector for term in terms):
            return Term(self.let(operations.apply(node.op, [term.text for term in terms], operand, node.dtype)))
        if operations.takes_vectors(node.op, node.dtype):
            texts = [self._widen(term, arg.dtype) for term, arg in zip(terms, node.args)]
            return Term(self.let(operations.apply(node.op, texts, operand, node.dtype, self.lanes)), vector=True)
        lanes = ([f"{term.text}[{lane}]" if term.vector else term.text for term in terms] for lane in range(self.lanes))
        parts = ", ".join(operations.apply(node.op, texts, operand, node.dtype) for texts in lanes)
        return Term(self.let(f"{types.name(node.dtype, self.lanes)}({parts})"), vector=True)

    def _source_position(self, node: Node, position: Position) -> Position:
        if isinstance(node, graph.View) and node not in self.stored:
            return graph.at(node.shape, position, node.expressions())
        return position

    def _hide_from_compiler(self, node: graph.Map, terms: list[Term]) -> list[Term]:
        """`x * 0` and `x - x` are NaN for some x, but get folded to 0.

        A division by a literal 0 does not compile, nor does arithmetic on literals alone that overflows or is NaN.
        """
        if node.op in ("sub", "div") and dtypes.is_float(node.dtype) and terms[0] == terms[1]:
            lanes = self.lanes if terms[1].vector else 1
            words, floats = types.name(dtypes.U32, lanes), types.name(dtypes.F32, lanes)
            hidden = f"bitcast<{floats}>(bitcast<{words}>({terms[1].text}) | {words}({types.OPAQUE_ZERO}))"
            return [terms[0], Term(self.let(hidden), terms[1].vector)]
        only_literals = all(term.constant is not None for term in terms)
        return [
            Term(self.let(types.literal(term.constant, arg.dtype, opaque=True)))
            if only_literals or (term.constant == 0 and node.op in ("mul", "div", "rem"))
            else term
            for term, arg in zip(terms, node.args)
        ]

    def _bounds(self, node: graph.View, position: Position) -> list[tuple[Dim, Dim]]:
        pairs = (graph.at(node.shape, position, bound) for bound in node.bounds)
        return [(x, n) for x, n in pairs if not sym.in_range(x, n)]

    def _view(self, node: graph.View, position: Position) -> Term:
        source, bounds = node.args[0], self._bounds(node, position)
        inner = graph.at(node.shape, position, node.index)
        if not bounds:
            return self.value(source, inner)
        key = node.args, inner, tuple(bounds)  # overlapping windows share their loads
        if key not in self.memo:
            tests = self._tests(bounds)
            if tests is None:
                return self._by_lane(node, position)
            self.memo[key] = self._choose(node, [(" && ".join(tests), source, inner), ("", node.args[1], ())])
        return self.memo[key]

    def _concat(self, node: graph.Concat, position: Position) -> Term:
        cases = self._cases(node, position)
        return self._by_lane(node, position) if cases is None else self._choose(node, cases)

    def _cases(self, node: graph.Concat, position: Position) -> list[Case] | None:
        """The parts that a position may lie in, if all lanes lie in the same one."""
        x = position[node.axis]
        start: Dim = 0
        cases = []
        for number, part in enumerate(node.args, 1):
            end = start + part.shape[node.axis]
            if not sym.proves(x - end):
                last = number == len(node.args) or sym.proves(end - 1 - x)
                tests = [] if last else self._tests([(x, end)])
                if tests is None:
                    return None
                cases.append(("".join(tests), part, (*position[: node.axis], x - start, *position[node.axis + 1 :])))
                if last:
                    break
            start = end
        return cases or [("", node.args[-1], position)]

    def _branches(self, cases: Iterable[Case]) -> Iterator[tuple[Node, Position]]:
        for number, (test, source, position) in enumerate(cases):
            with self.scope("else " * (number > 0) + (f"if ({test})" if test else "")):
                yield source, position

    def _choose(self, node: Node, cases: Sequence[Case]) -> Term:
        """The value of the first case whose test holds."""
        if len(cases) == 1:
            return self.value(*cases[0][1:])
        vector = any(self._varies(position) for _, _, position in cases)
        result = self.var(f"{types.name(node.dtype, self.lanes if vector else 1)}()")
        for source, position in self._branches(cases):
            term = self.value(source, position)
            self.add(f"{result} = {self._widen(term, node.dtype) if vector else term.text};")
        return Term(result, vector)

    def _gather(self, node: graph.Gather, position: Position) -> Term:
        source = node.args[0]
        coordinates: list[Dim] = []
        for coordinate, extent in zip(node.args[1:], source.shape):
            if isinstance(coordinate, graph.Index) and coordinate not in self.stored:
                coordinates += graph.at(node.shape, position, [coordinate.value])
            elif self._varies(self._source_position(coordinate, position)):
                return self._by_lane(node, position)
            else:
                coordinates.append(self.index(f"u32({self.value(coordinate, position).text})", extent))
        return self.value(source, tuple(coordinates))
