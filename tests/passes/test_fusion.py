"""What the passes make of whole blocks: the answers, and how many kernels give them."""

import numpy as np
import pytest
from helpers import check, model, normal, templates_run
from networks import encoder, tokens


def test_a_transformer_layer_takes_at_most_eight_dispatches(both_drivers):
    feeds = tokens(3, 21)
    one, three = (templates_run(check(encoder(n), feeds, providers=both_drivers), feeds) for n in (1, 3))
    assert len(three) - len(one) <= 2 * 8
    assert three.count("attention") == 3


def test_a_residual_block_is_its_convolutions_and_a_change_of_layout_at_each_end(device):
    data = model(
        """(float[N, 8, H, W] x) => (y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, w1)
            b = BatchNormalization(a, gain, shift, shift, gain)
            c = Relu(b)
            d = Conv<pads = [1, 1, 1, 1]>(c, w2, shift)
            e = Add(d, c)
            f = Relu(e)
            y = Conv(f, w3)
        }""",
        w1=normal(8, 8, 3, 3),
        w2=normal(8, 8, 3, 3, seed=1),
        w3=normal(8, 8, 1, 1),
        gain=1 + abs(normal(8)),
        shift=normal(8),
    )
    feeds = {"x": normal(2, 8, 9, 7)}
    templates = templates_run(check(data, feeds, providers=device), feeds)
    assert templates.count("matmul") == 3
    assert len(templates) <= 5


def test_views_and_elementwise_work_are_one_kernel(device):
    data = model(
        """(float[N, 6] x) => (y) {
            a = Transpose(x)
            b = Tanh(a)
            c = Pad(b, pads)
            d = Reshape(c, flat)
            y = Mul(d, d)
        }""",
        pads=[1, 0, 0, 2],
        flat=[-1],
    )
    feeds = {"x": normal(5, 6)}
    assert templates_run(check(data, feeds, providers=device), feeds) == ["map"]


def test_projections_of_one_tensor_merge_with_their_own_scales_and_biases(device):
    data = model(
        """(float[N, 12] x) => (y) {
            a = MatMul(x, wa)
            a1 = Add(a, shift)
            a2 = Div(a1, three)
            b = MatMul(x, wb)
            b1 = Mul(shift, b)
            c = MatMul(x, wc)
            pa = Pad(a2, pads)
            pb = Pad(b1, pads)
            pc = Pad(c, pads)
            y = Concat<axis = 1>(pc, pa, pb)
        }""",
        pads=[0, 1, 0, 0],
        wa=normal(12, 8),
        wb=normal(12, 8, seed=1),
        wc=normal(12, 16),
        shift=normal(8),
        three=np.float32(3),
    )
    feeds = {"x": normal(9, 12)}
    assert templates_run(check(data, feeds, providers=device), feeds).count("matmul") == 1


@pytest.mark.parametrize(("outputs", "axis", "fused"), [("y", -1, True), ("y, weights", -1, False), ("y", 1, False)])
def test_attention_is_fused_only_where_it_is_attention(outputs, axis, fused, device):
    data = model(
        f"""(float[2, N, 8] x) => ({outputs}) {{
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(x, keys)
            capped = Tanh(scores)
            weights = Softmax<axis = {axis}>(capped)
            y = MatMul(weights, x)
        }}"""
    )
    feeds = {"x": normal(2, 11, 8)}
    assert ("attention" in templates_run(check(data, feeds, providers=device), feeds)) == fused


def test_nodes_that_differ_in_one_detail_do_not_share_a_result_or_a_shader(device):
    nodes = [
        *(f"Div({a}, {b})" for a, b in [("x", "row"), ("row", "x"), ("x", "column"), ("column", "row")]),
        *(f"Elu<alpha = {alpha}>(x)" for alpha in (0.5, 0.501)),
        *(f"Mul(x, {name})" for name in ("tiny", "tinier", "wa", "wb")),
        *(f"LogSoftmax<axis = {axis}>(x)" for axis in (0, 1)),
        *(f"MatMul(x, {name})" for name in ("wa", "wb")),
    ]
    lines = "\n".join(f"r{k} = {node}" for k, node in enumerate(nodes))
    outputs = ", ".join(f"r{k}" for k in range(len(nodes)))
    constants = {"tiny": np.float32(2e-12), "tinier": np.float32(1e-12), "wa": normal(8, 8), "wb": normal(8, 8).T}
    data = model(f"(float[8, 8] x, float[8] row, float[8, 1] column) => ({outputs}) {{ {lines} }}", **constants)
    check(data, {"x": normal(8, 8, seed=1), "row": normal(8), "column": normal(8, 1, seed=2)}, providers=device)


def test_a_softmax_of_an_attention_is_not_a_second_attention(device):
    data = model(
        "(float[6, 6] x) => (y) { a = MatMul(x, x) b = Softmax(a) c = MatMul(b, x) d = Softmax(c) y = MatMul(d, x) }"
    )
    check(data, {"x": normal(6, 6)}, providers=device)


def test_a_very_long_chain_of_views_is_cut_by_copies(device):
    steps = "".join(f"t{k} = Transpose(v{k}) v{k + 1} = Reshape(t{k}, shape) " for k in range(700))
    data = model(f"(float[6,10] v0) => (float[6,10] v700) {{ {steps} }}", shape=np.array([6, 10]))
    check(data, {"v0": np.arange(60, dtype=np.float32).reshape(6, 10)}, providers=device)


@pytest.mark.parametrize(("dtype", "scaled", "products"), [("f4", True, 1), ("f2", False, 1), ("f2", True, 2)])
def test_a_projection_joins_the_product_that_it_is_added_to(dtype, scaled, products, every_device, checked_accesses):
    kind = "float" if dtype == "f4" else "float16"
    data = model(
        f"""({kind}[N, 24, H, W] x, {kind}[N, 8, H, W] z) => (y) {{
            a = Conv<strides = [2, 2]>(x, wa, shift)
            b = Conv<strides = [2, 2], pads = [1, 1, 1, 1]>(z, wb, shift)
            c = {"Mul(b, gain)" if scaled else "Identity(b)"}
            d = Add(a, c)
            y = Relu(d)
        }}""",
        wa=normal(13, 24, 1, 1, dtype=dtype),
        wb=normal(13, 8, 3, 3, dtype=dtype),
        shift=normal(13, dtype=dtype),
        gain=normal(13, 1, 1, dtype=dtype),
    )
    feeds = {"x": normal(2, 24, 9, 7, dtype=dtype), "z": normal(2, 8, 9, 7, dtype=dtype)}
    assert templates_run(check(data, feeds, providers=every_device), feeds).count("matmul") == products


@pytest.mark.parametrize(("rows", "outputs", "dispatches"), [("N", "y", 1), (1, "y", 2), ("N", "y, a", 2)])
def test_a_sum_of_products_is_one_unless_it_has_few_rows_or_a_term_is_wanted(rows, outputs, dispatches, device):
    data = model(
        f"""(float[{rows}, 520] x, float[{rows}, 8] h) => ({outputs}) {{
            a = MatMul(x, u)
            b = MatMul(h, v)
            y = Add(b, a)
        }}""",
        u=normal(520, 512),
        v=normal(8, 512),
    )
    feeds = {"x": normal(1, 520), "h": normal(1, 8)}
    assert len(templates_run(check(data, feeds, providers=device), feeds)) == dispatches


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_flattened_group_norm_between_convolutions_keeps_the_channels_last(groups, both_drivers, checked_accesses):
    data = model(
        """(float[N, 4, H, W] x) => (y) {
            a = Conv(x, w1)
            flat = Reshape(a, grouped)
            normal = InstanceNormalization(flat, gain, gain)
            shape = Shape(a)
            b = Reshape(normal, shape)
            c = MaxPool<kernel_shape = [2, 2]>(b)
            y = Conv(c, w2)
        }""",
        w1=normal(8, 4, 1, 1),
        w2=normal(4, 8, 1, 1),
        grouped=[0, groups, -1],
        gain=normal(groups),
    )
    runs = [{"x": normal(n, 4, h, w)} for n, h, w in [(1, 100, 90), (3, 5, 7)]]
    templates = templates_run(check(data, *runs, providers=both_drivers), runs[-1])
    assert templates.count("map") == 3  # a change of layout at each end, and the norm itself
