"""Write plans in the player's format, which docs/browser.md describes. It holds only what the player reads.

Every later player must open what this writes. A change that an earlier player would misread needs a new VERSION.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from wgrt.frontend.model import Model
from wgrt.ir import symbolic as sym
from wgrt.ir.program import Fetch, Repeat, leaves, number_name
from wgrt.ir.symbolic import Dim
from wgrt.plan.data import Dispatch, HostStep, Plan, Tensor
from wgrt.web.cases import expectations
from wgrt.web.parts import Parts, Shaders, Weights, compact, grouped
from wgrt.web.profiles import PROFILES, requirements
from wgrt.web.search import Found, Search
from wgrt.web.solve import names_in, solve

FORMAT, VERSION = "wgrt", 1

Json = dict[str, Any]


def plans_of(search: Search) -> list[Found]:
    return [found for graph in search.everything() for found in graph.found]


def dispatches_of(*plans: Found) -> list[Dispatch]:
    return [dispatch for found in plans for stage in found.plan.stages for dispatch in stage.dispatches]


def write_manifest(model: Model, searches: Mapping[str, Search], parts: Parts) -> Json:
    """Write the parts for the search of each profile, and give the manifest that lists them."""
    profiles = list(map(plans_of, searches.values()))
    sources = ([[dispatch.source for dispatch in dispatches_of(found)] for found in plans] for plans in profiles)
    nodes = ([found.weights.values() for found in plans] for plans in profiles)
    writer = _Writer(
        parts, Shaders(grouped(sources), parts), Weights(grouped(nodes), parts, model.source.release_pages)
    )
    first, declared = profiles[0][0].plan, {v.name: v for v in model.body.inputs}
    return {
        "format": FORMAT,
        "version": VERSION,
        "inputs": [
            {"name": name, "type": tensor.dtype.name, "shape": declared[name].shape, "example": example}
            for name, tensor, example in zip(first.inputs, leaves(first.inputs.values()), _example(first))
        ],
        "outputs": [
            {"name": v.name, "type": tensor.dtype.name, "shape": v.shape}
            for v, tensor in zip(model.body.outputs, leaves(first.outputs or ()))
        ],
        "profiles": [writer.profile(name, search) for name, search in searches.items()],
        "expressions": writer.conditions.table,
        "shaders": writer.shaders.files,
        "weights": writer.weights.sizes,
        "shards": writer.weights.shards,
    }


def _example(plan: Plan) -> list[list[int]]:
    """Input shapes that the plan accepts, for the page that times it."""
    shapes = [tensor.shape for tensor in leaves(plan.inputs.values())]
    start: dict[str, int] = {}
    for shape in shapes:
        for axis, dim in enumerate(shape):
            for name in names_in(dim):
                start.setdefault(name, 1 if axis == 0 and len(shape) > 1 else 224 if len(shape) == 4 else 16)
    sizes = solve(plan.stages[0].guards, start) or start
    return [[sym.evaluate(dim, sizes) for dim in shape] for shape in shapes]


class _Expressions:
    """Not `plan.codec`, whose rows are free to change with the compiler."""

    def __init__(self) -> None:
        self.table: list[Json] = []
        self._rows: dict[sym.Sym | sym.Atom, int] = {}

    def write(self, x: Dim | sym.Atom | tuple[Dim, ...]) -> Any:
        if isinstance(x, int | tuple):
            return x if isinstance(x, int) else list(map(self.write, x))
        x = (sym.as_atom(x) or x) if isinstance(x, sym.Sym) else x
        if x not in self._rows:
            if isinstance(x, sym.Sym):
                self.table.append({"sum": [[c, *map(self.write, atoms)] for atoms, c in x.terms.items()]})
            else:
                self.table.append({"name": x.name} if x.name else {"op": x.kind, "args": self.write(x.args)})
            self._rows[x] = len(self.table) - 1
        return {"ref": self._rows[x]}


class _Writer:
    def __init__(self, parts: Parts, shaders: Shaders, weights: Weights) -> None:
        self._parts, self.shaders, self.weights = parts, shaders, weights
        self.conditions = _Expressions()

    def profile(self, name: str, search: Search) -> Json:
        caps, graphs = PROFILES[name], search.everything()
        return {
            "name": name,
            **requirements(caps, dispatches_of(*plans_of(search))),
            "graphs": [[self._entry(found, graphs) for found in graph.found] for graph in graphs],
        }

    def _entry(self, found: Found, graphs: list[Search]) -> Json:
        """All that it takes to choose a plan, and to start its downloads."""
        plan, write = found.plan, self.conditions.write
        types = {name for step in found.bodies for name in _type_numbers(step)}
        checks = [
            {
                "expects": [[name, write(x)] for name, x in expected.items() if name not in types],
                "guards": write(stage.guards),
            }
            for expected, stage in zip(expectations(plan), plan.stages)
        ]
        return {
            **self._parts.write(compact(self._plan(found, graphs)), ".json"),
            "shaders": sorted({self.shaders.places[dispatch.source][0] for dispatch in dispatches_of(found)}),
            "shards": self.weights.shards_for(found.weights),
            "checks": checks,
        }

    def _plan(self, found: Found, graphs: list[Search]) -> Json:
        plan, expressions = found.plan, _Expressions()
        write = expressions.write

        def tensor(t: Tensor) -> Json:
            return {"slot": t.slot, "type": t.dtype.name, "shape": write(t.shape)}

        def dispatch(d: Dispatch) -> Json:
            return {
                "name": d.name,
                "nodes": d.origins,
                "shader": self.shaders.places[d.source],
                "bindings": [[bound.slot, bound.page, bound.writable] for bound in d.bindings],
                "groups": write(d.groups),
                "when": write(d.when),
            }

        def host(step: HostStep) -> Json:
            common = {
                "name": step.name,
                "node": step.origin,
                "args": list(map(tensor, step.args)),
                "results": [result.slot for result in step.results],
            }
            if not isinstance(step.task, Repeat):
                return {"task": "fetch" if isinstance(step.task, Fetch) else "seed", **common}
            return {
                "task": "loop",
                **common,
                "body": graphs.index(found.bodies[step]),
                "carried": step.task.carried,
                "conditional": step.task.tests_condition,
                "unscanned": [v.without_trips() for v in step.task.body.body.outputs[1 + step.task.carried :]],
            }

        stages = [
            {
                "sizes": write(stage.sizes),
                "needs": [[need.slot, write(need.nbytes), write(need.when)] for need in stage.needs],
                "dispatches": list(map(dispatch, stage.dispatches)),
                "host": stage.host and host(stage.host),
            }
            for stage in plan.stages
        ]
        return {
            "inputs": [t.slot for t in leaves(plan.inputs.values())],
            "outputs": list(map(tensor, leaves(plan.outputs or ()))),
            "weights": [[slot, self.weights.numbers[node]] for slot, node in found.weights.items()],
            "page": plan.page_bytes,
            "errors": plan.errors,
            "stages": stages,
            "expressions": expressions.table,
        }


def _type_numbers(loop: HostStep) -> list[str]:
    """The names of the numbers that give the types of a loop's results. Those never change, so no run checks them."""
    names, position = [], 0
    for result in loop.results:
        names.append(number_name(loop.name, position))
        position += 2 + len(result.shape)
    return names
