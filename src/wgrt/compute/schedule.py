"""Lay out the launches of a trace as a stage of a plan: their order, and a slot for each tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from wgrt.compute.snippets import Line
from wgrt.compute.trace import Steering, Symbol, Trace
from wgrt.device.textures import FORMATS
from wgrt.errors import InvalidArgument
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.ir.guards import Assumptions
from wgrt.ir.symbolic import Dim
from wgrt.plan.data import Dispatch, Need, Stage, Tensor
from wgrt.plan.memory import Life, share_buffers
from wgrt.plan.schedule import dispatch_of
from wgrt.wgsl.shader import Launch


@dataclass(frozen=True, eq=False)
class Compiled:
    stage: Stage
    slots: int
    named: dict[str, int]  # the slot of each tensor that the caller can bind
    written: frozenset[str]
    results: tuple[Tensor, ...]
    gives_tuple: bool  # and not one tensor, or nothing
    fixed: dict[int, np.ndarray]  # what the slots of constants hold
    steered: dict[int, int]  # the slot of each dispatch's Steering, if it has one
    lines: tuple[Line, ...]


def schedule(trace: Trace, named: Mapping[str, Symbol], returned: Any, assumptions: Assumptions) -> Compiled:
    """`named` are the routine's slots, and `returned` is what its function gave."""
    results, waves = _results(trace, returned), _waves(trace.launches)
    ordered, lives = [launch for wave in waves for launch in wave], _lives(waves)
    given, writes = {symbol.node for symbol in named.values()}, _writes(ordered)
    made = [(node, when) for node, when in (*((x.node, 0) for x in results), *writes) if node not in given]
    changing = given | {node for node, _ in made}
    weights = [node for node in lives if node not in changing]

    alone = dict.fromkeys([*(symbol.node for symbol in (*named.values(), *results)), *weights])
    shared = share_buffers({node: life for node, life in lives.items() if node not in alone})
    tenants = [*([node] for node in alone), *shared]
    slots = {node: slot for slot, nodes in enumerate(tenants) for node in nodes}

    needs = dict.fromkeys(Need(slots[node], node.nbytes, when) for node, when in made)
    sizes = tuple(x if k > trace.uniform_words else 0 for k, x in enumerate(trace.target.sizes))
    dispatches = tuple(_dispatch(launch, slots) for launch in ordered)
    reads = ((k, b.tensor) for k, launch in enumerate(ordered) for b in launch.bindings if not b.writable)
    written = {node for node, _ in writes}
    return Compiled(
        stage=Stage(tuple(assumptions.guards), sizes, tuple(needs), dispatches, None),
        slots=len(tenants),
        named={name: slots[symbol.node] for name, symbol in named.items()},
        written=frozenset(name for name, symbol in named.items() if symbol.node in written),
        results=tuple(Tensor(result.dtype, result.dims, slots[result.node]) for result in results),
        gives_tuple=isinstance(returned, tuple | list),
        fixed={slots[node]: evaluate(node) for node in weights},
        steered={k: slots[node] for k, node in reads if isinstance(node, Steering)},
        lines=tuple(trace.lines),
    )


def _results(trace: Trace, returned: Any) -> list[Symbol]:
    if returned is None:
        return []
    results = list(returned) if isinstance(returned, tuple | list) else [returned]
    if not all(isinstance(result, Symbol) and result.trace is trace for result in results):
        raise InvalidArgument("A routine must return nothing, one of its tensors, or a tuple of them.")
    return results


def _writes(launches: Sequence[Launch]) -> list[tuple[Node, Dim]]:
    """Each tensor that is written, with the condition of the launch that does it."""
    return [(b.tensor, launch.when) for launch in launches for b in launch.bindings if b.writable]


def _lives(waves: Sequence[Sequence[Launch]]) -> dict[Node, Life]:
    """The first and the last wave that use each tensor."""
    lives: dict[Node, Life] = {}
    for now, wave in enumerate(waves):
        for node in (binding.tensor for launch in wave for binding in launch.bindings):
            first, _ = lives.get(node, (now, now))
            lives[node] = first, now
    return lives


def _waves(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Each launch as early as it can be. Those of one wave do not depend on each other, so a GPU may overlap them."""
    after_write: dict[Node, int] = {}
    after_use: dict[Node, int] = {}
    waves: list[list[Launch]] = []
    for launch in launches:
        wave = max(((after_use if b.writable else after_write).get(b.tensor, 0) for b in launch.bindings), default=0)
        if wave == len(waves):
            waves.append([])
        waves[wave].append(launch)
        for binding in launch.bindings:
            after_use[binding.tensor] = max(wave + 1, after_use.get(binding.tensor, 0))
            if binding.writable:
                after_write[binding.tensor] = wave + 1
    return waves


def _dispatch(launch: Launch, slots: Mapping[Node, int]) -> Dispatch:
    dispatch = dispatch_of(launch, slots, (launch.name,))
    formats = (FORMATS.get(binding.tensor.dtype, "") for binding in launch.bindings)
    return replace(dispatch, bindings=tuple(replace(b, texture=x) for b, x in zip(dispatch.bindings, formats)))
