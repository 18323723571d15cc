"""The operators of language-model exports, against the CPU provider."""

import numpy as np
import pytest
from helpers import assert_close, model, reference
from ops.nodes import Fixed, integers, normal, one_node, run

import wgrt

pytestmark = pytest.mark.usefixtures("checked_accesses")

GQA = "com.microsoft.GroupQueryAttention"


def agree(providers, op_type, *inputs, tolerance=None, **options):
    data, feeds = one_node(op_type, *inputs, **options)
    (got,), (want,) = run(providers, op_type, *inputs, **options), reference(data).run(None, feeds)
    assert_close(got, want, tolerance)


@pytest.mark.parametrize(
    ("bits", "block", "k", "n", "extras", "dtype"),
    [
        (4, 32, 96, 24, "", "f4"),
        (4, 32, 96, 24, "packed bias", "f2"),
        (4, 16, 37, 5, "packed", "f4"),
        (4, 128, 300, 8, "float bias", "f4"),
        (4, 256, 40, 1, "", "f4"),
        (4, 16, 80, 12, "groups", "f4"),
        (4, 32, 64, 12, "fed", "f4"),
        (2, 32, 160, 8, "", "f4"),
        (2, 16, 75, 7, "packed", "f4"),
        (8, 64, 128, 8, "", "f4"),
        (8, 16, 41, 6, "packed bias", "f4"),
    ],
)
def test_matmul_nbits(bits, block, k, n, extras, dtype, rng, device):
    blocks = -(-k // block)
    zeros = integers(rng, "u1", n, -(-blocks * bits // 8)) if "packed" in extras else None
    weights = [
        integers(rng, "u1", n, blocks, block * bits // 8),
        normal(rng, n, blocks, dtype=dtype),
        rng.uniform(0, 2**bits, (n, blocks)).astype(dtype) if "float" in extras else zeros,
        rng.permutation(np.arange(k, dtype="i4") // block) if "groups" in extras else None,
        normal(rng, n, dtype=dtype) if "bias" in extras else None,
    ]
    weights = [w if w is None or "fed" in extras else Fixed(w) for w in weights]
    for rows, symbolic in ((1, 1), False), ((2, 9), True):
        a = normal(rng, *rows, k, dtype=dtype)
        agree(
            device, "com.microsoft.MatMulNBits", a, *weights, K=k, N=n, bits=bits, block_size=block, symbolic=symbolic
        )


def test_groups_choose_zero_points_too(rng, device):
    """The CPU provider departs from the definition when zero points are packed and there are groups."""
    codes, zeros, scales = integers(rng, "u1", 12, 5, 8), integers(rng, "u1", 12, 3), normal(rng, 12, 5)
    a, groups = normal(rng, 3, 80), rng.permutation(np.arange(80, dtype="i4") // 16)
    steps, middles = (np.stack([x & 15, x >> 4], -1).reshape(12, -1).astype("f4") for x in (codes, zeros))
    weights = map(Fixed, (codes, scales, zeros, groups))
    (y,) = run(device, "com.microsoft.MatMulNBits", a, *weights, K=80, N=12, block_size=16)
    assert_close(y, a @ ((steps - middles[:, groups]) * scales[:, groups]).T)


@pytest.mark.parametrize(("bits", "has_zeros"), [(4, False), (4, True), (8, False), (8, True), (2, False), (2, True)])
def test_gather_of_packed_bytes(bits, has_zeros, rng, device):
    table, scales = integers(rng, "u1", 11, 48 * bits // 8), normal(rng, 11, 3)
    zeros = Fixed(integers(rng, "u1", 11, -(-3 * bits // 8))) if has_zeros else None
    inputs = Fixed(table), np.array([[0, 10, -1], [3, 3, -11]]), Fixed(scales), zeros
    agree(device, "com.microsoft.GatherBlockQuantized", *inputs, bits=bits, block_size=16, symbolic=True)


@pytest.mark.parametrize(
    ("kind", "has_zeros", "gather_axis", "quantize_axis"),
    [("int4", False, 0, 1), ("uint4", False, 0, 1), ("uint4", True, 1, 1), ("int4", True, 1, 0)],
)
def test_gather_of_nibbles(kind, has_zeros, gather_axis, quantize_axis, rng, device):
    blocks = [19, 35]
    blocks[quantize_axis] = -(-blocks[quantize_axis] // 16)
    table, zeros = (Fixed(rng.integers(0, 16, shape).astype(kind)) for shape in ((19, 35), blocks))
    inputs = table, np.int32([18, 0, -2]), Fixed(normal(rng, *blocks)), zeros if has_zeros else None
    axes = {"gather_axis": gather_axis, "quantize_axis": quantize_axis}
    agree(device, "com.microsoft.GatherBlockQuantized", *inputs, block_size=16, **axes)


def attention_inputs(rng, pasts, count, room, *, packed=False, angles=0, bias=False, dtype="f4"):
    """Four heads of 32 that share two. Each row has so many tokens in a cache with `room` for them."""
    batch, total = len(pasts), max(pasts) + count
    parts = [normal(rng, batch, count, heads * 32, dtype=dtype) for heads in (4, 2, 2)]
    turns = rng.uniform(0, 7, (40, angles))
    return [
        *([np.concatenate(parts, 2), None, None] if packed else parts),
        *(normal(rng, batch, 2, room, 32, dtype=dtype) for _ in range(2)),
        np.int32(pasts) + count - 1,
        np.array(total, np.int32),
        *(Fixed(f(turns).astype(dtype)) if angles else None for f in (np.cos, np.sin)),
        None,
        normal(rng, batch, 1, count, total, dtype=dtype) if bias else None,
    ]


def attend(providers, inputs, **attributes):
    """Pairs of ours and the CPU provider's."""
    options = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, **attributes}
    data, feeds = one_node(GQA, *inputs, **options)
    return list(zip(run(providers, GQA, *inputs, **options), reference(data).run(None, feeds), strict=True))


@pytest.mark.parametrize(
    ("form", "attributes"),
    [
        ({}, {"scale": 0.3}),
        ({"packed": True, "angles": 16}, {"do_rotary": 1}),
        ({"angles": 8}, {"do_rotary": 1, "rotary_interleaved": 1}),
        ({"packed": True}, {"local_window_size": 3}),
        ({"bias": True}, {"softcap": 1.5}),
        ({"packed": True, "angles": 16, "dtype": "f2"}, {"do_rotary": 1}),
    ],
    ids=["separate", "rotary", "partial interleaved", "window", "cap and bias", "half"],
)
@pytest.mark.parametrize(("past", "count"), [(0, 7), (9, 1), (5, 6)])
def test_group_query_attention(form, attributes, past, count, rng, device):
    for got, want in attend(device, attention_inputs(rng, [past], count, past, **form), **attributes):
        assert_close(got, want)


def test_a_prompt_padded_on_the_right(rng, device):
    inputs, lengths = attention_inputs(rng, [0, 0, 0], 6, 0, angles=16), [6, 1, 4]
    inputs[5] = np.int32(lengths) - 1
    for got, want in attend(device, inputs, do_rotary=1):
        for row, length in enumerate(lengths):
            assert_close(got[row, ..., :length, :], want[row, ..., :length, :])


@pytest.mark.parametrize("room", [9, 16])
def test_rows_of_unequal_length_in_a_cache_with_room(room, rng, device):
    pasts = [9, 2, 0]
    inputs = attention_inputs(rng, pasts, 1, room, packed=True, angles=16)
    mixed, *caches = attend(device, inputs, do_rotary=1, local_window_size=5)
    assert_close(*mixed)
    for got, want in caches:
        assert got.shape == want.shape
        for row, past in enumerate(pasts):
            assert_close(got[row, :, : past + 1], want[row, :, : past + 1])


def test_past_and_present_bound_to_one_buffer(rng, both_drivers):
    data = model(
        """(float[1, S, 128] qkv, float[1, 1, P, 32] k, float[1, 1, P, 32] v, int32[1] last, int32 total)
           => (y, new_k, new_v) {
            y, new_k, new_v = com.microsoft.GroupQueryAttention<num_heads = 2, kv_num_heads = 1>(
                qkv, "", "", k, v, last, total)
        }"""
    )
    session, truth = wgrt.InferenceSession(data, providers=both_drivers), reference(data)
    binding, grown, seen = session.io_binding(), dict.fromkeys("kv", np.zeros((1, 1, 0, 32), "f4")), 0
    buffers = {name: wgrt.OrtValue.ortvalue_from_numpy(np.zeros((1, 1, 12, 32), "f4"), "webgpu", 0) for name in "kv"}
    for count in 5, 1, 1, 3:
        seen += count
        feeds = {"qkv": normal(rng, 1, count, 128), "last": np.int32([seen - 1]), "total": np.array(seen, np.int32)}
        for name, array in feeds.items():
            binding.bind_cpu_input(name, array)
        binding.bind_output("y")
        for name, buffer in buffers.items():
            binding.bind_ortvalue_input(name, buffer)
            binding.bind_ortvalue_output(f"new_{name}", buffer)
        session.run_with_iobinding(binding)
        y, grown["k"], grown["v"] = truth.run(None, feeds | grown)
        assert_close(binding.copy_outputs_to_cpu()[0], y)
    for name, buffer in buffers.items():
        assert_close(buffer.numpy()[:, :, :seen], grown[name])


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [(5, np.int32([30]), "out of"), (5, np.int32([-3]), "out of"), (6, np.array(1, np.int32), "total_sequence_length")],
)
def test_lengths_that_do_not_fit_the_cache(place, value, message, rng, device):
    inputs = attention_inputs(rng, [4], 2, 4)
    inputs[place] = value
    with pytest.raises(wgrt.errors.InvalidArgument, match=message):
        run(device, GQA, *inputs, num_heads=4, kv_num_heads=2, outputs=3)


@pytest.mark.parametrize("place", [3, 4], ids=["keys", "values"])
@pytest.mark.parametrize("shape", [(1, 2, 4, 8), (2, 4, 4)], ids=str)
def test_a_cache_that_does_not_fit_the_heads(place, shape, rng, device):
    inputs = attention_inputs(rng, [4], 1, 4)
    inputs[place] = normal(rng, *shape)
    with pytest.raises(wgrt.Error, match="does not fit heads"):
        run(device, GQA, *inputs, num_heads=4, kv_num_heads=2, outputs=3)


def test_a_bias_that_is_too_short_for_the_keys(rng, device):
    *inputs, bias = attention_inputs(rng, [4], 2, 4, bias=True)
    with pytest.raises(wgrt.errors.InvalidArgument, match="is shorter than 6"):
        run(device, GQA, *inputs, bias[..., :5], num_heads=4, kv_num_heads=2, outputs=3)
