"""Tokens are drawn with the chances that the settings define."""

import numpy as np
import pytest
from generate.models import greedy, grouped, lookup, prompt_of

CHANCES = np.array([0.1, 0.02, 0.4, 0.0, 0.25, 0.05, 0.18])
ROWS, STEPS = 250, 16


def fixed(chances):
    """A model that gives these chances after any token."""
    logits = np.log(chances, out=np.full(len(chances), -np.inf), where=chances > 0)
    return lookup(np.tile(logits + 2, (len(chances), 1)))


def assert_drawn_from(tokens, weights):
    """Each count is within four standard deviations, which is exact for a chance of 0 or 1."""
    chances, counts = weights / weights.sum(), np.bincount(np.ravel(tokens), minlength=len(weights))
    allowed = 4 * np.sqrt(counts.sum() * chances * (1 - chances))
    assert (abs(counts - counts.sum() * chances) <= allowed).all(), (counts / counts.sum(), chances)


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"temperature": 1}, range(7)),
        ({"temperature": 0.5}, range(7)),
        ({"temperature": 3}, range(7)),
        ({"temperature": 1e-4}, [2]),
        ({"temperature": 0, "top_k": 3, "top_p": 0.9}, [2]),
        ({"temperature": 1, "top_k": 1}, [2]),
        ({"temperature": 2, "top_k": 3}, [2, 4, 6]),
        ({"temperature": 1, "top_k": 2**40}, range(7)),
        ({"temperature": 1, "top_p": 0.66}, [2, 4, 6]),
        ({"temperature": 1, "top_p": 0.64}, [2, 4]),
        ({"temperature": 0.5, "top_p": 0.66}, [2, 4]),
        ({"temperature": 1, "top_p": 1e-60}, [2]),
        ({"temperature": 1, "top_k": 3, "top_p": 0.7}, [2, 4]),
    ],
    ids=str,
)
def test_distribution(settings, kept, shared):
    tokens = list(shared(fixed(CHANCES)).generate([[0]] * ROWS, STEPS, seed=1, **settings))
    weights = (CHANCES / CHANCES.max()) ** (1 / (settings["temperature"] or 1))
    assert_drawn_from(tokens, weights * np.isin(range(7), kept))


@pytest.mark.parametrize("settings", [{}, {"top_k": 50}, {"top_p": 0.99}], ids=str)
def test_a_large_vocabulary(settings, shared):
    likely, logits = [0, 255, 256, 4097, 20010], np.full((20011, 1), -30.0)
    logits[likely, 0] = np.log([1, 2, 3, 4, 5])
    data = lookup(np.zeros((len(logits), 1)), bias=logits[:, 0])
    tokens = list(shared(data).generate([[0]] * 4, 40, temperature=1, seed=2, **settings))
    assert set(np.ravel(tokens)) == set(likely)
    assert_drawn_from(np.searchsorted(likely, tokens), np.arange(1.0, 6))


def test_a_seed_repeats_its_tokens_however_far_the_host_runs_ahead(shared, monkeypatch):
    generator = shared(fixed(CHANCES))

    def draw(seed):
        return list(generator.generate([0], 60, temperature=1, seed=seed))

    first = draw(5)
    monkeypatch.setattr("wgrt.generate.generator.MAX_AHEAD", 1)
    assert first == draw(5)
    assert len({tuple(tokens) for tokens in (first, draw(6), draw(None), draw(None))}) == 4


def test_the_penalty_counts_each_token_once_and_on_both_sides_of_zero(shared):
    tokens = list(shared(fixed(CHANCES)).generate([[2, 0, 2]] * 3000, 1, temperature=1, repetition_penalty=3, seed=3))
    weights = CHANCES * np.e**2
    weights[2], weights[0] = weights[2] ** (1 / 3), weights[0] ** 3
    assert_drawn_from(tokens, weights)


def test_greedy_output_with_a_penalty(shared):
    prompts = [prompt_of(6), prompt_of(2)]
    rows = zip(*shared(grouped()).generate(prompts, 20, repetition_penalty=1.7))
    assert list(map(list, rows)) == [greedy(grouped(), prompt, 20, penalty=1.7) for prompt in prompts]
    assert greedy(grouped(), prompts[0], 20, penalty=1.7) != greedy(grouped(), prompts[0], 20)


def test_the_first_of_equal_logits_wins(shared):
    assert list(shared(fixed(np.array([0.2, 0.4, 0.4]))).generate([0], 3)) == [1, 1, 1]
