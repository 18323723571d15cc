from unittest.mock import Mock

import pytest
from helpers import check, model, normal

from wgrt.device.pool import Buffer, Pool, bucket

POLICIES = ["none", "lazy", "exact", "bucket"]


def pool_of(policy, **options):
    return Pool(lambda size: Buffer(Mock(size=size)), policy, 1 << 30, **options)


@pytest.mark.parametrize(
    ("policy", "second", "reused", "held"),
    [
        ("none", 8000, False, 8000),
        ("lazy", 8000, False, 16000),
        ("exact", 8000, True, 8000),
        ("exact", 8016, False, 16016),
        ("bucket", 8016, True, 8192),
        ("bucket", 16000, False, 8192 + 16384),
    ],
)
def test_what_becomes_of_a_returned_buffer(policy, second, reused, held):
    pool = pool_of(policy)
    first = pool.acquire(8000).buffer
    lease = pool.acquire(second)
    assert (lease.buffer is first, pool.bytes) == (reused, held)
    pool.trim()
    assert first.gpu.destroy.call_count == (policy in ("none", "lazy"))


@pytest.mark.parametrize("policy", POLICIES)
def test_a_buffer_in_use_is_neither_lent_again_nor_destroyed(policy):
    pool = pool_of(policy)
    first, second = pool.acquire(100), pool.acquire(100)
    pool.trim(0)
    assert first.buffer is not second.buffer
    assert not first.buffer.gpu.destroy.called


def test_idle_buffers_are_bounded_and_the_oldest_go_first():
    pool = pool_of("exact", max_idle=5000)
    buffers = [pool.acquire(size).buffer for size in (2048, 2064, 2080)]
    pool.trim()
    assert [buffer.gpu.destroy.called for buffer in buffers] == [True, False, False]


def test_a_bucket_wastes_at_most_an_eighth():
    assert all(size <= bucket(size, 1 << 30) <= size * 1.125 for size in range(2048, 1 << 24, 4093))


@pytest.mark.parametrize("driver", ["dawn", "wgpu"])
@pytest.mark.parametrize("policy", POLICIES)
def test_sessions_come_and_go_under_every_policy(driver, policy, fresh_device):
    providers = fresh_device(driver=driver, storage_pool=policy, uniform_pool=policy, query_pool=policy)
    data = model("(float[N, 8] x, float[M, 8] z) => (y) { t = Softmax<axis = 0>(x) y = Add(t, z) }")
    runs = [{"x": normal(n, 8), "z": normal(m, 8)} for n, m in [(9, 9), (900, 900), (9, 1), (0, 0), (9, 9), (900, 1)]]
    sessions = [check(data, *runs, providers=providers)]
    for _ in range(2):
        sessions = [check(data, *runs[::-1], providers=providers), *sessions][:2]
