"""Ctrl-C."""

import sys
from contextlib import suppress
from inspect import CO_GENERATOR
from itertools import count
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import model

import wgrt
from wgrt.device.pool import Buffer, Pool

ENDLESS = model(
    """(int64 trips, float[N] x) => (y) {
        y = Loop(trips, "", x) <body = step (int64 i, bool go, float[N] a) => (bool on, float[N] b) {
            on = Identity(go)
            b = Neg(a)
        }>
    }"""
)
PRODUCTS = model(  # much work for the device, and next to nothing to transfer
    "(float[N, 1] c) => (y) { r = Transpose(c) a0 = Mul(c, r) "
    + "".join(f"a{k + 1} = MatMul(a{k}, a0) " for k in range(20))
    + "y = ReduceMax(a20) }"
)


def test_every_ctrl_c_ends_an_endless_loop_and_the_session_goes_on(program):
    lines = program(
        """
        import gc
        session, stopped = wgrt.InferenceSession("endless.onnx"), 0
        for length in range(1, 8):  # Python drops a Ctrl-C that lands in a destructor, so leave none to be run
            session.run(None, {"trips": 9, "x": np.ones(length, "f")})
        gc.collect()
        signal.signal(signal.SIGALRM, signal.default_int_handler)  # Ctrl-C's handler, on a signal that has a timer
        for k in range(150):
            x = np.full(1 + k % 7, k, "f")
            assert np.array_equal(session.run(None, {"trips": 3, "x": x})[0], -x)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.001 + k * 0.00003, 20)
                session.run(None, {"trips": 2**63 - 1, "x": x[:3]})
            except KeyboardInterrupt:
                signal.setitimer(signal.ITIMER_REAL, 0)
                stopped += 1
        print(stopped)
        """,
        endless=ENDLESS,
    )
    assert lines == ["150"]


def test_ctrl_c_does_not_wait_for_the_device_to_finish(program):
    """The runs grow until one outlasts the signal. A wait that ignores signals never leaves the mapping unanswered."""
    lines = program(
        """
        session, edge = wgrt.InferenceSession("products.onnx"), 64
        driver = session._context.driver
        plain = driver.map

        def waiting(device, buffer, mode, size):
            signal.setitimer(signal.ITIMER_REAL, 0.02 * (mode == "READ"))
            try:
                return plain(device, buffer, mode, size)
            finally:
                signal.setitimer(signal.ITIMER_REAL, 0)

        signal.signal(signal.SIGALRM, signal.default_int_handler)
        driver.map, largest = waiting, 1024 if session._context.device.adapter.info["adapter_type"] == "CPU" else 16384
        while edge < largest and driver._listeners[-1].statuses:
            edge *= 2
            try:
                session.run(None, {"c": np.full((edge, 1), edge**-0.5, "f")})
            except KeyboardInterrupt:
                pass
        signal.signal(signal.SIGALRM, lambda *_: None)
        print("finished" if driver._listeners[-1].statuses else "still busy")
        del driver.map
        print(session.run(None, {"c": [[2]]})[0].item())
        """,
        products=PRODUCTS,
    )
    assert lines == ["still busy", str(4.0**21)]


class Interrupter:
    """Raises where Python may look for signals: at the start of one of our functions, or after a call that it made."""

    def __init__(self, place):
        self.left = place

    def __call__(self, frame, event, _):
        ours = frame.f_globals.get("__name__", "").startswith("wgrt") and not frame.f_code.co_flags & CO_GENERATOR
        if ours and event in ("call", "return", "c_return"):
            self.left -= 1
            if self.left == -1:
                raise KeyboardInterrupt


@pytest.mark.parametrize(("length", "where"), [(9, "cpu"), (9, "webgpu"), (70_000, "cpu")])
def test_a_run_may_be_cut_short_at_any_place(length, where, providers):
    data = model("(int64[N] ids) => (y) { rows = Gather(table, ids) y = Neg(rows) }", table=np.arange(99, dtype="f"))
    session = wgrt.InferenceSession(data, providers=providers)

    def run(ids):
        np.testing.assert_array_equal(session.run(None, {"ids": ids})[0], -np.float32(ids))

    def is_cut_short(ids, place):
        sys.setprofile(Interrupter(place))
        try:
            session.run(None, {"ids": ids})
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    for place in count():
        old = (np.arange(length) + place) % 99
        new = wgrt.OrtValue.ortvalue_from_numpy(np.pad(old, 3), where, providers[0][1]["device_id"])
        run(old)
        if not is_cut_short(new, place):
            break
        run(new if where == "webgpu" else old)  # which finds stale bind groups, or stale sizes
    assert place > 100


def test_a_pool_keeps_count_wherever_it_is_cut_short():
    for place in range(150):
        pool = Pool(lambda size: Buffer(Mock(size=size)), "exact", 1 << 20)
        leases = [pool.acquire(size) for size in (16, 16, 16, 32)]
        with suppress(KeyboardInterrupt):
            sys.setprofile(Interrupter(place))
            leases.clear(), pool.acquire(16), pool.trim(0)
        sys.setprofile(None)
        pool.trim(0)
        assert pool.idle_bytes == 0
