"""Decide which tensors are stored. Everything else is written inline in the kernels that read it.

Nodes are visited from the outputs back, so each knows every site at which it is read. A node with one site joins that
kernel. A Call joins as its anchor if it is read only at the element being written, which makes what follows it an
epilogue. A node with several sites is stored, unless computing it again costs less than a trip through memory.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from wgrt.ir import build, dtypes, fold, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.kernel import Kernel, group

CHEAP = 8  # the most work that is repeated instead of stored, where an addition is 1 and a load is 2
MAX_INLINE = 96  # nodes in one expression, which bounds the size of a shader and the depth of recursion
MAX_FUSED_LENGTH = 16384  # elements; a longer reduction may take many workgroups, so it shares no kernel
MAX_COLUMN_SUMS = 3  # in one kernel, each of which takes 4 KiB of workgroup memory
CACHED = 16384  # elements of a tensor that is as good as free to load again
NARROW = 64  # columns, up to which a product reads its left operand only once


@dataclass(frozen=True)
class _Site:
    root: Node  # of the kernel
    path: Hashable = None  # what moved the position away from that of the element being written, if anything did
    repeated: bool = False  # each element is read many times
    tiled: bool = False  # in the inner loop of a tiled template


def fuse(roots: Sequence[Node], bindings: int, pages: Callable[[Node], int]) -> list[Kernel]:
    """The kernels that store the roots, in an order in which they can run. `pages` counts a tensor's bindings."""
    results = set(roots)
    order = graph.walk(roots, stop=lambda node: node not in results and _is_given(node))
    users = graph.users_of(roots)
    given = {node for node in order if node not in results and _is_given(node)}
    stored = {node for node in given if fold.uniform_value(node) is None} | results
    order = [node for node in order if node not in given]
    # The nodes from the first product of an attention to its scores exist only inside its kernel.
    scores = {n for x in order if isinstance(x, graph.Attention) for n in graph.between(x.args[1], x.args[0])}
    _Fuser(order, users, given, stored, scores).run()
    before = -1
    while before != len(stored):  # a node that is stored for one kernel can add a binding to an earlier one
        before = len(stored)
        _respect_limits(order, stored, scores, bindings, pages)
    return [group(node, stored) for node in order if node in stored]


def _is_given(node: Node) -> bool:
    return isinstance(node, graph.Input) or fold.is_weight(node)


def _outer_masks(scores: set[Node]) -> set[Node]:
    """The masks that are made in a few steps from what varies by query or by key alone, such as a causal one.

    To compute them for each head is faster than to load them, and takes no memory that grows with the square.
    """
    broadcasts = {arg for step in scores if isinstance(step, graph.Map) for arg in step.args if views.is_broadcast(arg)}
    masks: set[Node] = set()
    for mask in broadcasts:
        whole = {len(mask.shape) - 2, len(mask.shape) - 1}

        def is_part(node: Node, whole: set[int] = whole) -> bool:
            return isinstance(node, graph.Index) or not whole <= views.used_axes(node)

        steps = [node for node in graph.walk([mask], stop=is_part) if not is_part(node)]
        maps = [node for node in steps if isinstance(node, graph.Map)]
        if all(node in maps or views.is_broadcast(node) for node in steps) and sum(map(_work, maps)) <= CHEAP:
            masks.update(maps)
    return masks


def _is_short(node: graph.Reduce) -> bool:
    return sym.estimate(build.reduced_size(node), typical=256) <= MAX_FUSED_LENGTH


def _fusable_row(node: Node) -> bool:
    return isinstance(node, graph.Reduce) and build.is_row_reduction(node) and _is_short(node)


class _Fuser:
    def __init__(
        self,
        order: Sequence[Node],
        users: Mapping[Node, list[Node | None]],
        given: set[Node],
        stored: set[Node],
        scores: set[Node],
    ) -> None:
        self.order, self.stored, self.scores, self.masks = order, stored, scores, _outer_masks(scores)
        self.claims: dict[Node, Hashable] = {}  # for each kernel with an anchor, the rows that further ones may share
        self.anchors: Counter[Node] = Counter()
        self.after: dict[Node, tuple[Node, frozenset[Node]]] = {}  # a Call, and the elementwise steps from it
        self.epilogues: set[Node] = set()  # storing one of these costs nothing, as its Call is then not stored
        self.statistics: set[Node] = set()  # computed from the reductions of a row, once for the row
        self.passes: dict[Node, int] = {}  # the reductions of its row, one after another, that a node waits for
        self.free: set[Node] = set(given) - {node for node in given if isinstance(node, graph.Input)}
        self.cost: dict[Node, tuple[int, set[Node]]] = {}  # of one element: the work, and the full-size tensors loaded
        for node in order:
            self._describe(node, users)

    def _describe(self, node: Node, users: Mapping[Node, list[Node | None]]) -> None:
        if _fusable_row(node) or isinstance(node, graph.Map) or views.is_broadcast(node):
            self.passes[node] = _fusable_row(node) + max(self.passes.get(arg, 0) for arg in node.args)
        if isinstance(node, graph.Call):
            self.statistics.update([node] if _fusable_row(node) else [])
            return
        if self.free.issuperset(node.args):  # made of weights and positions
            self.free.add(node)
        work, loads = 0, set[Node]()
        reread = isinstance(node, graph.View) and (len(users[node]) > 1 or _stretches(node))
        for arg in set(node.args):
            arg_work, arg_loads = self.cost.get(arg, (2, {arg})) if fold.uniform_value(arg) is None else (0, set())
            shared = len(users[arg]) > 1 or (reread and arg in self.epilogues)
            if shared and not isinstance(arg, graph.View) and not self._is_cheap(arg):
                arg_work, arg_loads = 2, {arg}
            work += arg_work
            loads |= set() if sym.proves(CACHED - arg.size) else arg_loads
        if isinstance(node, graph.Map):
            work += _work(node)
            self._find_epilogue(node, users)
            if self.statistics.intersection(node.args):
                self.statistics.add(node)
        elif isinstance(node, graph.View):
            loads = set() if _stretches(node) else {node} if len(loads) == 1 else loads  # it loads at other places
        elif node.args:
            work += CHEAP
        self.cost[node] = work, loads

    def _find_epilogue(self, node: Node, users: Mapping[Node, list[Node | None]]) -> None:
        """A node is an epilogue if every use of the latest Call before it flows into it, elementwise."""
        calls = (arg for arg in node.args if isinstance(arg, graph.Call) and not isinstance(arg, graph.Standalone))
        before = [
            *((call, frozenset([call])) for call in calls),
            *(self.after[a] for a in node.args if a in self.after),
        ]
        if before:
            call = max((call for call, _ in before), key=lambda call: call.depth)
            steps = frozenset([node]).union(*(steps for other, steps in before if other is call))
            if len(steps) <= MAX_INLINE:
                self.after[node] = call, steps
                if all(steps.issuperset(users[step]) for step in steps if step is not node):
                    self.epilogues.add(node)

    def _is_cheap(self, node: Node) -> bool:
        work, loads = self.cost.get(node, (0, set()))
        return work <= CHEAP and len(loads) <= 1 and node not in self.epilogues

    def run(self) -> None:
        sites: defaultdict[Node, set[_Site]] = defaultdict(set)
        for node in reversed(self.order):
            own = sites.pop(node, set())
            if node in self.stored or not self._inlines(node, own):
                self.stored.add(node)
                own = {_Site(node)}
                if isinstance(node, graph.Call):
                    self._claims(node, node)
            for number, arg in enumerate(node.args):
                sites[arg].update(self._through(node, number, site) for site in own)

    def _inlines(self, node: Node, sites: set[_Site]) -> bool:
        if isinstance(node, graph.View | graph.Index | graph.Sizes) or node in self.scores or node in self.masks:
            return True
        places = {(site.root, site.path) for site in sites}
        root, path = next(iter(places))
        if isinstance(node, graph.Standalone | graph.Update):
            return False
        if isinstance(node, graph.Call):
            return len(places) == 1 and path is None and self._claims(node, root)
        if isinstance(node, graph.Map) and node.op == "copy":
            return False
        if len(places) == 1 and _is_seamed_operand(node, path):
            return True
        if node in self.epilogues and any(site.tiled for site in sites):  # its Call would be stored in its place
            return False
        if self.passes.get(node, 0) > 1 and any(site.tiled for site in sites):  # each would take a kernel
            return False
        if len(places) == 1 and not any(site.repeated for site in sites):
            return True
        if len(places) == 1 and path is None and node in self.statistics:
            return True
        if node in self.free and self.cost[node][0] <= 3 * CHEAP:
            return True
        return self._is_cheap(node) and not any(site.tiled and site.repeated for site in sites)

    def _claims(self, call: Node, root: Node) -> bool:
        """Make `call` an anchor of the kernel of `root`, if it can be one."""
        shared = isinstance(call, graph.Reduce) and _is_short(call)
        space = (call.args[0].shape, call.shape) if shared else None
        if root.shape != call.shape and not (_fusable_row(call) and root.shape == call.args[0].shape):
            return False
        if root in self.claims and (space is None or self.claims[root] != space):
            return False
        self.anchors[root] += 1
        self.claims[root] = space if _fusable_row(call) or self.anchors[root] < MAX_COLUMN_SUMS else None
        return True

    def _through(self, node: Node, number: int, site: _Site) -> _Site:
        """Where argument `number` is read when `node` is computed at `site`."""
        path = node, number, hash(site.path)
        if isinstance(node, graph.Map):
            return site
        if isinstance(node, graph.Reduce):
            return _Site(site.root, None if _fusable_row(node) else "inside")  # only in a row can one follow another
        if isinstance(node, graph.Update):
            return _Site(site.root, path)
        if isinstance(node, graph.Standalone):
            return _Site(site.root, path, repeated=not node.reads_once)
        if isinstance(node, graph.Attention):
            return _Site(site.root, path, repeated=number == 2, tiled=True)
        if isinstance(node, graph.MatMul):
            narrow = node.shape[-2] == 1 if node in self.scores else sym.proves(NARROW - node.shape[-1])
            once = number == 0 and narrow
            return _Site(site.root, path, repeated=not once, tiled=True)
        repeated = site.repeated or (number == 0 and not isinstance(node, graph.Concat) and _stretches(node))
        return replace(site, path=None if site.path is None and views.is_broadcast(node) else path, repeated=repeated)


def _is_seamed_operand(node: Node, path: Hashable) -> bool:
    """Whether a concatenation is the left operand of a product, which can load each vector from one of its parts."""
    if not isinstance(node, graph.Concat) or node.axis != len(node.shape) - 1 or not isinstance(path, tuple):
        return False
    return isinstance(path[0], graph.MatMul) and path[1] == 0 and all(part.shape[-1] % 8 == 0 for part in node.args)


def _stretches(node: Node) -> bool:
    """Whether a view or a gather has notably more elements than its source."""
    return sym.estimate(node.size) > 1.5 * sym.estimate(node.args[0].size)


def _work(node: graph.Map) -> int:
    if node.op in ("erf", "tanh", "sin", "cos", "pow", "log", "atan", "rem", "log1p", "expm1", "div_exact"):
        return 2 * CHEAP
    wide = node.op != "check" and any(dtypes.bits(arg.dtype) == 64 for arg in node.args)
    return 0 if node.op == "convert" else 4 if wide or node.op in ("exp", "div", "sqrt") else 1


def _respect_limits(
    order: Sequence[Node], stored: set[Node], scores: set[Node], bindings: int, pages: Callable[[Node], int]
) -> None:
    """Store more nodes, until no expression is too long or reads more buffers than a shader can bind."""

    def inline(root: Node) -> tuple[list[Node], int]:
        nodes = graph.walk([root], stop=lambda node: node in stored and node is not root)
        reads = sum(pages(node) for node in nodes if node in stored and node is not root)
        checks = any(map(graph.is_check, nodes))
        return [node for node in nodes if node not in stored and node is not root], reads + checks

    # Upper bounds, so that the exact count is rarely needed.
    length: dict[Node, int] = {}
    reads: dict[Node, int] = {}
    for node in order:
        length[node] = 1 + sum(0 if arg in stored else length.get(arg, 0) for arg in set(node.args))
        reads[node] = sum(pages(arg) if arg in stored else reads.get(arg, 0) for arg in set(node.args))
        room = bindings - 1 - (pages(node) if node in stored else 1)  # less the result and the status word
        room -= isinstance(node, graph.Standalone)  # and its scratch space
        while length[node] > MAX_INLINE or reads[node] > room:
            nodes, count = inline(node)
            length[node], reads[node] = len(nodes), count
            storable = [n for n in nodes if n.args and not isinstance(n, graph.View) and n not in scores]
            if (len(nodes) <= MAX_INLINE and count <= room) or not storable:
                break
            # Not the terms of a sum, which are far larger than it, if anything else will do.
            small = [n for n in storable if sym.estimate(n.size) <= 8 * sym.estimate(node.size) and reads[n] > 1]
            nearest = sorted(small or storable, key=lambda n: n.depth)[-8:]
            stored.add(max(nearest, key=lambda n: (reads[n], length[n]) if count > room else (length[n], 0)))
