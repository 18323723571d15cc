"""However a mask is written, attention gives the same result, and skips the keys past it where that is safe."""

import numpy as np
import pytest
from helpers import check, model, normal, templates_run

LOWEST = np.finfo(np.float32).min
QUERIES, KEYS = 40, 100

# Each has the steps from `s` to `scores`, and says whether keys can be skipped.
MASKINGS = {
    "where": ("scores = Where(seen, s, lowest)", True),
    "where not": ("hidden = Not(seen) scores = Where(hidden, lowest, s)", True),
    "added": ("mask = Where(seen, zero, lowest) scores = Add(mask, s)", True),
    "clamped": ("mask = Where(seen, zero, lowest) sum = Add(s, mask) scores = Max(sum, lowest)", True),
    "with padding": ("early = Where(seen, s, lowest) scores = Add(early, padding)", True),
    "padding alone": ("scores = Add(s, padding)", False),
    "too weak": ("scores = Where(seen, s, zero)", False),
    "undone": ("early = Where(seen, s, lowest) scores = Tanh(early)", False),
    "by the scores": ("kept = Less(zero, s) scores = Where(kept, s, lowest)", False),
    "after a factor": ("scaled = Mul(s, factor) scores = Where(seen, scaled, lowest)", False),
}


def attention(masking):
    return model(
        f"""(float[2, 2, {QUERIES}, 8] q, float[2, 2, 8, {KEYS}] k, float[2, 2, {KEYS}, 8] v,
             int32[2, 1, {QUERIES}, 1] places, float[2, 1, 1, {KEYS}] padding, float[2, 1, 1, {KEYS}] factor) => (y) {{
            s = MatMul(q, k)
            seen = LessOrEqual(numbers, places)
            {masking}
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }}""",
        numbers=np.arange(KEYS, dtype=np.int32),
        zero=np.float32(0),
        lowest=LOWEST,
    )


def draw():
    """The second batch is padded on the left, so that its first queries see no key at all."""
    padding = np.zeros((2, 1, 1, KEYS), np.float32)
    padding[1, ..., :5] = LOWEST
    places = np.tile(np.arange(QUERIES, dtype=np.int32)[:, None], (2, 1, 1, 1))
    feeds = {"q": normal(2, 2, QUERIES, 8), "k": normal(2, 2, 8, KEYS), "v": normal(2, 2, KEYS, 8)}
    return feeds | {"places": places, "padding": padding, "factor": normal(2, 1, 1, KEYS)}


@pytest.mark.parametrize("name", MASKINGS)
def test_keys_are_skipped_only_where_they_have_no_weight(name, both_drivers):
    (masking, skips), feeds = MASKINGS[name], draw()
    session = check(attention(masking), feeds, providers=both_drivers)
    assert templates_run(session, feeds)[-1] == "attention"
    feeds["v"][0, :, -1] = np.nan
    assert np.isfinite(session.run(None, feeds)[0]).all() == skips


@pytest.mark.parametrize("name", ["where", "added"])
def test_a_mask_made_from_positions_is_never_stored(name, device):
    session = check(attention(MASKINGS[name][0]), draw(), providers=device)
    (stage,) = session._plans.replays[0].plan.stages
    assert max(tensor.shape[-1] for dispatch in stage.dispatches for tensor in dispatch.writes) == 8
