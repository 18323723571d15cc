"""The random operators."""

import numpy as np
import pytest
from helpers import model
from ops.nodes import run

import wgrt

COUNT = 1 << 16
SPREAD = 5 / COUNT**0.5  # five standard errors


@pytest.mark.parametrize("seed", [0.0, 1.0, 42.0])
def test_distributions(both_drivers, seed):
    (x,) = run(both_drivers, "RandomUniform", shape=[COUNT], low=-1.0, high=3.0, seed=seed)
    assert x.min() >= -1 and x.max() < 3
    assert abs(np.sort(x + 1) / 4 - np.arange(COUNT) / COUNT).max() < SPREAD / 2
    (y,) = run(both_drivers, "RandomNormalLike", x, mean=2.0, scale=3.0, seed=seed + 1)
    y = (y - 2) / 3
    assert abs(y.mean()) < SPREAD and abs(y.std() - 1) < SPREAD and abs((y**4).mean() - 3) < 10 * SPREAD
    for a, b in ((x[1:], x[:-1]), (x[256:], x[:-256]), (x, y), (x, abs(y))):
        assert abs(np.corrcoef(a, b)[0, 1]) < SPREAD


def test_bernoulli(device):
    chances = np.repeat(np.float32([[0], [0.3], [1]]), COUNT, 1)
    (y,) = run(device, "Bernoulli", chances, dtype=9, seed=3.0)
    assert not y[0].any() and y[2].all() and abs(y[1].mean() - 0.3) < SPREAD


def test_dropout_in_training(device):
    y, kept = run(device, "Dropout", np.ones(COUNT, "f4"), np.float32(0.75), np.bool_(True), seed=1, outputs=2)
    np.testing.assert_array_equal(y, 4 * kept)
    assert abs(kept.mean() - 0.25) < SPREAD


def test_only_a_seed_repeats(device):
    graph = """(float[n] x) => (float[n] a, float[n] b, float[n] c) {
        a = RandomNormalLike(x)  b = RandomNormalLike(x)  c = RandomNormalLike<seed=5.0>(x)
    }"""
    session = wgrt.InferenceSession(model(graph), providers=device)
    (a, b, c), (next_a, _, next_c) = (session.run(None, {"x": np.zeros(50, "f4")}) for _ in range(2))
    assert (a != b).all() and (a != next_a).all() and (c == next_c).all()
