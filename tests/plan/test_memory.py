import random
from itertools import combinations

import numpy as np
import pytest
from helpers import context_of, model, normal
from networks import encoder, tokens

import wgrt
from wgrt.ir import dtypes, graph
from wgrt.kernels.chain import join
from wgrt.plan.memory import share_buffers


@pytest.mark.parametrize("seed", range(5))
def test_tensors_share_a_buffer_only_if_their_lives_do_not_overlap(seed):
    rng, lives = random.Random(seed), {}
    for k in range(60):
        lives[graph.Input((rng.randint(1, 999),), dtypes.F32, (), f"t{k}")] = (k, k + rng.choice([0, 1, 1, 2, 9]))
    groups = share_buffers(lives)
    assert sorted(lives[tensor] for group in groups for tensor in group) == sorted(lives.values())
    assert len(groups) < len(lives) / 4
    for group in groups:
        assert all(a[1] < b[0] for a, b in combinations(sorted(map(lives.get, group)), 2))


def peak_bytes(data, runs, providers):
    session = wgrt.InferenceSession(data, providers=providers)
    for feeds in runs:
        session.run(None, feeds)
    return context_of(providers).storage.peak_bytes


def test_an_encoder_stays_near_its_weights_and_live_activations(fresh_device):
    layers, width, batch, length = 4, 64, 8, 64
    weights = 4 * layers * 12 * width * width
    live = 4 * batch * length * width * (1 + 4 + 1)  # the residual, the wide layer, and the result of narrowing it
    runs = [tokens(b, length) for b in range(1, batch + 1)]
    assert peak_bytes(encoder(layers, width), runs, fresh_device()) <= 1.25 * (weights + live)


@pytest.mark.parametrize("steps_in_a_dispatch", [1, join.MAX_STEPS])
def test_a_run_of_products_needs_two_activations(steps_in_a_dispatch, fresh_device, monkeypatch):
    monkeypatch.setattr(join, "MAX_STEPS", steps_in_a_dispatch)
    weights = {f"w{k}": normal(64, 64, scale=0.1, seed=k) for k in range(8)}
    steps = "\n".join(f"t{k + 1} = MatMul(t{k}, w{k})" for k in range(8))
    x = np.ones((2000, 64), np.float32)
    peak = peak_bytes(model(f"(float[N, 64] t0) => (t8) {{ {steps} }}", **weights), [{"t0": x}], fresh_device())
    assert peak <= 1.25 * (8 * weights["w0"].nbytes + 2 * x.nbytes)
