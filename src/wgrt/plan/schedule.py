"""Turn kernels into a plan: split them into stages, write their shaders, and give every tensor a slot."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from itertools import count

from wgrt.ir import graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.guards import Assumptions
from wgrt.ir.kernel import Kernel
from wgrt.ir.program import Program, leaves, map_nested
from wgrt.ir.sibling import Sibling
from wgrt.ir.symbolic import Dim
from wgrt.kernels import select
from wgrt.kernels.attention.appending import absorb
from wgrt.kernels.chain.join import join
from wgrt.plan.cost import cost_of
from wgrt.plan.data import STATUS_SLOT, Bound, Dispatch, HostStep, Need, Plan, Stage, Tensor
from wgrt.plan.memory import Life, share_buffers
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import STATUS, Launch, Target

MAX_BUNDLE = 4

Work = list[tuple[list[Kernel], list[Launch]]]


def stored_roots(program: Program) -> list[Node]:
    """The tensors that hold the program's roots, and that a kernel must write."""
    bases = dict.fromkeys(map(views.without_reshape, program.roots()))
    return [node for node in bases if not isinstance(node, graph.Input) and node.size != 0]


def schedule(
    program: Program, kernels: Sequence[Kernel], caps: Capabilities, assumptions: Assumptions
) -> tuple[Plan, dict[int, Node]]:
    """The plan, and the constant that each of its weight slots holds."""
    errors: dict[str, int] = {}
    targets = [Target(caps, errors=errors) for _ in range(len(program.pauses) + 1)]
    roots = set(stored_roots(program))
    work = list(map(_write, join(absorb(_stages(program, kernels), roots, caps), roots, caps), targets))
    slots, lodgings, weights = _assign_slots(program, work)

    def tensor(node: Node) -> Tensor:
        return Tensor(node.dtype, node.shape, slots[_home(views.without_reshape(node))])

    steps = [
        HostStep(p.name, p.origin, p.task, tuple(map(tensor, p.args)), tuple(map(tensor, p.results)), p.expected)
        for p in program.pauses
    ]
    stages = [
        Stage(guards, tuple(target.sizes), _needs(stage, slots), _dispatches(stage, slots), step)
        for guards, target, stage, step in zip(_guards(program, assumptions), targets, work, [*steps, None])
    ]
    inputs = {name: map_nested(tensor, value) for name, value in program.inputs.items()}
    outputs = None if program.outputs is None else [map_nested(tensor, value) for value in program.outputs]
    total = max([*slots.values(), *lodgings.values()]) + 1
    return Plan(inputs, outputs, tuple(stages), total, lodgings, caps.binding_bytes, tuple(errors)), weights


def _stages(program: Program, kernels: Sequence[Kernel]) -> list[list[Kernel]]:
    """Each kernel runs as late as it can, by when the guards that it relies on have been checked."""
    last = len(program.pauses)
    due: dict[Node, int] = {}
    for number, pause in enumerate(program.pauses):
        for arg in pause.args:
            due.setdefault(views.without_reshape(arg), number)
    for kernel in reversed(kernels):
        for node in kernel.inputs:
            due[node] = min(due.get(node, last), due.get(kernel.root, last))
    stages: list[list[Kernel]] = [[] for _ in range(last + 1)]
    for kernel in kernels:
        stages[due.get(kernel.root, last)].append(kernel)
    return stages


def _bundles(kernels: Sequence[Kernel], caps: Capabilities) -> list[list[Kernel]]:
    """Neighbouring kernels without anchors share a dispatch if none reads what another writes."""
    bundles: list[list[Kernel]] = []
    for kernel in kernels:
        joined = [*(bundles[-1] if bundles else ()), kernel]
        if 1 < len(joined) <= MAX_BUNDLE and all(k.is_plain for k in joined):
            written = {_home(k.output) for k in joined}
            read = {node for k in joined for node in k.inputs if node is not _home(k.output)}
            if written.isdisjoint(map(_home, read)) and sum(map(caps.pages, written | read)) < caps.storage_buffers:
                bundles[-1] = joined
                continue
        bundles.append([kernel])
    return bundles


def _home(node: Node) -> Node:
    """The tensor whose buffer holds a node."""
    return node.args[0] if isinstance(node, graph.Update) else node


def _write(kernels: Sequence[Kernel], target: Target) -> Work:
    """The shaders of each bundle. Layers repeat, so those of one structure are written once."""
    written: dict[Hashable, tuple[list[Node], list[Launch]]] = {}
    work = []
    for bundle in _bundles(kernels, target.caps):
        keys, used = zip(*(kernel.structure() for kernel in bundle))
        tensors = [node for nodes in used for node in nodes]
        key = keys, tuple(map(tensors.index, tensors))
        if key not in written:
            written[key] = tensors, select.launches(bundle, target)
        originals, launches = written[key]
        own = dict(zip(originals, map(_home, tensors)))
        for binding in (binding for launch in launches for binding in launch.bindings if binding.writable):
            if isinstance(binding.tensor, Sibling):
                own[binding.tensor] = graph.with_args(binding.tensor, [own[binding.tensor.args[0]]])
            elif binding.tensor is not STATUS:  # scratch space
                own.setdefault(binding.tensor, graph.Input(binding.tensor.shape, binding.tensor.dtype, (), ""))
        launches = [replace(launch, when=sym.all_of(launch.when, bundle[0].when)) for launch in launches]
        work.append((bundle, [launch.rebound(own) for launch in launches]))
    return work


def _guards(program: Program, assumptions: Assumptions) -> list[tuple[Dim, ...]]:
    """Each guard is checked as soon as its sizes are known."""
    known = {
        size: number + 1 for number, pause in enumerate(program.pauses) for size in map(sym.as_atom, pause.expected)
    }
    stages: list[list[Dim]] = [[] for _ in range(len(program.pauses) + 1)]
    for guard in assumptions.guards:
        stages[max(known.get(atom, 0) for atom in sym.variables(guard))].append(guard)
    return list(map(tuple, stages))


def _assign_slots(program: Program, work: Sequence[Work]) -> tuple[dict[Node, int], dict[int, int], dict[int, Node]]:
    """The slot of each tensor, `Plan.lodgings`, and the weight in each slot that holds one."""
    inputs, outputs = (
        leaves(program.inputs.values()),
        [_home(views.without_reshape(node)) for node in leaves(program.outputs or ())],
    )
    handed_over = [views.without_reshape(node) for pause in program.pauses for node in (*pause.args, *pause.results)]
    unshared = dict.fromkeys([STATUS, *handed_over])
    lives: dict[Node, Life] = {}
    born: dict[Node, tuple[int, int]] = dict.fromkeys(inputs, (0, 0))  # the stage and the time
    weights: dict[Node, None] = {}
    clock = count()
    for number, stage in enumerate(work):
        for (_, launches), now in zip(stage, clock):
            for binding in (binding for launch in launches for binding in launch.bindings):
                node = binding.tensor
                if binding.writable:
                    born.setdefault(node, (number, now))
                if node not in born and node not in unshared:
                    weights[node] = None
                elif node in born:
                    lives[node] = born[node][1], now
                    if born[node][0] != number:  # a shared buffer may be replaced by a larger one between stages
                        unshared[node] = None
    for node in outputs:
        if node in lives and born[node][0] == len(work) - 1:
            lives[node] = lives[node][0], sym.MAX_SIZE
        else:
            unshared[node] = None
    alone = dict.fromkeys([*unshared, *inputs, *outputs, *weights])
    slots = {node: slot for slot, node in enumerate(alone)}
    assert slots[STATUS] == STATUS_SLOT
    lodgings: dict[int, int] = {}
    for slot, tenants in enumerate(
        share_buffers({n: life for n, life in lives.items() if n not in unshared}), len(alone)
    ):
        lodgings.update((slots[node], slot) for node in tenants if node in alone)
        slots.update((node, slot) for node in tenants if node not in alone)
    return slots, lodgings, {slots[node]: node for node in weights}


def _needs(stage: Work, slots: dict[Node, int]) -> tuple[Need, ...]:
    needs = []
    for bundle, launches in stage:
        results = {_home(node): node for kernel in bundle for node in kernel.stores}
        needs += [Need(slots[node], node.nbytes, bundle[0].when) for node, output in results.items() if node is output]
        for launch in launches:
            scratch = (
                b.tensor for b in launch.bindings if b.writable and b.tensor not in results and b.tensor is not STATUS
            )
            needs += [Need(slots[node], node.nbytes, launch.when) for node in scratch]
    return tuple(dict.fromkeys(needs))


def _dispatches(stage: Work, slots: dict[Node, int]) -> tuple[Dispatch, ...]:
    dispatches = []
    for bundle, launches in stage:
        computed = (
            node for kernel in bundle for node in kernel.nodes() if node.args and not isinstance(node, graph.View)
        )
        origins = tuple(graph.origin_of(computed).splitlines())
        flops, counts = cost_of(bundle)
        used = {_home(node): elements for node, elements in counts.items()}
        for number, launch in enumerate(launches):
            work = 0 if any(earlier.when == launch.when for earlier in launches[:number]) else flops
            parts = tuple((slots[b.tensor], used[b.tensor]) for b in launch.bindings if b.tensor in used)
            dispatches.append(replace(dispatch_of(launch, slots, origins, work), parts=parts))
    return tuple(dispatches)


def dispatch_of(launch: Launch, slots: Mapping[Node, int], origins: tuple[str, ...], flops: Dim = 0) -> Dispatch:
    bindings = tuple(Bound(slots[b.tensor], b.writable, b.page) for b in launch.bindings)
    used = dict.fromkeys((b.tensor, b.writable) for b in launch.bindings if b.tensor is not STATUS)
    reads, writes = (
        tuple(Tensor(node.dtype, node.shape, slots[node]) for node, writable in used if writable == kind)
        for kind in (False, True)
    )
    return Dispatch(launch.name, origins, launch.source, bindings, launch.groups, launch.when, reads, writes, flops)
