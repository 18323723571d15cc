"""Attention for one token, with the rotation of its query and the growth of its cache in the same dispatch."""

import numpy as np
import pytest
from generate.models import greedy, grouped, prompt_of
from helpers import assert_close, check, kernels_run, model, normal, reference

import wgrt
from wgrt.generate import Generator
from wgrt.kernels.attention.decode import KEYS, LONG

pytestmark = pytest.mark.usefixtures("checked_accesses")


def spelled_out(width, kind="float", outputs="y, k, v", keys="Concat<axis = 2>(past_k, new_k)"):
    return model(
        f"""({kind}[B, 2, 3, {width}] x, {kind}[B, 2, P, {width}] past_k, {kind}[B, 2, P, {width}] past_v)
        => ({outputs}) {{
            a, b, new_v = Split<axis = 2, num_outputs = 3>(x)
            q = Tanh(a)
            new_k = Neg(b)
            k = {keys}
            v = Concat<axis = 2>(past_v, new_v)
            t = Transpose<perm = [0, 1, 3, 2]>(k)
            scores = MatMul(q, t)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }}"""
    )


def draw(past, width, dtype=np.float32):
    caches = {
        name: normal(3, 2, past, width, scale=0.3, dtype=dtype, seed=ord(name[-1])) for name in ("past_k", "past_v")
    }
    return {"x": normal(3, 2, 3, width, dtype=dtype), **caches}


def test_pasts_around_the_edges_of_a_step(every_device):
    runs = [draw(past, 32) for past in (1, KEYS - 1, KEYS, LONG - 1, LONG, 2 * LONG)]
    session = check(spelled_out(32), *runs, providers=every_device)
    assert kernels_run(session, runs[0]) == ["attention decode"]
    assert kernels_run(session, runs[-1]) == ["attention decode", "attention merge"]


@pytest.mark.parametrize(
    ("width", "dtype", "fused"), [(4, "f4", True), (80, "f2", True), (256, "f4", True), (6, "f2", False)]
)
def test_widths_and_types(width, dtype, fused, device_named):
    feeds = draw(9, width, dtype)
    session = check(spelled_out(width, "float" if dtype == "f4" else "float16"), feeds, providers=device_named("dawn"))
    assert (len(kernels_run(session, feeds)) == 1) == fused


@pytest.mark.parametrize("outputs", ["y", "y, k", "y, q, v", "y, t"])
def test_any_of_its_steps_may_be_wanted(outputs, device):
    check(spelled_out(8, outputs=outputs), draw(9, 8), providers=device)


def test_a_new_column_is_no_cache(device):
    data = model(
        """(float[2, 1, 4] q, float[2, N, 3] past, float[2, N, 1] new, float[2, N, 4] v) => (y, k) {
            k = Concat<axis = 2>(past, new)
            t = Transpose<perm = [0, 2, 1]>(k)
            scores = MatMul(q, t)
            weights = Softmax(scores)
            y = MatMul(weights, v)
        }"""
    )
    feeds = {"q": normal(2, 1, 4), "past": normal(2, 5, 3), "new": normal(2, 5, 1), "v": normal(2, 5, 4)}
    check(data, feeds, providers=device)


def test_a_new_row_in_front_is_no_cache(device):
    check(spelled_out(8, keys="Concat<axis = 2>(new_k, past_k)"), draw(9, 8), draw(1, 8), providers=device)


@pytest.mark.parametrize(("room", "lengths"), [(6, [7, 7]), (6, [7, 3]), (12, [1, 9])])
def test_grouped_attention_with_rows_of_any_length(room, lengths, device_named):
    """A cache with room to spare gets its new row in the middle."""
    data = model(
        """(float[B, 1, 128] x, float[B, 2, P, D] past_k, float[B, 2, P, D] past_v, int32[B] last) => (y, k, v) {
            y, k, v = com.microsoft.GroupQueryAttention<num_heads = 4, kv_num_heads = 2, do_rotary = 1>
                (x, "", "", past_k, past_v, last, total, cos, sin)
        }""",
        total=np.int32(max(lengths)),
        cos=np.cos(normal(16, 8)),
        sin=np.sin(normal(16, 8)),
    )
    feeds = {"x": normal(2, 1, 128), "last": np.int32(lengths) - 1}
    feeds |= {"past_k": normal(2, 2, room, 16), "past_v": normal(2, 2, room, 16, seed=1)}
    session = wgrt.InferenceSession(data, providers=device_named("dawn"))
    got, want = session.run(None, feeds), reference(data).run(None, feeds)
    assert_close(got[0], want[0])
    for row, length in enumerate(lengths):  # what lies past a row's end is not defined
        for ours, theirs in zip(got[1:], want[1:]):
            assert_close(ours[row, :, :length], theirs[row, :, :length])
    with wgrt.profile() as profile:
        session.run(None, feeds)
    assert len(profile.kernels[-1].outputs) == 3


def test_a_generator_grows_its_cache_in_place_there(device_named, unchained, tmp_path):
    (tmp_path / "model.onnx").write_bytes(grouped())
    generator = Generator(tmp_path / "model.onnx", providers=device_named("dawn"))
    with wgrt.profile() as profile:
        assert list(generator.generate(prompt_of(5), 3)) == greedy(grouped(), prompt_of(5), 3)
    assert {len(kernel.outputs) for kernel in profile.kernels if kernel.name == "attention decode"} == {3}
