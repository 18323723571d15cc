"""The plans of one model on one device. Most models have one; a run that fails its guards adds another."""

from __future__ import annotations

import random
import threading
from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import Any
from weakref import WeakValueDictionary

from wgrt import errors
from wgrt.device.context import Context
from wgrt.device.pool import Lease
from wgrt.device.replay import Replay
from wgrt.device.tensor import Array
from wgrt.engine import tuning
from wgrt.engine.host import Host
from wgrt.engine.memory import Memory, remembering
from wgrt.engine.supply import Supply
from wgrt.engine.weights import upload
from wgrt.frontend.model import Model, Shapes
from wgrt.haste import collect_meanwhile, hurrying
from wgrt.ir import guards
from wgrt.ir.graph import Node
from wgrt.ir.program import Nested, map_nested
from wgrt.plan.matching import foreseen

MAX_PLANS = 16
_TOO_DEEP = "The model's arithmetic on its sizes nests too deeply."  # only graphs are walked without recursion


def _shapes(feeds: Mapping[str, Nested[Array]]) -> Shapes:
    return {name: map_nested(attrgetter("shape"), feed) for name, feed in feeds.items()}


class Plans:
    def __init__(
        self,
        supply: Supply,
        context: Context,
        weights: WeakValueDictionary[Node, Lease] | None = None,
        seeds: random.Random | None = None,
        *,
        in_loop: bool = False,
    ) -> None:
        """It can share the `weights` and the `seeds` of other plans. A loop's body keeps nothing between runs."""
        self.supply, self.context, self.caps = supply, context, tuning.capabilities(context)
        self.replays: list[Replay] = []  # the one that ran last comes first
        self._weights = WeakValueDictionary() if weights is None else weights
        self._memory, self._in_loop = Memory(), in_loop
        self._turn = threading.RLock()  # held for a whole run, which the device is not
        self._has_run = False
        self.seeds = seeds or random.Random()
        self._host = Host(partial(_of_loop, supply, context, self._weights, self.seeds))  # no cycle through `self`

    def prepare(self) -> None:
        """Compile the plan for the likely runs, if the model has one. Otherwise the first run compiles."""
        try:
            self.replays = [self._compile(None, {})]
        except guards.NeedsHints:
            pass
        except guards.ShapeError as error:
            raise errors.InvalidGraph(str(error)) from None
        except RecursionError:
            raise errors.NotImplemented(_TOO_DEEP) from None

    @hurrying()
    def _compile(self, shapes: Shapes | None, reported: Mapping[str, int]) -> Replay:
        context, supply = self.context, self.supply
        with remembering(None if self._in_loop else self._memory):
            supplied = supply.plan(self.caps, shapes, reported)
        with context.working(), context.pipelines.compiling(foreseen(supplied.plan, shapes or supply.first_shapes)):
            replay = Replay(context, supplied.plan, upload(supplied.weights, self._weights, context, supply.source))
            supplied.save()
            collect_meanwhile()
        return replay

    def run(self, feeds: Mapping[str, Nested[Array]], wanted: Mapping[int, bool]) -> dict[int, Any]:
        """`feeds` are in the model's order. See `Replay.run` for the rest."""
        try:
            return self._run(feeds, wanted)
        except RecursionError:
            raise errors.NotImplemented(_TOO_DEEP) from None

    def _run(self, feeds: Mapping[str, Nested[Array]], wanted: Mapping[int, bool]) -> dict[int, Any]:
        reported: dict[str, int] = {}
        perform = partial(self._host.perform, self.seeds.getrandbits(31))  # one seed, even if the run starts again
        self.context.check()  # first, since a forked child may have inherited the lock from a thread that it lacks
        with self._turn:
            if not self._has_run:
                self._has_run = True
                self.supply.note_first_shapes(_shapes(feeds))
            known = iter(self.replays[:])
            while True:
                before, replay = len(reported), next(known, None)
                fresh = replay is None
                if replay is None:
                    replay = self._compile(_shapes(feeds), reported)
                results = self._memory.run(replay, feeds, wanted, reported, perform)
                if results is not None:
                    if not self.replays or replay is not self.replays[0]:
                        self.replays = [replay, *(old for old in self.replays if old is not replay)][:MAX_PLANS]
                    return results
                assert not fresh or len(reported) > before, "a plan refused the run that it was made for"
                replay.release()

    def host_steps(self) -> list[str]:
        steps = (stage.host for replay in self.replays for stage in replay.plan.stages if stage.host)
        return list(dict.fromkeys(line for step in steps for line in self._host.describe(step)))


def _of_loop(
    supply: Supply, context: Context, weights: WeakValueDictionary[Node, Lease], seeds: random.Random, body: Model
) -> Plans:
    return Plans(supply.part(body), context, weights, seeds, in_loop=True)
