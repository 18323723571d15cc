"""The three ways to sort, through TopK, against NumPy's stable sort."""

import numpy as np
import pytest
from helpers import kernels_run, model

import wgrt


def sorter(kind, providers, largest=0):
    graph = f"({kind}[R,N] x, int64[1] k) => (int64[R,K] places) {{ top, places = TopK<largest = {largest}>(x, k) }}"
    return wgrt.InferenceSession(model(graph), providers=providers)


def assert_sorts(session, x, count=None, largest=0):
    count = x.shape[1] if count is None else count
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    want = np.argsort(-ranks if largest else ranks, kind="stable")[:, :count]
    (got,) = session.run(None, {"x": x, "k": np.array([count])})
    np.testing.assert_array_equal(got, want, f"{count} of {x.shape}")


def keys(rng, dtype, *shape):
    """Any bits at all, with many ties."""
    pool = rng.integers(0, 256, (1 + shape[-1] // 2, np.dtype(dtype).itemsize), np.uint8).view(dtype).reshape(-1)
    if pool.dtype.kind == "f":
        pool = np.concatenate([pool, np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)])
    return rng.choice(pool, shape)


def test_every_length_around_an_edge(every_device):
    session, rng = sorter("int32", every_device), np.random.default_rng(0)
    for length in [n + step for n in (1, 32, 256, 1024, 2048, 4096, 5120) for step in (-1, 0, 1)]:
        assert_sorts(session, keys(rng, np.int32, 17 if length < 40 else 3, length))


def test_a_long_row(both_drivers):
    assert_sorts(sorter("float", both_drivers), keys(np.random.default_rng(1), np.float32, 1, 270_001))


@pytest.mark.parametrize(
    ("kind", "largest"),
    [("float", 1), ("float16", 0), ("int64", 1), ("uint64", 0), ("uint32", 1), ("int8", 0), ("uint16", 1)],
)
def test_every_kind_of_key(both_drivers, kind, largest):
    session, rng = sorter(kind, both_drivers, largest), np.random.default_rng(2)
    for length, count in (200, 200), (4500, 4500), (4500, 9):
        assert_sorts(session, keys(rng, "float32" if kind == "float" else kind, 2, length), count, largest)


def test_selecting_a_few(every_device):
    session, rng = sorter("float", every_device, largest=1), np.random.default_rng(3)
    for length, count in (1025, 1), (1537, 384), (1537, 385), (8192, 5), (8193, 384), (70_000, 50):
        x = keys(rng, np.float32, 3, length)
        x[1], x[2] = np.arange(length), -np.inf  # every key beats those before it; no key does
        assert_sorts(session, x, count, largest=1)


def test_a_few_of_a_long_row_take_two_launches(device):
    feeds = {"x": np.zeros((1, 50_000), np.float32), "k": np.array([40])}
    assert kernels_run(sorter("float", device), feeds) == ["select", "select", "map"]


def test_many_short_rows_need_no_room_for_a_radix_sort(device):
    assert_sorts(sorter("int32", device), keys(np.random.default_rng(4), np.int32, 270_000, 2))
