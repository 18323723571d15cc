"""Threads that share sessions and a device."""

import gc
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from helpers import model, normal

import wgrt
from wgrt import compute
from wgrt.engine import compiler, loops
from wgrt.ir import symbolic as sym

TABLE = np.arange(150, dtype=np.float32).reshape(50, 3)
LOOKUP = model(
    "(int64[B, N] ids, float[B, 1, 1] shift) => (y) { rows = Gather(table, ids) y = Add(rows, shift) }", table=TABLE
)
NEGATE = model("(float[N] x) => (y) { y = Neg(x) }")
COUNT = model(
    """(int64 trips, float[N] x) => (y) {
        y = Loop(trips, , x) <body = step (int64 i, bool go, float[N] a) => (bool on, float[N] b) {
            on = Identity(go)
            b = Add(a, one)
        }>
    }""",
    one=np.float32(1),
)


def test_ten_thousand_runs_on_eight_threads_while_others_open_sessions_and_run_primitives(providers):
    shared, done = wgrt.InferenceSession(LOOKUP, providers=providers), threading.Event()

    def run_many(session, seed):
        rng, kept = np.random.default_rng(seed), []
        for number in range(1250):
            batch, length = rng.integers(1, 5), 8000 if number % 250 == 0 else rng.integers(0, 60)
            ids, shift = rng.integers(0, 50, (batch, length)), np.float32(rng.integers(0, 999, (batch, 1, 1)))
            if seed % 2 and number % 10 == 3:  # only some of the threads make mistakes
                with pytest.raises(wgrt.InvalidArgument, match="out of range"):
                    session.run(None, {"ids": np.pad(ids, [(0, 0), (0, 1)], constant_values=50), "shift": shift})
            kept.append((session.run(None, {"ids": ids, "shift": shift})[0], TABLE[ids] + shift))
        return kept

    def open_and_close(size):
        data = model(f"(float[N, {size}] x) => (y) {{ y = Mul(x, w) }}", w=normal(size))
        (y,) = wgrt.InferenceSession(data, providers=providers).run(None, {"x": normal(2, size)})
        np.testing.assert_array_equal(y, normal(2, size) * normal(size))

    def primitives(size):
        x = np.random.default_rng(size).integers(0, 99, size, np.int32)
        on_device = compute.tensor(x, device_id=providers[0][1]["device_id"])
        np.testing.assert_array_equal(compute.scan(on_device), np.cumsum(x))
        assert np.asarray(compute.reduce(on_device)) == x.sum()

    def meanwhile(work):
        rounds = 0
        while rounds < 3 or not done.wait(0.02):
            work(70 + rounds % 5)
            rounds += 1

    with ThreadPoolExecutor(11) as threads:
        others = [threads.submit(meanwhile, work) for work in (open_and_close, open_and_close, primitives)]
        try:
            results = list(threads.map(run_many, [shared] * 8, range(8)))
        finally:
            done.set()
        for other in others:
            other.result()
    del shared
    gc.collect()
    pairs = [pair for kept in results for pair in kept]
    for got, _ in pairs:
        got += 1
    assert len(pairs) == 10_000 and all(np.array_equal(got, want + 1) for got, want in pairs)


@pytest.mark.parametrize(("module", "name"), [(compiler, "compile_model"), (loops, "to_host")], ids=["compile", "loop"])
def test_other_sessions_run_while_one_compiles_or_loops(module, name, providers, monkeypatch):
    other, plain, answers = wgrt.InferenceSession(NEGATE, providers=providers), getattr(module, name), []

    def let_another_thread_run(*args):
        answers.append(threads.submit(other.run, None, {"x": [1]}).result(60)[0].item())
        return plain(*args)

    with ThreadPoolExecutor(1) as threads:
        monkeypatch.setattr(module, name, let_another_thread_run)
        assert wgrt.InferenceSession(COUNT, providers=providers).run(None, {"trips": 3, "x": [0]})[0] == [3]
    assert answers and set(answers) == {-1}


def test_threads_take_turns_in_a_session_that_has_a_loop(providers):
    session = wgrt.InferenceSession(COUNT, providers=providers)
    with ThreadPoolExecutor(4) as threads:
        results = threads.map(lambda n: session.run(None, {"trips": n, "x": [n] * n})[0], range(1, 25))
        assert [y.tolist() for y in results] == [[2 * n] * n for n in range(1, 25)]


def test_threads_that_compile_at_once_agree_on_what_is_equal():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as threads:
            first, *others = threads.map(lambda _: [sym.size(f"raced{k}") for k in range(20_000)], range(4))
    finally:
        sys.setswitchinterval(before)
    assert all(other == first for other in others)
