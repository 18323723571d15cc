"""`wgrt.compute` on data that is on the device, beside CuPy and PyTorch where they are installed. Outputs are checked.

    python benchmarks/compute.py [--small] [WORD ...]

Only the cases whose names hold one of the words run. A time is that of many runs and one wait, divided by their number.
"""

import sys
import time
from functools import partial
from itertools import product

import numpy as np

from wgrt import compute
from wgrt.compute import Kernel, Routine, Slot

try:
    import cupy
    import torch
except ImportError:
    cupy = torch = None

SHRINK = 1024 if "--small" in sys.argv else 1  # to try the program without a GPU
rng = np.random.default_rng(0)


def timed(run, wait, times):
    """The best seconds a run, of three rounds. They follow a fifth of a second of runs, which raises the clocks."""
    rounds, warm = [], time.perf_counter() + 0.2 / SHRINK
    while len(rounds) < 3:
        start = time.perf_counter()
        run(times)
        wait()
        rounds += [(time.perf_counter() - start) / times] * (start > warm)
    return min(rounds)


def ours(bound, times=20, **options):
    return timed(partial(bound.run, **options), compute.wait, times)


def cuda(function, x, times=20):
    """The seconds that `function` takes on a CuPy copy of `x`."""
    if cupy is None:
        return float("nan")
    data = cupy.asarray(x)
    return timed(lambda count: [function(data) is None for _ in range(count)], cupy.cuda.Device().synchronize, times)


def bind(function, x):
    return Routine(function, {"x": Slot(x.dtype, *"abc"[: x.ndim])}).bind(x=x)


def report(name, right, seconds, theirs=float("nan"), note=""):
    print(f"{name:56}{'ok' if right else 'WRONG':>6}{1e3 * seconds:10.4f}{1e3 * theirs:10.4f}  {note}", flush=True)
    return right


def streams():
    # Small whole numbers whose running sums stay exact in float32.
    x = rng.integers(-1, 2, 2**27 // SHRINK, np.int8).astype(np.float32)
    copy = Kernel("y = x;", inputs={"x": "4f4"}, outputs={"y": "4f4"})
    bound = bind(lambda x: copy(x=x), x.reshape(-1, 4))
    seconds, theirs = ours(bound), cuda(lambda x: x.copy(), x)
    bandwidth = 2 * x.nbytes / np.nanmin([seconds, theirs])
    right = np.array_equal(bound.run(), x.reshape(-1, 4))
    yield report("copy 2^27 f32", right, seconds, theirs, f"the faster moves {bandwidth / 1e9:.0f} GB/s")
    for name, function, peer, trips in ("reduce", compute.reduce, "sum", 1), ("scan", compute.scan, "cumsum", 2):
        bound = bind(lambda x: function(x), x)  # noqa: B023
        seconds, theirs = ours(bound), cuda(lambda x: getattr(x, peer)(), x)  # noqa: B023
        right, share = np.array_equal(bound.run(), getattr(x, peer)()), trips * x.nbytes / seconds / bandwidth
        yield report(f"{name} 2^27 f32", right, seconds, theirs, f"{share:.0%} of the copy's bandwidth")


def strategies():
    layouts, passes = [("a layout each", False), ("one layout", True)], [("one pass", False), ("a pass each", True)]
    for (layout, shared), (mode, separate) in product(layouts, passes):
        yield f"{layout}, {mode}", {"shared_layout": shared, "separate_passes": separate}


def sorts():
    x = rng.integers(0, 2**32, 2**24 // SHRINK, np.uint32)
    want, bound = np.sort(x), bind(lambda x: compute.sort(x), x)
    yield report("sort 2^24 u32", np.array_equal(bound.run(), want), ours(bound), cuda(lambda x: cupy.sort(x), x))
    bound = bind(lambda x: compute.argsort(x), x)
    yield report("argsort 2^24 u32", np.array_equal(x[bound.run()], want), ours(bound), cuda(lambda x: x.argsort(), x))
    x = (x % 256).astype(np.int32)
    bound, theirs = bind(lambda x: compute.histogram(x, 256), x), cuda(lambda x: cupy.bincount(x), x)
    yield report(
        "histogram 2^24 in 256", np.array_equal(bound.run(), np.bincount(x, minlength=256)), ours(bound), theirs
    )


def frame():
    x = rng.integers(0, 2**32, (max(1000 // SHRINK, 3), 4000), np.uint32)
    want, bound = np.sort(x), bind(lambda x: compute.sort(x), x)
    theirs = cuda(lambda x: torch.from_dlpack(x).sort(), x.view(np.int32))
    yield report("1,000 sorts of 4,000, one batch", np.array_equal(bound.run(), want), ours(bound), theirs)
    rows = {f"x{k}": row for k, row in enumerate(x)}
    bound = Routine(lambda **xs: [*map(compute.sort, xs.values())], dict.fromkeys(rows, Slot("u4", 4000))).bind(**rows)
    theirs = cuda(lambda x: [cupy.sort(row) for row in x], x, times=2)
    for name, options in strategies():
        right = np.array_equal([*map(np.asarray, bound.run(**options))], want)
        yield report(f"1,000 sorts of 4,000, {name}", right, ours(bound, 4, **options), theirs)


def mixed():
    """The kernels of a frame of sorts are all alike. These have different layouts."""
    x = rng.integers(0, 256, 50_000, np.uint32)
    bound = bind(lambda x: compute.scan(compute.histogram(compute.sort(x), 256)), x)
    for name, options in strategies():
        right = np.array_equal(bound.run(**options), np.bincount(x).cumsum())
        yield report(f"sort, histogram and scan, {name}", right, ours(bound, max(100 // SHRINK, 1), **options))


def overlap():
    """One workgroup leaves most of a GPU idle, so four of them need take no longer."""
    steps = 400_000 // SHRINK
    body = f"var s = i; for (var k = 0; k < {steps}; k++) {{ s = (s ^ (s >> 7u)) * 9u + 1u; }} y = s;"
    spin, want = Kernel(body, outputs={"y": "u4"}), 1
    for _ in range(steps):
        want = ((want ^ want >> 7) * 9 + 1) % 2**32
    one, four = (
        Routine(lambda **ys: [spin(y=y) for y in ys.values()], dict.fromkeys(names, Slot("u4", 256))).bind()
        for names in ("a", "abcd")
    )
    alone = timed(lambda count: [one.run() for _ in range(count)], compute.wait, 5)
    for name, separate in ("one pass", False), ("a pass each", True):
        run = partial(four.run, separate_passes=separate)
        seconds = timed(lambda count: [run() for _ in range(count)], compute.wait, 5)  # noqa: B023
        right = all(y.numpy()[1] == want for y in run())
        yield report(f"four independent kernels, {name}", right, seconds, note=f"{seconds / alone:.2f} times one")


def calls():
    add = Kernel("y = x + a;", inputs={"x": "u4"}, outputs={"y": "u4"}, uniforms={"a": "u4"})
    xs, ys = ([compute.tensor(np.full(256, k, "u4")) for k in range(8)] for _ in "xy")
    theirs = cuda(lambda y: y.__iadd__(1), np.zeros(256, "u4"), 2000)
    for name, call, want in [
        ("a small kernel with the same arguments", lambda k: add(x=xs[1], y=ys[0], a=1), 2),
        ("a small kernel with another uniform", lambda k: add(x=xs[1], y=ys[0], a=k), 14),
        ("a small kernel with other tensors too", lambda k: add(x=xs[k % 8], y=ys[k % 7], a=k), 18),
        ("a small kernel that makes its output", lambda k: add(x=xs[k % 8], a=k), 18),
        ("a small reduce", lambda k: compute.reduce(xs[k % 8]), 5 * 256),
    ]:
        seconds = timed(lambda count: [call(k) is None for k in range(count)], compute.wait, 2000)  # noqa: B023
        yield report(name, np.all(np.asarray(call(13)) == want), seconds, theirs)


if __name__ == "__main__":
    print(f"{'milliseconds':62}{'wgrt':>10}{'CUDA':>10}")
    words = [word for word in sys.argv[1:] if word != "--small"] or [""]
    chosen = [case for case in (streams, sorts, frame, mixed, overlap, calls) if any(w in case.__name__ for w in words)]
    sys.exit(sum(not right for case in chosen for right in case()))
