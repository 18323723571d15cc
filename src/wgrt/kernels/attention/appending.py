"""Attention for one token, in one dispatch with the rotation of its query and the growth of its cache.

Further workgroups of the dispatch write the grown cache, so those that attend cannot read its new row. Each computes
that row for its own head, and takes the others from the past.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from wgrt.ir import dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Compound, Kernel, group, readers_of
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels import map
from wgrt.kernels.attention import softmax
from wgrt.kernels.hooks import Edges, Hooks, Matrices
from wgrt.kernels.slab import SlabShader
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import Launch, Target


@dataclass(frozen=True, kw_only=True)
class Appending(Compound):
    """Its last step is the attention. Those before it make the query, or are each a `Cache`."""


@dataclass(frozen=True)
class Cache:
    """A tensor that takes its places along `axis` from the first `length` of `past`, or else from the one row `new`."""

    whole: Node
    axis: int
    past: Node
    length: Dim
    new: Node

    @staticmethod
    def of(whole: Node) -> Cache | None:
        joined = whole.args[0] if isinstance(whole, graph.Gather) else whole
        if isinstance(whole, graph.Update):
            cache = Cache(whole, whole.axis, whole, whole.start, whole.args[1])
        elif isinstance(joined, graph.Concat) and len(joined.args) == 2:
            cache = Cache(whole, joined.axis, joined.args[0], joined.args[0].shape[joined.axis], joined.args[1])
        else:
            return None
        if isinstance(whole, graph.Gather) and not _moves_rows(whole, cache.axis):
            return None
        one_row = cache.axis < len(whole.shape) - 1 and cache.new.shape[cache.axis] == 1
        return cache if one_row and sym.proves(cache.length - 1) else None

    def with_row(self, new: Node) -> Node:
        """The whole, with no branch between the loads of the past, which could then not be in flight together."""
        shape, dtype = self.whole.shape, self.whole.dtype
        places: list[Node] = [graph.Index(shape, dtypes.I32, (), x) for x in graph.axes(shape)]
        place = self.whole.args[1 + self.axis] if isinstance(self.whole, graph.Gather) else places[self.axis]
        last = graph.Index(shape, place.dtype, (), self.length - 1)
        places[self.axis] = _repeated(graph.Map(shape, place.dtype, (place, last), "min"), shape, len(shape) - 1)
        is_new = _repeated(graph.Map(shape, dtypes.BOOL, (last, place), "less"), shape, len(shape) - 1)
        old = graph.Gather(shape, dtype, (self.past, *places))
        return graph.Map(shape, dtype, (is_new, self.everywhere(new), old), "where")

    def everywhere(self, new: Node) -> Node:
        return _repeated(new, self.whole.shape, self.axis)


def _repeated(node: Node, shape: Shape, axis: int) -> Node:
    """Its first slice along an axis, at every place there."""
    index = tuple(0 if k == axis else x for k, x in enumerate(graph.axes(shape)))
    return graph.View(shape, node.dtype, (node,), index, (), None)


def _moves_rows(node: graph.Gather, axis: int) -> bool:
    """Whether it moves whole rows, and only along `axis`."""
    coordinates, own = node.args[1:], graph.axes(node.shape)
    values = [x.value if isinstance(x, graph.Index) else fold.uniform_value(x) for x in coordinates]
    stays = len(values) == len(own) and all(k == axis or value == own[k] for k, value in enumerate(values))
    return stays and len(own) - 1 not in views.used_axes(coordinates[axis])


def absorb(stages: Sequence[Sequence[Kernel]], roots: Collection[Node], caps: Capabilities) -> list[list[Kernel]]:
    """The kernels of each stage, with an `Appending` in the place of its steps."""
    readers, result = readers_of(stages, roots), []
    for stage in stages:
        kernels = {kernel.output: kernel for kernel in stage}
        for kernel in stage:
            if steps := _absorbed(kernel, kernels, readers, roots):
                whole = Appending.of([*steps, kernel], readers)
                if whole.bindings(caps.pages) <= caps.storage_buffers:
                    kernels[kernel.output] = whole
                    for step in steps:
                        del kernels[step.output]
        result.append(list(kernels.values()))
    return result


def _absorbed(
    kernel: Kernel, stage: dict[Node, Kernel], readers: Counter[Node], roots: Collection[Node]
) -> list[Kernel]:
    """The kernels whose results only this attention for one query reads, as its query, its keys or its values."""
    if not kernel.anchors or not isinstance(kernel.anchors[0], graph.Attention):
        return []
    queries, keys, values, _ = softmax.operands(kernel)
    if queries.rows != 1:
        return []
    uses, steps = Counter(arg for node in kernel.nodes() for arg in node.args), []
    for operand in queries, keys, values:
        source, position = _source(operand.node, kernel)
        step = stage.get(source)
        way = graph.walk([operand.node], lambda node: node in kernel.inputs or not isinstance(node, graph.View))
        if step and step.is_plain and readers[source] == 1 + (source in roots) and all(uses[node] <= 1 for node in way):
            is_query = operand is queries and source not in roots and not isinstance(source, graph.Update)
            steps += [step] if is_query or (operand is not queries and _is_cache(step, operand, position)) else []
    # A buffer that is written cannot have a second binding to be read by.
    homes = [step.root.args[0] for step in steps if isinstance(step.root, graph.Update)]
    return steps if all(sum(home in step.inputs for step in (*steps, kernel)) == 1 for home in homes) else []


def _source(node: Node, kernel: Kernel) -> tuple[Node, tuple[Dim, ...]]:
    """What a node is a plain view of, and where it reads that."""
    position = graph.axes(node.shape)
    while isinstance(node, graph.View) and not node.bounds and node not in kernel.inputs:
        position = graph.at(node.shape, position, node.index)
        node = node.args[0]
    return node, position


def _is_cache(step: Kernel, operand: Matrices, position: tuple[Dim, ...]) -> bool:
    """Whether it is a `Cache` with a stored past, of which a head reads whole vectors and always the same new row."""
    root, cache, (*_, key, column) = step.root, Cache.of(step.root), graph.axes(operand.node.shape)
    if cache is None or (isinstance(root, graph.Gather) and root.args[0] in step.inputs):
        return False
    if not (cache.past is root or _source(cache.past, step)[0] in step.inputs):
        return False
    whole = isinstance(operand.cols, int) and operand.cols % 4 == 0 and root.shape[-1] == operand.cols
    head = (atom for k, x in enumerate(position[:-1]) if k != cache.axis for atom in sym.variables(x))
    fixed = {sym.as_atom(key), sym.as_atom(column)}.isdisjoint(head)
    return whole and fixed and position[-1] == column and dtypes.bits(root.dtype) in (16, 32)


class _Rewritten:
    """What is left for an attention to compute itself, given the steps that it has absorbed, if any."""

    def __init__(self, kernel: Kernel) -> None:
        *steps, self._last = kernel.steps if isinstance(kernel, Appending) else [kernel]
        absorbed = {step.output for step in steps}
        sources = [_source(operand.node, self._last)[0] for operand in softmax.operands(self._last)]
        # By the number of the operand
        self.caches = {k: cache for k in (1, 2) if sources[k] in absorbed and (cache := Cache.of(sources[k]))}
        self.rows = {cache: graph.Input(cache.new.shape, cache.new.dtype, (), "") for cache in self.caches.values()}
        self.updates = {node for node in absorbed if isinstance(node, graph.Update)}
        self.writers = [step for step in steps if step.output in kernel.stores]
        self._stored = kernel.inputs

    def reading(self, tensor: Callable[[Cache], Node]) -> Kernel:
        """The attention, with another tensor in the place of each cache."""
        root = self._last.root
        for cache in self.rows:
            root = graph.replace_node(root, cache.whole, tensor(cache), self._stored)
        return group(root, self._stored | self.updates | set(self.rows.values()), self._last.output)


class AppendingShader(SlabShader):
    """The shader of an attention for one query. It holds each cache's new row in a slab, which `prologue` fills."""

    def __init__(self, kernel: Kernel, target: Target) -> None:
        self._parts = parts = _Rewritten(kernel)
        super().__init__(target, {row: sym.estimate(row.shape[-1]) for row in parts.rows.values()}, ())
        self.attention = parts.reading(lambda cache: cache.with_row(parts.rows[cache]))

    def prologue(self) -> str:
        """Statements that see `batch`. They must be asked for before a hook reads the slabs."""
        fresh, lines = self._parts.reading(lambda cache: cache.everywhere(cache.new)), []
        for k, cache in self._parts.caches.items():
            operand, slab = softmax.operands(fresh)[k], self.buffer(self._parts.rows[cache], True)
            Hooks(self, fresh).load(f"new_row{k}", operand, Edges(1, 4))
            col = "t" if k == 1 else f"t - {map.THREADS // 2}u"  # so that the key and the value load at the same time
            write = slab.write(col, f"new_row{k}(batch, 0u, {col})", 4)
            lines.append(f"if ({col} < {self.size(operand.cols // 4)}) {{ {write} }}")
        return "\n".join([*lines, "workgroupBarrier();"]) if lines else ""

    def buffer(self, tensor: Node, writable: bool = False) -> Buffer:
        """A cache that grows in place has one binding, whose old rows are read while its new one is written."""
        return super().buffer(tensor, writable or tensor in self._parts.updates)

    def with_writers(self, name: str, body: str, groups: Dim, declarations: str) -> Launch:
        """`body` runs in the first `groups` workgroups, and those after them write the caches."""
        if self._parts.writers:
            text, end = map.side_by_side(self._parts.writers, self, groups)
            body, groups = f"if (group < {self.size(groups)}) {{\n{body}\n}} else {text}", end
        declarations += self.declarations()
        return self.finish(name, body, threads=map.THREADS, groups=groups, declarations=declarations)
