"""A run that repeats the one before is encoded while that one is awaited."""

import numpy as np
import pytest
from helpers import assert_close, model, normal, reference

import wgrt
from wgrt.device import recorder

LAYERS = 3 * recorder.FIRST_PIECE
DEEP = model(
    "(float[N, 32] x0) => (y) {"
    + " ".join(f"p{k} = MatMul(x{k}, w) x{k + 1} = Sin(p{k})" for k in range(LAYERS))
    + f" y = Add(x{LAYERS}, x0) }}",
    w=normal(32, 32, scale=0.15),
)

pytestmark = pytest.mark.usefixtures("unchained")


def test_runs_that_repeat_change_and_take_turns_are_each_right(both_drivers):
    sessions, truth = [wgrt.InferenceSession(DEEP, providers=both_drivers) for _ in range(2)], reference(DEEP)
    # The largest input goes through a staging buffer, whose copy must come before what was encoded earlier.
    for seed, rows in enumerate([8, 8, 8, 8, 9, 9, 9, 2100, 2100, 2100, 2100, 8, 8, 8]):
        feeds = {"x0": normal(rows, 32, seed=seed)}
        for session in sessions:
            assert_close(session.run(None, feeds)[0], truth.run(None, feeds)[0])


def test_a_repeated_run_encodes_nothing_before_its_last_submit(both_drivers, monkeypatch):
    session, feeds, events = wgrt.InferenceSession(DEEP, providers=both_drivers), {"x0": normal(8, 32)}, []
    (want,), _ = session.run(None, feeds), session.run(None, feeds)
    for name in "compute_pass", "flush":
        real = getattr(recorder.Recorder, name)
        monkeypatch.setattr(recorder.Recorder, name, lambda *args, n=name, f=real: (events.append(n), f(*args))[1])
    np.testing.assert_array_equal(session.run(None, feeds)[0], want)
    assert events == ["flush", "flush", "compute_pass", "compute_pass"]
