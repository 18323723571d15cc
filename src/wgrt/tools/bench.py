"""Time a model on wgrt, and on each provider of ONNX Runtime that is installed."""

from __future__ import annotations

import multiprocessing
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from time import perf_counter
from typing import Any, TypeVar

import numpy as np

from wgrt.tools import Report, peer, progress
from wgrt.tools.case import Case

T = TypeVar("T")

LEAST_RUNS = 3


def timed(call: Callable[[], T]) -> tuple[float, T]:
    start = perf_counter()
    result = call()
    return perf_counter() - start, result


def repeat(call: Callable[[], object], seconds: float) -> list[float]:
    """The time of each of as many calls as fit in `seconds`."""
    times, end = list[float](), perf_counter() + seconds
    while len(times) < LEAST_RUNS or perf_counter() < end:
        times.append(timed(call)[0])
    return times


def bench(case: Case, names: Sequence[str] = (), seconds: float = 2, compare: bool = True) -> Report:
    load, session = timed(case.open)
    progress.info("Timing wgrt")
    engines: list[Report] = [{"engine": "wgrt"} | _measure(session, load, case, names, seconds)]
    heading = case.heading(session)
    del session  # the others need the GPU's memory
    for provider in peer.providers() if compare and peer.installed() else ():
        engine = f"onnxruntime {provider.removesuffix('ExecutionProvider')}"
        progress.info("Timing %s", engine)
        # In a process of its own, since a provider may crash, and may bring its own copy of a driver.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            try:
                result = pool.submit(_measure_peer, provider, case, names, seconds).result()
            except (peer.PeerError, BrokenProcessPool) as error:
                result = {"error": str(error)}
        engines.append({"engine": engine} | result)
    rivals = [engine["median_ms"] for engine in engines[1:] if "error" not in engine]
    return heading | {"engines": engines, "speedup": min(rivals) / engines[0]["median_ms"] if rivals else None}


def _measure(session: Any, load: float, case: Case, names: Sequence[str], seconds: float) -> Report:
    def call() -> object:
        return session.run(list(names) or None, case.feeds)

    first, times = timed(call)[0], repeat(call, seconds)
    least, median, high = (1e3 * np.percentile(times, [0, 50, 90])).tolist()
    return {
        "load_ms": 1e3 * load,
        "first_run_ms": 1e3 * first,
        "runs": len(times),
        "min_ms": least,
        "median_ms": median,
        "p90_ms": high,
    }


def _measure_peer(provider: str, case: Case, names: Sequence[str], seconds: float) -> Report:
    with peer.reporting():
        peer.runtime()  # importing it is no part of the load
        load, session = timed(lambda: peer.open_session(case.path, provider))
        return _measure(session, load, case, names, seconds)
