"""Memory stays flat, and running out of it is an error."""

import gc
import sys
from itertools import count

import numpy as np
import pytest
from helpers import context_of, model, normal

import wgrt
from wgrt.device import pipelines, stage
from wgrt.engine import plans

SOFTMAX = model("(float[B, N] x) => (y) { t = Softmax(x) y = Neg(t) }")
OUTER = model("(float[N, 1] a, float[1, M] b) => (y) { y = Add(a, b) }")
MEASURE = """
        import gc

        def measure(*more):
            gc.collect()
            resident = int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
            handles = len(os.listdir("/proc/self/fd")) + len(os.listdir("/proc/self/task"))
            print(resident, sys.getallocatedblocks(), handles, *more)
"""

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


def growth(lines):
    before, after = (np.array(line.split(), int) for line in lines)
    return after - before


@linux_only
def test_ten_thousand_runs_of_random_shapes(program):
    lines = program(
        MEASURE
        + """
        session, rng = wgrt.InferenceSession("softmax.onnx"), np.random.default_rng(0)

        def run(batch, length):
            session.run(None, {"x": np.ones((batch, length), "f")})

        for runs in (1000, 10_000):
            run(0, 0), run(1, 0), run(0, 1), run(40, 300), run(300, 300)
            for number in range(runs):
                run(*rng.integers(0, (40 if number % 100 else 300, 300)))
            measure(sum(pool.bytes for pool in session._context.pools))
        """,
        softmax=SOFTMAX,
    )
    resident, objects, handles, on_device = growth(lines)
    assert (resident < 8 << 20, objects < 5000, handles <= 2, on_device < 2 << 20) == (True,) * 4, lines


@linux_only
def test_two_hundred_sessions(program):
    """Each has a megabyte of weights. The device stays open for eight of them, and is then closed."""
    lines = program(
        MEASURE
        + """
        for rounds in (3, 25):
            for _ in range(rounds):
                holder, held = wgrt.OrtValue.ortvalue_from_numpy(np.ones(1, "f"), "webgpu"), set()
                for _ in range(8):
                    wgrt.InferenceSession("lookup.onnx").run(None, {"ids": np.arange(300)})
                    held.add(sum(pool.bytes for pool in holder._array.context.pools))
                assert len(held) == 1, held
                del holder
            holder = wgrt.OrtValue.ortvalue_from_numpy(np.ones(1, "f"), "webgpu")
            measure()
            del holder
        """,
        lookup=model("(int64[N] ids) => (y) { y = Gather(table, ids) }", table=normal(1024, 256)),
    )
    resident, objects, handles = growth(lines)
    assert (resident < 30 << 20, objects < 2000, handles <= 2) == (True,) * 3, lines


def test_a_closed_session_leaves_no_buffer_or_bind_group_though_the_collector_is_off(providers):
    holder = wgrt.InferenceSession(OUTER, providers=providers)
    context, groups, binder = holder._context, set(), holder._context.binder()

    def counting(*args):
        groups.add(number := object())
        return context.driver.ffi.gc(binder(*args), lambda _: groups.remove(number))

    context.binder = lambda: counting
    gc.collect()
    gc.disable()
    try:
        before = context.storage.bytes - context.storage.idle_bytes
        session = wgrt.InferenceSession(SOFTMAX, providers=providers)
        for length in (5, 0, 900):
            session.run(None, {"x": normal(3, length)})
        assert groups
        del session
        context.storage.trim(0)
        assert (groups, context.storage.bytes) == (set(), before)
    finally:
        gc.enable()


def test_plans_shapes_and_pipelines_are_bounded(providers, monkeypatch):
    for module, name in [(plans, "MAX_PLANS"), (stage, "REMEMBERED_SHAPES"), (pipelines, "CAPACITY")]:
        monkeypatch.setattr(module, name, 2)
    data = model("(float[A, B, C, D] x, int64[1] axis) => (y) { y = ReduceMax(x, axis) }")
    session = wgrt.InferenceSession(data, providers=providers)
    for axis in (0, 1, 2, 3, 0):
        for x in (normal(2, 3, 2, n) for n in range(2, 6)):
            np.testing.assert_array_equal(session.run(None, {"x": x, "axis": [axis]})[0], x.max(axis, keepdims=True))
    replays = session._plans.replays
    assert len(replays) == len(replays[0]._stages[-1]._sized) == len(context_of(providers).pipelines._cache) == 2


def test_every_cache_of_a_function_is_bounded_or_has_few_keys(device):
    wgrt.InferenceSession(SOFTMAX, providers=device)
    modules = [module for name, module in sys.modules.items() if name.startswith("wgrt.")]
    caches = {x for module in modules for x in vars(module).values() if hasattr(x, "cache_info")}
    unbounded = [x.__wrapped__ for x in caches if x.cache_info().maxsize is None]
    keys = {kind for x in unbounded for name, kind in x.__annotations__.items() if name != "return"}
    assert max(x.cache_info().maxsize or 0 for x in caches) == 4096
    assert keys <= {"np.dtype", "int", "str"}  # element types, their codes and names, drivers, adapters and templates


def outer(session, rows, columns):
    feeds = {"a": np.broadcast_to(np.float32(1), (rows, 1)), "b": np.broadcast_to(np.float32(2), (1, columns))}
    assert (session.run(None, feeds)[0] == np.full((rows, columns), 3)).all()


@pytest.mark.parametrize(("rows", "columns"), [(10**5, 10**5), (10**6, 10**6), (2**31, 2), (2**40, 1)])
def test_a_tensor_that_no_buffer_can_hold_is_refused_with_its_size(rows, columns, both_drivers):
    session = wgrt.InferenceSession(OUTER, providers=both_drivers)
    with pytest.raises(wgrt.OutOfMemory, match=rf"shape \[{rows}, .*\d,\d\d\d"):
        outer(session, rows, columns)
    outer(session, 3, 4)


REFUSALS = {
    "dawn": ("GPUOutOfMemoryError", "VK_ERROR_OUT_OF_DEVICE_MEMORY"),
    "wgpu": ("GPUValidationError", "Caused by:\n  In wgpuDeviceCreateBuffer\n    Not enough memory left."),
}


@pytest.fixture
def budget(providers, monkeypatch):
    """A context whose device has 6 MB for tensors. Lavapipe itself never refuses an allocation."""
    context = wgrt.InferenceSession(OUTER, providers=providers)._context
    plain, context.refusals = context.device.create_buffer, 0
    kind, words = REFUSALS[context.driver.name]

    def create_buffer(*, size, usage):
        if usage & context.driver.api.BufferUsage.STORAGE and context.storage.bytes + size > 6_000_000:
            context.refusals += 1
            raise getattr(context.driver.api, kind)(words)
        return plain(size=size, usage=usage)

    monkeypatch.setattr(context.device, "create_buffer", create_buffer)
    return context


def test_a_full_device_is_emptied_of_idle_buffers_and_dropped_sessions_and_tried_again(budget, providers):
    gc.disable()
    try:
        for rows in (1000, 1200, 900):
            cycle = [wgrt.InferenceSession(OUTER, providers=providers)]
            cycle.append(cycle)
            outer(cycle[0], rows, 1000)
    finally:
        gc.enable()
    assert budget.refusals == 2


def test_a_run_or_a_model_that_does_not_fit_is_an_error_and_the_process_goes_on(budget, providers):
    session = wgrt.InferenceSession(OUTER, providers=providers)
    with pytest.raises(wgrt.OutOfMemory, match=r"no room for 8,000,000 more bytes. wgrt holds [\d,]+ on it"):
        outer(session, 2000, 1000)
    assert budget.refusals == 2
    large = model("(int64[N] i) => (y, z) { y = Gather(a, i) z = Gather(b, i) }", a=normal(10**6), b=-normal(10**6))
    with pytest.raises(wgrt.OutOfMemory, match="no room for 4,000,000 more bytes"):
        wgrt.InferenceSession(large, providers=providers)
    outer(session, 1200, 1000)


def test_a_real_refusal_by_dawn_is_recognised(fresh_device):
    context = wgrt.InferenceSession(OUTER, providers=fresh_device(driver="dawn", validation="disabled"))._context
    with pytest.raises(MemoryError):
        context.driver.buffer(context.device, 1 << 63, context.driver.api.BufferUsage.STORAGE)


def test_any_allocation_may_fail(providers, monkeypatch):
    holder = wgrt.InferenceSession(OUTER, providers=providers)
    context, plain = holder._context, holder._context._allocate

    def allocate(*args):
        if next(allocations) == failing:
            raise wgrt.OutOfMemory("no room")
        return plain(*args)

    monkeypatch.setattr(context, "_allocate", allocate)
    for failing in count():
        allocations = count()
        for pool in context.pools:
            pool.trim(0)
        try:
            outer(holder, 70_000 * (failing + 1), 2)
            break
        except wgrt.OutOfMemory:
            outer(holder, 5, 2)
    assert failing > 2


def test_a_tensor_on_the_host_has_a_limit_too(device):
    data = model("(double x, int64[2] shape) => (y) { t = Expand(x, shape) y = Neg(t) }")
    session = wgrt.InferenceSession(data, providers=device)
    with pytest.raises(wgrt.OutOfMemory, match=r"float64 tensor of shape \[100000, 100000\]"):
        session.run(None, {"x": 1.0, "shape": [10**5] * 2})
    assert session.run(None, {"x": 1.0, "shape": [1, 2]})[0].tolist() == [[-1, -1]]
