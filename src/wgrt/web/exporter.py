"""`export`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wgrt import errors
from wgrt.frontend import support as operators
from wgrt.frontend.loader import load
from wgrt.frontend.model import Model
from wgrt.ir import guards
from wgrt.session.feeds import Signature, no_such
from wgrt.web import folder, support
from wgrt.web.manifest import Json, dispatches_of, plans_of, write_manifest
from wgrt.web.parts import Parts
from wgrt.web.profiles import PROFILES, serves
from wgrt.web.rehearse import Run, rehearse
from wgrt.web.search import Search

MAX_PLANS = 16
_ADVICE = "Give a sample of its inputs: `--input FILE` or `--shape INPUT=N,N`, or `samples` in Python."


@dataclass(frozen=True)
class Profile:
    name: str
    plans: int
    first_download: int  # bytes of the first plan, its shaders and its weights


@dataclass(frozen=True)
class Export:
    directory: Path
    profiles: list[Profile]
    notes: list[str]  # what the export may lack


def export(
    model: str | os.PathLike[str] | bytes,
    directory: str | os.PathLike[str],
    *,
    samples: Sequence[Mapping[str, Any]] = (),
    profiles: Iterable[str] = tuple(PROFILES),
    max_plans: int = MAX_PLANS,
) -> Export:
    """Write a model and its player in `directory`, for a browser with WebGPU. This needs no GPU.

    `samples` are the inputs of runs that must work. The search for other runs stops at `max_plans` for each graph.
    """
    target, names = Path(directory), [profiles] if isinstance(profiles, str) else list(profiles)
    for name in (name for name in names or [""] if name not in PROFILES):
        raise no_such("profile", name, PROFILES)
    if not isinstance(max_plans, int) or max_plans < 1:
        raise errors.InvalidArgument(f"max_plans is {max_plans!r}, but must be a whole number, 1 or more.")
    folder.check_target(target)
    loaded = load(model)
    operators.check(loaded)
    support.check_signature(loaded)
    runs = [run for feeds in ([samples] if isinstance(samples, Mapping) else samples) for run in _runs(loaded, feeds)]
    searches, notes = _search(loaded, [name for name in PROFILES if name in names], runs, max_plans)
    with folder.staging(target) as scratch:
        manifest = write_manifest(loaded, searches, Parts(scratch))
        loaded.source.check_unchanged()
        folder.install(manifest, scratch, target)
    if folder.PAGE in folder.foreign_files(target):
        notes.append(f"{target / folder.PAGE} is your own, so it was left as it is.")
    return Export(target, [_summary(profile, manifest) for profile in manifest["profiles"]], notes)


def _runs(model: Model, feeds: Mapping[str, Any]) -> list[Run]:
    if not isinstance(feeds, Mapping):
        raise errors.InvalidArgument(f"A sample must be a dict of inputs, not a {type(feeds).__name__}.")
    for name in feeds.keys() & model.body.initializers:
        raise errors.InvalidArgument(f"{name!r} has a value in the model, and an export cannot take another.")
    no_device: Any = None
    return rehearse(model, Signature(model.interface()).checked(feeds, no_device))


def _search(model: Model, names: list[str], runs: list[Run], limit: int) -> tuple[dict[str, Search], list[str]]:
    """The plans for each profile that needs its own, and notes."""
    searches: dict[str, Search] = {}
    notes = []
    for name in names:
        caps = PROFILES[name]
        used = {done: dispatches_of(*plans_of(search)) for done, search in searches.items()}
        if alike := next((done for done in used if serves(PROFILES[done], used[done], caps)), None):
            # It then goes by the name of what it needs.
            searches = {name if done == alike else done: search for done, search in searches.items()}
            continue
        try:
            search = Search(model, caps, runs, limit)
        except guards.ShapeError as error:
            raise errors.InvalidGraph(str(error)) from None
        except errors.DeviceError as error:
            if not searches:
                raise
            notes.append(f"The model does not fit the limits of the profile {name!r}, which is left out: {error}")
            continue
        misfits = [reason for graph in search.everything() for reason in graph.misfits]
        if misfits and not searches:
            raise errors.DeviceError(f"A sample is beyond the limits of the profile {name!r}: {misfits[0]}")
        notes += [f"A sample is beyond the limits of the profile {name!r}: {reason}" for reason in misfits[:1]]
        if not search.found:
            reason = next(iter(search.obstacles), "it needs exact shapes")
            raise errors.InvalidArgument(f"The model cannot be compiled ahead of a run, since {reason}. {_ADVICE}")
        searches[name] = search
    graphs = [graph for search in searches.values() for graph in search.everything()]
    for reason in dict.fromkeys(reason for graph in graphs for reason in graph.obstacles):
        notes.append(f"Some runs have a plan only if they are like a sample, since {reason}.")
    if any(graph.cut_short for graph in graphs):
        notes.append(
            f"The search stopped at its limit of {limit} plans. Unusual runs may need a sample, or more plans."
        )
    return searches, notes


def _summary(profile: Json, manifest: Json) -> Profile:
    first = profile["graphs"][0][0]
    needed = [first, *(manifest[kind][k] for kind in ("shaders", "shards") for k in first[kind])]
    return Profile(profile["name"], sum(map(len, profile["graphs"])), sum(part["bytes"] for part in needed))
