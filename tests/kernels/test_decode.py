"""Attention for one query."""

import numpy as np
import pytest
from helpers import assert_close, check, kernels_run, normal
from networks import masked_attention

import wgrt
from wgrt.kernels.attention.decode import KEYS, LONG, MANY_HEADS, SPAN

pytestmark = pytest.mark.usefixtures("checked_accesses")

WHOLE, SPLIT = ["attention decode"], ["attention decode", "attention merge"]


def masked(depth, width, kind="float", **options):
    return masked_attention(kind, depth, width, queries=1, **options)


def draw(keys, depth, width, batch=2, dtype=np.float32):
    mask = np.where(normal(batch, 1, 1, keys) > 1, -np.inf, 0).astype(dtype)
    mask[..., -1] = 3  # the last key counts for much, so losing it shows
    shapes = {"q": (1, depth), "k": (keys, depth), "v": (keys, width)}
    return {"mask": mask} | {n: normal(batch, 2, *s, dtype=dtype, seed=ord(n)) for n, s in shapes.items()}


def test_lengths_around_every_edge(both_drivers):
    lengths = [2, 3, *(edge + step for edge in (KEYS, SPAN, LONG, 2 * SPAN, 3 * SPAN) for step in (-1, 0, 1))]
    session = check(masked(32, 32), *(draw(keys, 32, 32) for keys in [1, *lengths]), providers=both_drivers)
    assert kernels_run(session, draw(LONG, 32, 32)) == WHOLE
    assert kernels_run(session, draw(LONG + 1, 32, 32)) == SPLIT


@pytest.mark.parametrize(("depth", "width"), [(4, 4), (7, 18), (80, 80), (128, 128), (256, 256)])
def test_head_sizes(depth, width, device_named):
    runs = [draw(keys, depth, width) for keys in (KEYS + 5, LONG + 5)]
    session = check(masked(depth, width), *runs, providers=device_named("dawn"))
    assert [kernels_run(session, feeds) for feeds in runs] == [WHOLE, SPLIT]


def test_float16(both_drivers):
    runs = [draw(keys, 16, 16, dtype=np.float16) for keys in (9, LONG + 5)]
    check(masked(16, 16, "float16"), *runs, providers=both_drivers)


def test_many_heads_are_not_split(device):
    feeds = draw(LONG + 1, 4, 4, batch=MANY_HEADS // 2 + 1)
    assert kernels_run(check(masked(4, 4), feeds, providers=device), feeds) == WHOLE


@pytest.mark.parametrize("hidden", [-np.inf, np.finfo(np.float32).min, -1e4])
def test_whole_steps_and_parts_may_be_masked(hidden, device):
    runs = [draw(keys, 32, 32) for keys in (LONG, 3 * SPAN)]
    for feeds in runs:
        feeds["mask"][0, ..., : SPAN + 9] = feeds["mask"][1, ..., 9:] = hidden
    check(masked(32, 32), *runs, providers=device)


@pytest.mark.parametrize(
    ("after", "result"),
    [("weights = Identity(soft)", np.nan), ("bad = IsNaN(soft) weights = Where(bad, zero, soft)", 0)],
)
def test_a_query_with_no_key(after, result, device):
    session = wgrt.InferenceSession(masked(32, 32, after=after), providers=device)
    for keys in 5, LONG + 5:
        feeds = draw(keys, 32, 32)
        feeds["mask"][0] = -np.inf
        (y,) = session.run(None, feeds)
        assert_close(y[0], np.full_like(y[0], result))
        assert np.isfinite(y[1]).all()
