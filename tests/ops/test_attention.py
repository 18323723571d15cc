"""Attention and rotary embeddings, in the default domain and in ONNX Runtime's."""

import numpy as np
import pytest
from helpers import assert_close, kernels_run
from ops.nodes import Fixed, compare, integers, normal, one_node, pick, run

import wgrt

BATCH, HEADS, LENGTH, PAST, HEAD = 2, 4, 5, 3, 8
HIDDEN = HEADS * HEAD


def padding_mask(rng, total):
    lengths = rng.integers(1, total + 1, BATCH).astype("i4")
    square = (rng.random((BATCH, LENGTH, total)) < 0.7).astype("i4") | (np.arange(total) == 0)
    return [None, lengths, (np.arange(total) < lengths[:, None]).astype("i4"), square]


@pytest.mark.parametrize("number", range(8))
def test_attention(device, rng, number):
    shared, past = pick(rng, 1, 2, 4), pick(rng, 0, PAST)
    q, k, v = normal(rng, BATCH, HEADS, LENGTH, HEAD), *(normal(rng, BATCH, shared, LENGTH, n) for n in (HEAD, 12))
    pasts = [normal(rng, BATCH, shared, past, n) for n in (HEAD, 12)] if past else []
    bias = normal(rng, *pick(rng, (), (BATCH, 1), (1, HEADS)), LENGTH, past + LENGTH)
    attributes = {"is_causal": pick(rng, 0, 1), "softcap": pick(rng, None, 2.0), "scale": pick(rng, None, 0.2)}
    if number % 2:
        q, k, v = (x.swapaxes(1, 2).reshape(BATCH, LENGTH, -1) for x in (q, k, v))
        attributes |= {"q_num_heads": HEADS, "kv_num_heads": shared}
    mask = pick(rng, None, bias, bias > -1)
    compare(device, "Attention", q, k, v, mask, *pasts, opset=23, outputs=3 if past else 1, **attributes)


@pytest.mark.parametrize("interleaved", [0, 1])
@pytest.mark.parametrize("turned", [4, HEAD])
def test_rotary_embedding(device, rng, interleaved, turned):
    x, places = normal(rng, BATCH, LENGTH, HIDDEN), rng.integers(20, size=(BATCH, LENGTH))
    tables = Fixed(normal(rng, 20, turned // 2)), Fixed(normal(rng, 20, turned // 2))
    attributes = {"interleaved": interleaved, "num_heads": HEADS, "rotary_embedding_dim": turned}
    compare(device, "RotaryEmbedding", x, *tables, places, opset=23, **attributes)
    compare(device, "com.microsoft.RotaryEmbedding", x, np.int64([7]), *tables, **attributes)
    compare(
        device, "com.microsoft.RotaryEmbedding", normal(rng, BATCH, HEADS, LENGTH, HEAD), places, *tables, **attributes
    )
    if turned == HEAD:
        compare(device, "com.microsoft.RotaryEmbedding", x, places, *tables, interleaved=interleaved)


@pytest.mark.parametrize("kind", range(5))
@pytest.mark.parametrize("past", [0, PAST])
def test_projected_attention(device, rng, kind, past):
    x, w, bias = normal(rng, BATCH, LENGTH, 12), Fixed(normal(rng, 12, 3 * HIDDEN) / 3), Fixed(normal(rng, 3 * HIDDEN))
    mask = [*padding_mask(rng, past + LENGTH), np.int32([4, 5, 0, 0] if past else [4, 5, 1, 2])][kind]
    rest = (normal(rng, 2, BATCH, HEADS, past, HEAD),) if past else (None, normal(rng, 1, HEADS, LENGTH, LENGTH))
    attributes = {"num_heads": HEADS, "unidirectional": int(past > 0), "outputs": 2 if past else 1}
    compare(device, "com.microsoft.Attention", x, w, bias, mask, *rest, **attributes)


def test_projections_of_different_widths(device, rng):
    inputs = normal(rng, BATCH, LENGTH, 12), Fixed(normal(rng, 12, 40) / 3), Fixed(normal(rng, 40))
    compare(device, "com.microsoft.Attention", *inputs, num_heads=2, qkv_hidden_sizes=[16, 16, 8], scale=0.3)


def test_quantised_attention(device, rng):
    x, w = integers(rng, "u1", BATCH, LENGTH, 12), Fixed(integers(rng, "u1", 12, 3 * HIDDEN))
    scales = np.float32(0.01), Fixed(rng.uniform(0.003, 0.005, 3 * HIDDEN).astype("f4"))
    inputs = x, w, Fixed(normal(rng, 3 * HIDDEN)), *scales, np.int32([3, 5]), np.uint8(120), Fixed(np.uint8(131))
    compare(device, "com.microsoft.QAttention", *inputs, num_heads=HEADS)


@pytest.mark.parametrize("kind", range(4))
@pytest.mark.parametrize("past", [0, PAST])
def test_multi_head_attention(device, rng, kind, past):
    new = LENGTH if past else 7
    inputs = normal(rng, BATCH, LENGTH, HIDDEN), *normal(rng, 2, BATCH, new, HIDDEN), Fixed(normal(rng, 3 * HIDDEN))
    rest = padding_mask(rng, past + new)[kind], pick(rng, None, normal(rng, BATCH, 1, LENGTH, past + new))
    pasts = normal(rng, 2, BATCH, HEADS, past, HEAD) if past else ()
    attributes = {"num_heads": HEADS, "unidirectional": int(past > 0), "outputs": 3 if past else 1}
    compare(device, "com.microsoft.MultiHeadAttention", *inputs, *rest, *pasts, **attributes)


def test_cross_attention_on_cached_keys(device, rng):
    query, cached = normal(rng, BATCH, LENGTH, HIDDEN), normal(rng, 2, BATCH, HEADS, 7, HEAD)
    compare(device, "com.microsoft.MultiHeadAttention", query, *cached, num_heads=HEADS)


@pytest.mark.parametrize("op_type", ["Attention", "com.microsoft.MultiHeadAttention"])
@pytest.mark.parametrize("dtype", ["f4", "f2"])
def test_the_scores_are_never_stored(device, rng, op_type, dtype):
    q, k, v = normal(rng, 3, BATCH, 40, HIDDEN, dtype=dtype)
    if op_type == "Attention":
        rest, attributes = [rng.random((BATCH, 1, 40, 40)) < 0.9], {"q_num_heads": 4, "kv_num_heads": 2, "is_causal": 1}
        k, v = k[..., : HIDDEN // 2], v[..., : HIDDEN // 2]
    else:
        rest = [None, np.int32([30, 40]), normal(rng, 1, HEADS, 40, 40, dtype=dtype)]
        attributes = {"num_heads": HEADS, "unidirectional": 1}
    data, feeds = one_node(op_type, q, k, v, *rest, opset=23, symbolic=True, **attributes)
    names = kernels_run(wgrt.InferenceSession(data, providers=device), feeds)
    assert any("attention" in name for name in names), names
    assert not any("matmul" in name or "reduce" in name for name in names), names


@pytest.mark.parametrize("kind", ["f4", "?"])
def test_a_mask_of_one_column_broadcasts_until_opset_24_pads_it(device, rng, kind):
    q, k, v = (normal(rng, BATCH, HEADS, LENGTH, HEAD) for _ in range(3))
    mask = np.ones((LENGTH, 1), kind)
    for symbolic in (False, True):
        old, new = (run(device, "Attention", q, k, v, mask, opset=n, symbolic=symbolic)[0] for n in (23, 24))
        assert_close(old, run(device, "Attention", q, k, v, opset=23)[0])
        assert_close(new, np.broadcast_to(v[:, :, :1], v.shape))
