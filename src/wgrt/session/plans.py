"""The plans of one model on one device. Most models have one; a run that fails its guards adds another."""

from __future__ import annotations

from collections.abc import Mapping
from weakref import WeakValueDictionary

from wgrt import errors
from wgrt.device.context import Context
from wgrt.device.pool import Lease
from wgrt.device.replay import Array, Replay, Timings
from wgrt.frontend.model import Model
from wgrt.ir import dtypes, guards
from wgrt.ir.evaluate import evaluate
from wgrt.ir.graph import Node
from wgrt.session.compiler import compile_model

MAX_PLANS = 16


class Plans:
    def __init__(self, model: Model, context: Context) -> None:
        self._model, self.context = model, context
        self.replays: list[Replay] = []  # the one that ran last comes first
        self._weights: WeakValueDictionary[Node, Lease] = WeakValueDictionary()  # shared among the plans
        with context.working():
            try:
                self.replays.append(self._compile(None, {}))
            except guards.NeedsHints:
                pass  # the first run will compile
            except guards.ShapeError as error:
                raise errors.InvalidGraph(str(error)) from None

    def _compile(self, shapes: Mapping[str, tuple[int, ...]] | None, fetched: Mapping[str, int]) -> Replay:
        self._model.reader.check_unchanged()
        plan, weights = compile_model(self._model, self.context.caps, shapes, fetched)
        return Replay(self.context, plan, lambda: self._upload(weights))

    def _upload(self, weights: Mapping[int, Node]) -> dict[int, Lease]:
        leases = {}
        for slot, node in weights.items():
            lease = self._weights.get(node)
            if lease is None:
                data = dtypes.pack(evaluate(node))
                lease = self.context.storage.acquire(data.size, exact=True)
                self.context.transfers.upload(data, lease.buffer)
            leases[slot] = lease
        self.context.transfers.wait()
        self._weights.update((weights[slot], lease) for slot, lease in leases.items())
        return leases

    def run(
        self, feeds: Mapping[str, Array], wanted: Mapping[int, bool], timings: Timings | None = None
    ) -> dict[int, Array]:
        """`feeds` are in the model's order. See `Replay.run` for the rest."""
        fetched: dict[str, int] = {}
        values, names = list(feeds.values()), list(feeds)
        with self.context.working():
            known = iter(self.replays[:])
            while True:
                before = len(fetched)
                replay = old = next(known, None)
                if replay is None:
                    replay = self._compile({name: feed.shape for name, feed in feeds.items()}, fetched)
                if [tensor.name for tensor in replay.plan.inputs] == names:
                    results = replay.run(values, wanted, fetched, timings)
                    if results is not None:
                        if not self.replays or replay is not self.replays[0]:
                            self.replays = [replay, *(other for other in self.replays if other is not replay)][
                                :MAX_PLANS
                            ]
                        return results
                assert old is not None or len(fetched) > before, "a plan refused the run that it was made for"
                self.context.recorder.flush()
                replay.release()
