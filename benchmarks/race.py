"""Race wgrt against ONNX Runtime's fastest mode on a folder of models, and check every engine's output.

    python benchmarks/race.py FOLDER [--only 'minilm*'] [--engines cpu,webgpu,wgrt]

The folder holds NAME.onnx, and its inputs as NAME.CASE.npz. A call is timed from NumPy inputs to the first output as
a NumPy array, and the median is reported. Two names of a case are special:

  varied  Each call crops the inputs to another shape. The mean is reported, so that compiling counts.
  decode  One step of generating text, with the growing cache of keys and values left on the device.

The engines are ONNX Runtime's CPU provider (cpu), whose output is the truth; its WebGPU provider as it comes (webgpu),
with int64 on the GPU (webgpu-int64) and with fixed shapes and graph capture (captured); and wgrt with default settings.
wgrt-wgpu is wgrt on its other driver, which has no matrix units.
Captured decoding repeats one step, which favours it. Each engine runs each case in a process of its own.

It prints a Markdown table, and exits with 1 if wgrt fails a case or exceeds --tolerance. It needs `wgrt[bench]`.
"""

import argparse
import math
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import wgrt
from wgrt.tools import bench, peer

ENGINES = ("cpu", "webgpu", "webgpu-int64", "captured", "wgrt-wgpu", "wgrt")
PROVIDER_OPTIONS = {
    "webgpu": {},
    "webgpu-int64": {"enableInt64": "1"},
    "captured": {"enableInt64": "1", "enableGraphCapture": "1"},
}
DECODE_STEPS = 32
WARM_UP_CROPS, TIMED_CROPS = 20, 100

Feeds = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    inputs: Path

    @property
    def model(self) -> Path:
        return self.inputs.with_suffix("").with_suffix(".onnx")

    @property
    def kind(self) -> str:
        return self.inputs.stem.rpartition(".")[2]


@dataclass
class Result:
    seconds: float = math.inf
    output: np.ndarray | None = None
    failure: str = ""
    # What graph capture must know beforehand. The CPU provider finds it out.
    sizes: dict[str, int] = field(default_factory=dict)
    outputs: list[tuple[tuple[int, ...], np.dtype]] = field(default_factory=list)


# In an engine's process


def past_of(present: str) -> str:
    return present.replace("present", "past_key_values")


def updates_cache_in_place(model: Path) -> bool:
    """GroupQueryAttention can be captured only with its past and its present in one buffer."""
    import onnx

    return any(node.op_type == "GroupQueryAttention" for node in onnx.load(model, load_external_data=False).graph.node)


def open_session(engine: str, model: Path, sizes: dict[str, int]):
    if engine == "wgrt":
        return wgrt.InferenceSession(model)
    if engine == "wgrt-wgpu":
        os.environ["WGRT_DRIVER"] = "wgpu"
        return wgrt.InferenceSession(model)
    if engine == "cpu":
        return peer.open_session(model)
    options = peer.runtime().SessionOptions()
    options.enable_mem_pattern = engine != "captured"
    for name, size in sizes.items():
        options.add_free_dimension_override_by_name(name, size)
    return peer.open_session(model, peer.WEBGPU, options, **PROVIDER_OPTIONS[engine])


def captured_call(model: Path, feeds: Feeds, truth: Result) -> Callable[[], np.ndarray]:
    """A call over buffers that never move. It uploads every input but the cache, and downloads the first output."""
    ort, in_place = peer.runtime(), updates_cache_in_place(model)
    sizes = {name: size for name, size in truth.sizes.items() if not (in_place and name.startswith("past"))}
    session = open_session("captured", model, sizes)
    binding, on_device, uploads = session.io_binding(), {}, []

    def allocate(shape, dtype):
        return session.create_ortvalue_from_shape_and_type(list(shape), dtype.type, "webgpu")

    for name, array in feeds.items():
        if in_place and name.startswith("past"):
            array = np.pad(array, [(0, 0), (0, 0), (0, feeds["input_ids"].shape[1]), (0, 0)])
        pair = ort.OrtValue.ortvalue_from_numpy(array), allocate(array.shape, array.dtype)
        on_device[name] = pair[1]
        binding.bind_ortvalue_input(name, pair[1])
        if not name.startswith("past"):
            uploads.append(pair)
        elif array.size:
            ort.copy_tensors(pair[:1], pair[1:])
    for output, description in zip(session.get_outputs(), truth.outputs):
        shared = on_device.get(past_of(output.name)) if in_place else None
        on_device[output.name] = allocate(*description) if shared is None else shared
        binding.bind_ortvalue_output(output.name, on_device[output.name])
    result, (sources, targets) = np.empty(*truth.outputs[0]), map(list, zip(*uploads))
    download = [on_device[session.get_outputs()[0].name]], [ort.OrtValue.ortvalue_from_numpy(result)]

    def call() -> np.ndarray:
        ort.copy_tensors(sources, targets)
        session.run_with_iobinding(binding)
        ort.copy_tensors(*download)
        return result

    return call


def crops(feeds: Feeds, count: int, seed: int) -> list[Feeds]:
    """Tokens are cut to any batch and length, and images to multiples of 32 pixels."""
    rng, shape, cropped = np.random.default_rng(seed), next(iter(feeds.values())).shape, []
    for _ in range(count):
        if len(shape) == 2:
            ends = [rng.integers(least, most + 1) for least, most in zip((1, 4), shape)]
        else:
            ends = [*shape[:-2], *(32 * rng.integers(2, most // 32 + 1) for most in shape[-2:])]
        cropped.append({name: array[tuple(map(slice, ends))].copy() for name, array in feeds.items()})
    return cropped


def decoding(session, feeds: Feeds, device: str) -> Iterator[np.ndarray]:
    """The logits of each step."""
    logits, *presents = (output.name for output in session.get_outputs())
    start, cache = feeds["attention_mask"].shape[1] - 1, {}
    for position in range(start, start + DECODE_STEPS):
        moved = {"attention_mask": np.ones((1, position + 1), np.int64), "position_ids": np.array([[position]])}
        binding = session.io_binding()
        for name, array in feeds.items():
            if name in cache:
                binding.bind_ortvalue_input(name, cache[name])
            else:
                binding.bind_cpu_input(name, moved.get(name, array))
        binding.bind_output(logits, "cpu")
        for name in presents:
            binding.bind_output(name, device)
        session.run_with_iobinding(binding)
        values = binding.get_outputs()
        cache = dict(zip(map(past_of, presents), values[1:]))
        yield values[0].numpy().copy()


def durations(calls: Iterable[object]) -> Iterator[float]:
    """The time that each item takes to be produced."""
    start = time.perf_counter()
    for _ in calls:
        yield time.perf_counter() - start
        start = time.perf_counter()


def repeated(call: Callable[[], np.ndarray], budget: float) -> Result:
    call()
    return Result(statistics.median(bench.repeat(call, budget)), call())


def measure(engine: str, case: Case, truth: Result, budget: float) -> Result:
    feeds = dict(np.load(case.inputs))
    if engine == "captured":
        return repeated(captured_call(case.model, feeds, truth), budget)
    session = open_session(engine, case.model, {})
    first = [session.get_outputs()[0].name]
    if case.kind == "varied":
        for crop in crops(feeds, WARM_UP_CROPS, seed=1):
            session.run(first, crop)
        timed = crops(feeds, TIMED_CROPS, seed=2)
        seconds = statistics.mean(durations(session.run(first, crop) for crop in timed))
        return Result(seconds, session.run(first, timed[-1])[0])
    if case.kind == "decode":
        device = "cpu" if engine == "cpu" else "webgpu"
        output, *_ = decoding(session, feeds, device)
        result = Result(statistics.median(durations(decoding(session, feeds, device))), output)
    else:
        result = repeated(lambda: session.run(first, feeds)[0], budget)
    if engine == "cpu":
        dims = (pair for arg in session.get_inputs() for pair in zip(arg.shape, feeds[arg.name].shape))
        result.sizes = {name: size for name, size in dims if isinstance(name, str)}
        result.outputs = [(array.shape, array.dtype) for array in session.run(None, feeds)]
    return result


def attempt(*arguments) -> Result:
    """An engine's own exceptions may not survive pickling."""
    try:
        return measure(*arguments)
    except Exception as error:
        return Result(failure=f"{type(error).__name__}: {error}")


# In the main process


def in_own_process(engine: str, case: Case, truth: Result, options: argparse.Namespace) -> Result:
    if engine == "captured" and case.kind == "varied":
        return Result(failure="graph capture needs fixed shapes")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        try:
            return pool.submit(attempt, engine, case, truth, options.seconds).result(options.timeout)
        except Exception as error:  # it crashed, or ran out of time
            return Result(failure=type(error).__name__)
        finally:
            for process in multiprocessing.active_children():
                process.kill()


def relative_error(got: np.ndarray | None, want: np.ndarray | None) -> float:
    if got is None or want is None or got.shape != want.shape:
        return math.inf
    got, want = got.astype(np.float64), want.astype(np.float64)
    error = float(np.linalg.norm(got - want) / max(np.linalg.norm(want), 1e-300))
    return math.inf if math.isnan(error) else error


def print_row(*cells: str) -> None:
    print("|", " | ".join(cells), "|", flush=True)


def race(cases: list[Case], others: list[str], options: argparse.Namespace) -> bool:
    """Print the table, and say whether wgrt was right in every case."""
    print_row("case", *(f"{engine} (ms)" for engine in (*others, "wgrt")), "speed-up", "wgrt's error")
    print_row("---", *["---:"] * (len(others) + 3))
    ratios, notes = [], []
    for case in cases:
        results: dict[str, Result] = {}
        for engine in (*others, "wgrt"):
            result = results[engine] = in_own_process(engine, case, results.get("cpu", Result()), options)
            error = relative_error(result.output, results["cpu"].output)
            if result.failure or error > options.tolerance:
                problem = result.failure.splitlines()[0][:200] if result.failure else f"relative error {error:.1e}"
                notes.append(f"- {case.inputs.stem}, {engine}: {problem}")
        best = min(results[engine].seconds for engine in others if engine != "wgrt-wgpu")
        ratio = best / results["wgrt"].seconds if error <= options.tolerance else None
        ratios.append(ratio)
        times = (
            "-" if r.failure else ("**{:.2f}**" if r.seconds == best else "{:.2f}").format(1e3 * r.seconds)
            for r in results.values()
        )
        print_row(case.inputs.stem, *times, f"{ratio:.2f}x" if ratio else "-", f"{error:.1e}")
    if right := [ratio for ratio in ratios if ratio]:
        mean = statistics.geometric_mean(right)
        print(f"\nGeometric mean against the fastest rival: {mean:.2f}x, over {len(right)} of {len(cases)} cases.")
    print("", *notes, sep="\n")
    return all(ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", metavar="PATTERN", help="of NAME.CASE")
    parser.add_argument("--engines", default=",".join(ENGINES), help="cpu and wgrt always run")
    parser.add_argument("--seconds", type=float, default=0.6, help="for which a call is repeated")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one engine on one case")
    parser.add_argument("--tolerance", type=float, default=5e-3, help="the largest relative L2 error that is right")
    options = parser.parse_args()
    engines = options.engines.split(",")
    if unknown := sorted(set(engines) - set(ENGINES)):
        parser.error(f"there is no engine {unknown[0]!r}. There are: {', '.join(ENGINES)}")
    cases = [Case(path) for path in sorted(options.folder.glob(f"{options.only}.npz"))]
    if not cases:
        parser.error(f"{options.folder} has no file that matches {options.only}.npz")
    sys.exit(not race(cases, ["cpu", *(engine for engine in ENGINES[1:-1] if engine in engines)], options))


if __name__ == "__main__":
    main()
