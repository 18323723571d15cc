"""Neighbouring kernels that run as one: their answers at the edges of a slab, and when they do so."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest
from helpers import check, context_of, kernels_run, model, normal, templates_run

import wgrt
from wgrt.kernels.chain import join

pytestmark = pytest.mark.usefixtures("checked_accesses")


def weight(*shape, seed=0, dtype=np.float32):
    return normal(*shape, scale=(np.prod(shape) / max(shape)) ** -0.5 / 4, seed=seed, dtype=dtype)


def perceptron(widths, rows="N", outputs="y", dtype=np.float32):
    layers = list(enumerate(pairwise(widths)))
    lines = "\n".join(f"p{k} = Gemm(h{k}, w{k}{', bias' * (k == 1)}) h{k + 1} = Tanh(p{k})" for k, _ in layers)
    constants = {f"w{k}": weight(*shape, dtype=dtype) for k, shape in layers}
    constants["bias"] = normal(widths[2], dtype=dtype)
    kind = "float" if dtype == np.float32 else "float16"
    head = f"({kind}[{rows}, {widths[0]}] h0) => ({outputs})"
    return model(f"{head} {{ {lines} y = Neg(h{len(layers)}) }}", **constants)


# One vector; slices of unequal lengths; chunks of k, the last one short; more blocks than threads; many of both.
@pytest.mark.parametrize("widths", [(4, 4, 4), (20, 36, 12, 8), (1156, 24, 4), (8, 4, 1100), (548, 260, 4)], ids=str)
def test_products_at_the_edges_of_a_slab(widths, every_device):
    runs = [{"h0": normal(rows, widths[0])} for rows in (1, 7, 8, 9, 32, 33, 70)]
    assert templates_run(check(perceptron(widths), *runs, providers=every_device), runs[-1]) == ["chain"]


@pytest.mark.parametrize("rows", [1, 3, 5, 131])
def test_a_fixed_number_of_rows(rows, both_drivers):
    feeds = {"h0": normal(rows, 40)}
    assert templates_run(check(perceptron((40, 72, 8), rows), feeds, providers=both_drivers), feeds) == ["chain"]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_a_step_whose_result_is_wanted_stores_it_too(dtype, both_drivers):
    feeds = {"h0": normal(37, 16, dtype=dtype)}
    session = check(perceptron((16, 24, 8, 12), outputs="h1, y", dtype=dtype), feeds, providers=both_drivers)
    assert templates_run(session, feeds) == ["chain"]


def test_many_rows_of_wide_layers_go_back_to_tiles(device, monkeypatch):
    monkeypatch.setattr(join, "SAVED_BY_PRODUCT", 1 << 21)
    few, many = {"h0": normal(9, 256)}, {"h0": normal(90, 256)}
    session = check(perceptron((256, 128, 128), outputs="y, h1"), few, many, few, providers=device)
    assert templates_run(session, few) == ["chain"]
    assert templates_run(session, many) == ["matmul", "matmul"]


def test_layers_that_are_too_wide_stay_apart(device):
    feeds = {"h0": normal(9, 512)}
    assert templates_run(check(perceptron((512, 512, 512)), feeds, providers=device), feeds) == ["matmul", "matmul"]


def inverted_block(stride=1, last="Conv(g, narrow)"):
    return model(
        f"""(float[N, H, W, 8] pixels) => (y) {{
            x = Transpose<perm = [0, 3, 1, 2]>(pixels)
            d = Conv<group = 8, pads = [1, 1, 1, 1], strides = [{stride}, {stride}]>(x, taps)
            e = Conv(d, wide)
            g = Relu(e)
            p = {last}
            s = Add(p, d)
            y = Transpose<perm = [0, 2, 3, 1]>(s)
        }}""",
        taps=normal(8, 1, 3, 3),
        wide=normal(20, 8, 1, 1),
        narrow=normal(8, 20, 1, 1),
        window=normal(8, 20, 3, 3),
    )


@pytest.mark.parametrize("stride", [1, 2])
def test_a_depthwise_step_is_also_the_residual(stride, every_device):
    runs = [{"pixels": normal(*shape, 8)} for shape in [(1, 1, 1), (2, 4, 4), (3, 7, 9)]]
    assert templates_run(check(inverted_block(stride), *runs, providers=every_device), runs[-1]) == ["chain"]


def test_a_step_that_reads_other_rows_ends_the_chain(device):
    feeds = {"pixels": normal(2, 7, 9, 8)}
    session = check(inverted_block(last="Conv<pads = [1, 1, 1, 1]>(g, window)"), feeds, providers=device)
    assert templates_run(session, feeds) == ["chain", "matmul"]


@pytest.mark.parametrize(
    "between",
    ["Slice(a, last, before, zero, last)", "Gather(a, order)", "Concat<axis = 0>(low, high)", "CumSum(a, axis)"],
)
def test_rows_that_change_places_are_not_taken_for_their_own(between, device):
    data = model(
        f"""(float[140, 8] x) => (y) {{
            a = MatMul(x, w)
            high, low = Split<num_outputs = 2>(a)
            b = {between}
            y = MatMul(b, w)
        }}""",
        w=normal(8, 8),
        order=np.random.default_rng(0).permutation(140),
        last=[-1],
        before=[-141],
        zero=[0],
        axis=0,
    )
    check(data, {"x": normal(140, 8)}, providers=device)


def excitation(shape, middle):
    channels = shape[1]
    return model(
        f"""(float[{", ".join(map(str, shape))}] x) => (y) {{
            mean = GlobalAveragePool(x)
            a = Conv(mean, down, shift)
            b = Relu(a)
            c = Conv(b, up)
            y = HardSigmoid(c)
        }}""",
        down=normal(middle, channels, 1, 1),
        shift=normal(middle),
        up=weight(channels, middle, 1, 1),
    )


@pytest.mark.parametrize(("channels", "middle"), [(24, 6), (5, 1), (260, 36)])
def test_the_means_of_an_image_go_through_two_products_in_one_workgroup(channels, middle, every_device):
    runs = [{"x": normal(n, channels, h, w) + 1} for n, h, w in [(1, 1, 1), (3, 5, 7), (2, 64, 65)]]
    session = check(excitation(("N", channels, "H", "W"), middle), *runs, providers=every_device)
    assert templates_run(session, runs[-1])[1:] == ["chain"]


@pytest.mark.parametrize("batch", ["N", 1, 3])
def test_a_small_image_is_pooled_there_too(batch, both_drivers):
    feeds = {"x": normal(1 if batch == 1 else 3, 32, 7, 7)}
    assert kernels_run(check(excitation((batch, 32, 7, 7), 8), feeds, providers=both_drivers), feeds) == ["chain 3x1"]


def test_very_many_images_get_a_plan_without_it(device, monkeypatch):
    monkeypatch.setattr(join, "MAX_POOLED_ROWS", 4)
    few, many = {"x": normal(4, 32, 7, 7)}, {"x": normal(5, 32, 7, 7)}
    session = check(excitation(("N", 32, 7, 7), 8), few, many, providers=device)
    assert "chain 3x1" not in kernels_run(session, many)


def test_dynamic_quantisation_takes_three_dispatches(every_device):
    data = model("(float[N] x) => (y, scale, zero) { y, scale, zero = DynamicQuantizeLinear(x) }")
    runs = [{"x": normal(n) + 1} for n in (1, 4096, 4097, 600_001)]
    assert templates_run(check(data, *runs, providers=every_device), runs[-1]) == ["rows", "chain", "map"]


@pytest.mark.parametrize("widths", [(20, 36, 12, 8), (1156, 24, 4)], ids=str)
def test_on_a_software_adapter(widths, device, monkeypatch):
    context = context_of(device)
    monkeypatch.setattr(context, "caps", replace(context.caps, on_cpu=True))
    runs = [{"h0": normal(rows, widths[0])} for rows in (1, 33)]
    assert templates_run(check(perceptron(widths), *runs, providers=device), runs[-1]) == ["chain"]


@pytest.mark.parametrize(
    "step",
    ["LayerNormalization(a, gain)", "Softmax(a)", "ReduceMax(a, last)"],
)
@pytest.mark.parametrize("width", [4, 36, 100])
def test_a_step_that_reduces_whole_rows(step, width, every_device):
    data = model(
        f"(float[N, 8] x) => (y, b) {{ a = MatMul(x, up) b = {step} c = Mul(a, b) y = MatMul(c, down) }}",
        up=normal(8, width),
        gain=normal(width),
        down=normal(width, 4),
        last=[-1],
    )
    runs = [{"x": normal(rows, 8)} for rows in (1, 32, 41)]
    assert templates_run(check(data, *runs, providers=every_device), runs[-1]) == ["chain"]


def test_a_stored_result_is_the_same_within_the_chain_as_in_memory(both_drivers):
    """Otherwise a later kernel would not find a row's greatest element in that row."""
    data = model(
        "(float16[N, 8] x) => (a, y) { a = MatMul(x, w) y = MatMul(a, differences) }",
        w=1 + normal(8, 4, scale=0.01, dtype=np.float16),
        differences=np.float16(np.eye(4) - np.eye(4, k=1)),
    )
    feeds = {"x": 1 + abs(normal(40, 8, dtype=np.float16))}
    session = wgrt.InferenceSession(data, providers=both_drivers)
    a, y = session.run(None, feeds)
    assert templates_run(session, feeds) == ["chain"]
    np.testing.assert_array_equal(y[:, 1:], np.diff(a))


def test_rows_past_the_end_report_no_bad_index(device):
    """Every real row gives an index of 4. A row of zeros would not."""
    data = model(
        """(float[N, 8] x) => (y) {
            a = MatMul(x, w) r = Relu(a) b = MatMul(r, w) c = Sub(b, offset) i = Cast<to = 6>(c) y = Gather(table, i)
        }""",
        w=1 + normal(8, 8, scale=0.001),
        offset=np.float32(59.5),
        table=normal(10, 16),
    )
    feeds = {"x": np.ones((3, 8), np.float32)}
    assert templates_run(check(data, feeds, providers=device), feeds)[0] == "chain"
