"""Export a folder of models, run them in headless Chromium beside onnxruntime-web, and check every output.

    npm install --prefix PEER onnxruntime-web
    python benchmarks/browser.py FOLDER [--only 'minilm*'] [--peer PEER] [--profile core]

The folder is as for race.py: NAME.onnx, and its inputs as NAME.CASE.npz. A case named `varied` is run at three shapes,
and one named `prefill` goes on to generate eight tokens with its cache on the GPU. Those two run on wgrt alone.

Each round of each engine has a new browser, so nothing is cached, and the engines take turns. The first result is
timed from before the engine's script is fetched, from a server on this machine. Times are medians over the rounds.

It prints a Markdown table, and exits with 1 if wgrt exceeds --tolerance. It needs `wgrt[test]` and Chromium.
"""

import argparse
import gzip
import statistics
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
from race import Case, Feeds, crops, open_session, past_of, print_row, relative_error

from wgrt import web
from wgrt.web.profiles import PROFILES

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from chromium import chromium, from_page, open_page, serving, to_page

# The script and the model of each engine. The peer has a WebGPU provider in C++, and an older one in JavaScript.
ENGINES = {
    "wgrt": ("/export/wgrt.js", "/export"),
    "onnxruntime-web/webgpu": ("/peer/ort.webgpu.bundle.min.mjs", "/model.onnx"),
    "onnxruntime-web": ("/peer/ort.bundle.min.mjs", "/model.onnx"),
}
TOKENS = 8

MEASURE = """async ({ script, model, runs, tokens, core, seconds }) => {
    let dispatches = 0;
    const plain = GPUComputePassEncoder.prototype.dispatchWorkgroups;
    GPUComputePassEncoder.prototype.dispatchWorkgroups = function (...counts) {
        dispatches++;
        plain.apply(this, counts);
    };
    const began = performance.now(), engine = await import(script);
    const session = await engine.InferenceSession.create(model, {
        executionProviders: ["webgpu"],
        device: core ? await coreDevice() : undefined,
        preferredOutputLocation: tokens ? "gpu-buffer" : "cpu",
    });
    const [name] = session.outputNames, feeds = fromPython(engine.Tensor, runs[0]);
    const run = (feeds) => session.run(feeds, [name]);
    await run(feeds);
    const first = performance.now() - began, times = [];
    for (const end = performance.now() + 1000 * seconds; times.length < 3 || performance.now() < end; ) {
        const start = performance.now();
        dispatches = 0;
        await run(feeds);
        times.push(performance.now() - start);
    }
    const result = { first, times, dispatches, outputs: [], profile: session.profile };
    for (const tensors of runs) result.outputs.push(await toPython(await run(fromPython(engine.Tensor, tensors))));
    result.steps = tokens ? await generate(engine, session, feeds, tokens) : [];
    const { vendor, architecture } = (await navigator.gpu.requestAdapter()).info;
    return { ...result, adapter: `${vendor} ${architecture}` };
}"""


@dataclass(frozen=True)
class Round:
    first_ms: float
    run_ms: float
    dispatches: int
    error: float
    files: list[Path]
    setting: str


def errors_of(case: Case, runs: list[Feeds], result: dict) -> list[float]:
    """Against the CPU provider, which is fed the tokens that the browser chose and must choose them too."""
    truth = open_session("cpu", case.model, {})
    first, *presents = (output.name for output in truth.get_outputs())
    pairs = zip(runs, result["outputs"], strict=True)
    errors = [relative_error(from_page(got)[first], truth.run([first], feeds)[0]) for feeds, got in pairs]
    feeds = runs[0]
    for step in result["steps"]:
        logits, *caches = truth.run(None, feeds)
        agrees = logits[0, -1, step["token"]] == logits[0, -1].max()
        errors.append(relative_error(from_page(step["logits"])["logits"], logits[0, -1]) if agrees else np.inf)
        length = feeds["attention_mask"].size
        moved = {"input_ids": [[step["token"]]], "attention_mask": [[1] * (length + 1)], "position_ids": [[length]]}
        feeds = {name: np.int64(moved[name]) for name in moved if name in feeds}
        feeds |= dict(zip(map(past_of, presents), caches))
    return errors


def measure(engine: str, case: Case, root: Path, options: argparse.Namespace) -> Round:
    feeds = dict(np.load(case.inputs))
    runs = crops(feeds, 3, seed=1) if case.kind == "varied" else [feeds]
    arguments = dict(zip(["script", "model"], ENGINES[engine]), runs=list(map(to_page, runs)), seconds=options.seconds)
    arguments |= {"tokens": TOKENS * (case.kind == "prefill"), "core": options.profile == "core" and engine == "wgrt"}
    with serving(root) as server, chromium(*options.flag) as browser:
        result = open_page(browser, f"{server.url}/blank.html").evaluate(MEASURE, arguments)
        setting = f"Chromium {browser.version} on {result['adapter']}, with the profile {result['profile']}"
    files = [root / path[1:] for path in dict.fromkeys(server.requested[1:])]
    error = max(errors_of(case, runs, result))
    return Round(result["first"], statistics.median(result["times"]), result["dispatches"], error, files, setting)


@cache
def gzipped(path: Path) -> int:
    return len(gzip.compress(path.read_bytes()))


def report(case: Case, engine: str, rounds: list[Round]) -> None:
    files = rounds[0].files
    runtime = sum(gzipped(path.resolve()) for path in files if path.suffix in (".js", ".mjs", ".wasm"))
    plans = sum(gzipped(path) for path in files if path.suffix == ".json")
    weights = sum(path.stat().st_size for path in files if path.suffix in (".bin", ".onnx"))
    spreads = ([getattr(r, name) for r in rounds] for name in ("first_ms", "run_ms"))
    times = (f"{statistics.median(ms):,.0f} ({min(ms):,.0f} to {max(ms):,.0f})" for ms in spreads)
    sizes = f"{runtime / 1e3:,.1f}", f"{(plans + weights) / 1e6:.1f}"
    print_row(
        case.inputs.stem, engine, *sizes, str(rounds[0].dispatches), *times, f"{max(r.error for r in rounds):.1e}"
    )


def race(case: Case, options: argparse.Namespace) -> list[Round]:
    """Print a row for each engine, and give wgrt's rounds."""
    alone = options.peer is None or case.kind in ("varied", "prefill")
    rounds: dict[str, list[Round]] = {engine: [] for engine in (["wgrt"] if alone else ENGINES)}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        web.export(case.model, root / "export", profiles=[options.profile] if options.profile else PROFILES)
        (root / "blank.html").write_text("<!doctype html><link rel=icon href=data:,>")
        (root / "model.onnx").symlink_to(case.model.resolve())
        if not alone:
            (root / "peer").symlink_to(options.peer.resolve() / "node_modules/onnxruntime-web/dist")
        for _ in range(options.rounds):
            for engine in rounds:
                rounds[engine].append(measure(engine, case, root, options))
        for engine in rounds:
            report(case, engine, rounds[engine])
    return rounds["wgrt"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", default="*", metavar="PATTERN", help="of NAME.CASE")
    parser.add_argument("--peer", type=Path, help="the folder in which npm installed onnxruntime-web")
    parser.add_argument("--profile", choices=PROFILES, help="export only this; core also gets default limits")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2, help="for which a run is repeated, three times at least")
    parser.add_argument("--tolerance", type=float, default=5e-3, help="the largest relative L2 error that is right")
    parser.add_argument(
        "--flag", action="append", default=[], help="one more for Chromium, as --flag=--use-angle=vulkan"
    )
    options = parser.parse_args()
    cases = [Case(path) for path in sorted(options.folder.glob(f"{options.only}.npz"))]
    if not cases:
        parser.error(f"{options.folder} has no file that matches {options.only}.npz")
    print_row(
        "case", "engine", "runtime, gzipped (KB)", "model (MB)", "dispatches", "first result (ms)", "run (ms)", "error"
    )
    print_row("---", "---", *["---:"] * 6)
    rounds = [done for case in cases for done in race(case, options)]
    print("", *dict.fromkeys(done.setting for done in rounds), sep="\n")
    sys.exit(any(done.error > options.tolerance for done in rounds))


if __name__ == "__main__":
    main()
