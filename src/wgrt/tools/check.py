"""Compare a model's results with those of ONNX Runtime's CPU provider, and find the first node that differs.

The search runs stretches of the model, each compiled and fused as usual, and never reads every tensor out: that would
undo the fusion in which a fault may lie. It finds the shortest start of the model that differs, and then the shortest
end of that which still differs when it is fed the CPU's values. Where rounding explains an error so large that a fault
could hide in it, each half of the stretch is compared by itself.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
import onnx

from wgrt.engine.plans import Plans
from wgrt.engine.supply import Supply
from wgrt.frontend.tensors import dtype_of, type_name
from wgrt.session.feeds import Signature
from wgrt.session.inference import InferenceSession
from wgrt.tools import Report, peer, progress, rounding
from wgrt.tools.arrays import describe, tensors
from wgrt.tools.case import Case
from wgrt.tools.parts import Parts

TRIALS = 4
MARGIN = 4  # how many times what shaking did is still put down to rounding
TRUSTED = 2e-3  # a mean error beyond this is looked into, even if rounding explains it
_PLAIN = re.compile(r"tensor\((float|float16|double|bool|string|u?int(8|16|32|64))\)")

Values = dict[str, Any]


@dataclass
class Comparison:
    name: str
    got: Any
    want: Any
    error: np.ndarray  # the largest and the mean
    allowed: np.ndarray

    @property
    def agrees(self) -> bool:
        return bool((self.error <= self.allowed).all())

    def report(self) -> Report:
        got, want = ([describe(*pair) for pair in tensors(self.name, x)] for x in (self.got, self.want))
        (error, mean_error), (allowed, mean_allowed) = self.error.tolist(), self.allowed.tolist()
        numbers = {"error": error, "allowed": allowed, "mean_error": mean_error, "mean_allowed": mean_allowed}
        return {"name": self.name, "agrees": self.agrees, **numbers, "wgrt": got, "cpu": want}


def check(case: Case, tolerance: float | None = None) -> Report:
    """A `tolerance` takes the place of what rounding is measured to allow."""
    peer.runtime()
    session = case.open()
    progress.info("Comparing with the CPU provider")
    checker = _Checker(session, case.feeds, tolerance)
    names, random = checker.parts.outputs, checker.parts.random
    outputs = checker.compare(names, {}, None if random else dict(zip(names, session.run(names, case.feeds))))
    found = checker.search(0, len(checker.parts), outputs)
    return case.heading(session) | {
        "agrees": found is None and all(output.agrees for output in outputs),
        "outputs": [output.report() for output in outputs],
        "random": random,
        "first_difference": found,
    }


class _Checker:
    def __init__(self, session: InferenceSession, feeds: Values, tolerance: float | None) -> None:
        self.feeds, self.tolerance, self.context = feeds, tolerance, session._context
        self.model = session._plans.supply.model
        self.parts = Parts(self.model, feeds)
        self.random = self.on_cpu(self.parts.for_peer(self.parts.random, {}), {}) if self.parts.random else {}

    def search(self, start: int, end: int, results: list[Comparison]) -> Report | None:
        """The first difference among these nodes, whose `results` are known."""
        if not all(result.agrees for result in results):
            return self.first_difference(start, end)
        if self.tolerance is not None or end - start < 2 or all(result.error[1] <= TRUSTED for result in results):
            return None
        halves = (start, (start + end) // 2), ((start + end) // 2, end)
        return next(filter(None, (self.search(*half, self.compare_nodes(*half)) for half in halves)), None)

    def first_difference(self, first: int, last: int) -> Report | None:
        """None if the outputs differ only when the model is compiled as the file has it."""

        @cache
        def difference(start: int, end: int) -> Report | None:
            return next((result.report() for result in self.compare_nodes(start, end) if not result.agrees), None)

        end = bisect_left(range(last), True, first + 1, key=lambda end: bool(difference(first, end)))
        if not difference(first, end):
            return None
        span = 1  # most faults lie in a few nodes, which are quick to compile
        while span < end - first and not difference(end - span, end):
            span *= 2
        spans = span // 2 + 1, min(span, end - first)
        start = end - bisect_left(range(end + 1), True, *spans, key=lambda span: bool(difference(end - span, end)))
        if difference(start, start + 1):
            end = start + 1
        *others, node = self.parts.labels[start:end]
        return {"node": node, "together_with": others, "tensor": difference(start, end)}

    def compare_nodes(self, start: int, end: int) -> list[Comparison]:
        progress.info("Comparing nodes %d to %d of %d", start + 1, end, len(self.parts))
        outputs = self.plain(self.parts.crossing(start, end))
        earlier = [name for name in self.plain(self.parts.made(0, start)) if name in self.parts.varying]
        reads = self.parts.reads(outputs, earlier)
        needed = [name for name in earlier if name in reads]
        given = self.on_cpu(self.parts.for_peer(needed, self.random), self.random) if needed else {}
        return self.compare(outputs, given) if outputs else []

    def compare(self, outputs: list[str], given: Values, got: Values | None = None) -> list[Comparison]:
        """`got` has wgrt's results, if they are known."""
        given = self.random | given
        got, want = got or self.on_gpu(outputs, given), self.on_cpu(self.parts.for_peer(outputs, given), given)
        comparisons = []
        for name in outputs:
            allowed = rounding.least_allowance(want[name]) if self.tolerance is None else self.tolerance
            error = rounding.distance(got[name], want[name])
            comparisons.append(Comparison(name, got[name], want[name], error, np.full(2, allowed)))
        trials = self.shaken(outputs, given) if self.tolerance is None else iter(())
        while not all(c.agrees for c in comparisons) and (shaken := next(trials, None)) is not None:
            for c in comparisons:
                moved = rounding.distance(shaken[c.name], c.want)
                if np.isfinite(moved).all() or not np.isfinite(c.error).all():
                    c.allowed = np.maximum(c.allowed, MARGIN * moved)
        return comparisons

    def shaken(self, outputs: list[str], given: Values) -> Iterator[Values]:
        """A trial fails if a size flips, and no longer fits a given tensor. If all do, nothing is known."""
        failures = 0
        for trial in range(TRIALS):
            part = self.parts.for_peer(outputs, given)
            rounding.shake(part, self.types, self.parts.varying, trial)
            try:
                yield self.on_cpu(part, given)
            except peer.PeerError:
                if (failures := failures + 1) == TRIALS:
                    raise

    @cached_property
    def types(self) -> Mapping[str, str]:
        """Of every tensor, as ONNX Runtime infers them."""
        part = self.parts.for_peer(self.parts.made(0, len(self.parts)), {})
        with peer.reporting():
            session = self.open_on_cpu(part)
        types = {tensor.name: type_name(dtype_of(tensor.data_type)) for tensor in part.graph.initializer}
        return types | {arg.name: arg.type for arg in (*session.get_inputs(), *session.get_outputs())}

    def plain(self, names: list[str]) -> list[str]:
        """Those that ONNX Runtime can hand over as arrays."""
        return [name for name in names if _PLAIN.fullmatch(self.types[name])]

    def on_gpu(self, outputs: list[str], given: Values) -> Values:
        supply = Supply.of(self.parts.for_wgrt(outputs, given))  # which stays out of the disk cache
        signature = Signature(supply.interface)
        feeds = signature.checked(self.fed(signature.inputs, given), self.context)
        results = Plans(supply, self.context).run(feeds, dict.fromkeys(range(len(outputs)), False))
        return {name: results[number] for number, name in enumerate(outputs)}

    def on_cpu(self, part: onnx.ModelProto, given: Values) -> Values:
        feeds = self.fed({info.name for info in part.graph.input}, given)
        with peer.reporting():
            return dict(zip([info.name for info in part.graph.output], self.open_on_cpu(part).run(None, feeds)))

    def fed(self, inputs: Container[str], given: Values) -> Values:
        return {name: value for name, value in (self.feeds | given).items() if name in inputs}

    def open_on_cpu(self, part: onnx.ModelProto) -> Any:
        """Each node as it is written, and at its most exact."""
        ort = peer.runtime()
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
        if files := {name: np.frombuffer(file.data, np.uint8) for name, file in self.model.source.external.items()}:
            buffers = list(files.values())
            options.add_external_initializers_from_files_in_memory(list(files), buffers, list(map(len, buffers)))
        for attribute in (attribute for node in part.graph.node for attribute in node.attribute):
            if attribute.name == "accuracy_level":  # it lets MatMulNBits round its input to 8 bits
                attribute.i = 0
        return peer.open_session(part.SerializeToString(), options=options)
