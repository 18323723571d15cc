"""Where a model's time goes: the whole call, and each kernel on the GPU.

    python benchmarks/kernels.py [--each] FOLDER/NAME.CASE.npz ...

The model is FOLDER/NAME.onnx. `--each` lists every dispatch instead of totals by template.
"""

import statistics
import sys
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

import wgrt
from wgrt.device.timing import collecting


def report(case, each):
    feeds, start = dict(np.load(case)), time.perf_counter()
    session = wgrt.InferenceSession(case.with_name(case.name.partition(".")[0] + ".onnx"))
    loaded, first = time.perf_counter(), session.get_outputs()[0].name
    session.run([first], feeds)
    ready, calls = time.perf_counter(), []
    while sum(calls) < 0.3:
        before = time.perf_counter()
        session.run([first], feeds)
        calls.append(time.perf_counter() - before)
    runs = []
    for _ in range(3):
        with collecting() as timings:
            session.run([first], feeds)
        runs.append(timings)
    timed = [(run[0].dispatch, min(x.seconds for x in run)) for run in zip(*runs)]
    print(
        f"{case.stem}: {1e3 * statistics.median(calls):.2f} ms a call, {1e3 * sum(s for _, s in timed):.2f} ms in "
        f"{len(timed)} kernels; load {loaded - start:.1f} s, first run {ready - loaded:.1f} s; "
        f"peak {session._context.storage.peak_bytes / 2**20:.0f} MiB"
    )
    totals = defaultdict(list)
    for dispatch, seconds in timed:
        totals[dispatch.name].append(seconds)
        if each:
            print(f"  {1e6 * seconds:6.1f} us {dispatch.name}:", *(origin.split()[0] for origin in dispatch.origins))
    if not each:
        ranked = sorted(totals.items(), key=lambda item: -sum(item[1]))
        print("  " + "; ".join(f"{name} x{len(times)} {1e6 * sum(times):.0f} us" for name, times in ranked))


if __name__ == "__main__":
    for path in sys.argv[1:]:
        if path != "--each":
            report(Path(path), "--each" in sys.argv)
