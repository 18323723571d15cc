"""What PyTorch's exporters write for common blocks takes one plan, no wait and few kernels."""

import numpy as np
import pytest
from helpers import check, model, normal, templates_run

from wgrt.ir import symbolic as sym


def lengths(*counts):
    return [{"x": normal(count)} for count in counts]


def assert_one_plan_and_no_wait(session):
    assert len(session._plans.replays) == 1
    assert session.get_host_steps() == []


def test_a_grid_of_floats_as_long_as_an_axis(device):
    data = model(
        """(float[N] x) => (y) {
            n = Size(x)
            limit = Cast<to = 1>(n)
            y = Range(start, limit, step)
        }""",
        start=np.float32(0.5),
        step=np.float32(0.75),
    )
    assert_one_plan_and_no_wait(check(data, *lengths(5, 1, 2, 38), providers=device))


@pytest.mark.parametrize("rounding", ["Floor", "Ceil", "Identity"])
@pytest.mark.parametrize(("op", "factor"), [("Mul", 1.5), ("Div", 7), ("Div", 0.75)])
def test_a_size_that_is_scaled_in_floats(device, op, factor, rounding):
    data = model(
        f"""(float[N] x) => (y) {{
            n = Shape(x)
            real = Cast<to = 1>(n)
            scaled = {op}(real, factor)
            rounded = {rounding}(scaled)
            count = Cast<to = 7>(rounded)
            shape = Concat<axis = 0>(count, n)
            y = Expand(x, shape)
        }}""",
        factor=np.float32(factor),
    )
    assert_one_plan_and_no_wait(check(data, *lengths(7, 13, 21, 22), providers=device))


@pytest.mark.parametrize("factor", [0.5, -1.25, 0.7, 4097.0, 2.0**40])
def test_sizes_in_floats_round_as_floats_do(device, factor):
    data = model(
        """(float[N] x) => (y) {
            n = Shape(x)
            real = Cast<to = 1>(n)
            moved = Sub(real, shift)
            scaled = Mul(moved, factor)
            y = Cast<to = 7>(scaled)
        }""",
        shift=np.float32(6),
        factor=np.float32(factor),
    )
    check(data, *lengths(16, 3, 6, 4103, 0), providers=device)


@pytest.mark.parametrize("amount", ["rest = Mod(n, window)  missing = Sub(window, rest)", "missing = Neg(n)"])
def test_padding_to_a_whole_number_of_windows(device, amount):
    data = model(
        f"""(float[N] x) => (y) {{
            n = Shape(x)
            {amount}
            after = Mod(missing, window)
            pads = Concat<axis = 0>(zero, after)
            padded = Pad(x, pads)
            y = Reshape(padded, rows)
        }}""",
        window=[4],
        zero=[0],
        rows=[-1, 4],
    )
    assert_one_plan_and_no_wait(check(data, *lengths(8, 5, 1, 11), providers=device))


@pytest.mark.parametrize("dtype", ["float16", "float"])
def test_a_test_of_values_that_were_widened_to_float64(device, dtype):
    data = model(f"""({dtype}[N] x) => (infinite, nans, back) {{
        wide = Cast<to = 11>(x)
        infinite = IsInf(wide)
        nans = IsNaN(wide)
        back = Cast<to = 1>(wide)
    }}""")
    x = np.array([1.5, np.inf, -np.inf, np.nan, 65504], {"float16": "f2", "float": "f4"}[dtype])
    assert_one_plan_and_no_wait(check(data, {"x": x}, providers=device))


def test_a_layer_norm_before_a_narrow_product_is_one_kernel(device):
    data = model(
        """(float[B, T, 32] x) => (y) {
            normal = LayerNormalization(x, gain, gain)
            y = MatMul(normal, w)
        }""",
        gain=normal(32),
        w=normal(32, 16),
    )
    feeds = {"x": normal(3, 7, 32)}
    assert templates_run(check(data, feeds, providers=device), feeds) == ["rows", "matmul"]


def test_a_norm_over_an_image_does_not_store_the_centred_image(device):
    data = model("(float[N, 4, H, W] x) => (y) { y = InstanceNormalization(x, gain, gain) }", gain=normal(4))
    feeds = {"x": normal(2, 4, 5, 7)}
    assert templates_run(check(data, feeds, providers=device), feeds).count("map") == 1


@pytest.mark.parametrize("op", ["Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
@pytest.mark.parametrize("edge", [-1, 0, 1])
def test_positions_are_compared_with_a_number(device, op, edge):
    data = model(
        f"""(float[N] x) => (both, either) {{
            n = Size(x)
            at = Range(zero, n, one)
            holds = {op}(at, edge)
            positive = Greater(x, nought)
            both = And(holds, positive)
            either = Or(positive, holds)
        }}""",
        zero=0,
        one=1,
        edge=edge,
        nought=np.float32(0),
    )
    assert_one_plan_and_no_wait(check(data, *lengths(9, 1), providers=device))


def test_a_padding_mask_is_not_stored_for_every_query(device):
    data = model(
        """(float[B, T, 16] x, bool[B, 1, T] kept) => (y) {
            shape = Shape(x)
            length = Gather(shape, one)
            at = Range(zero, length, one)
            queries = Unsqueeze(at, last)
            every = GreaterOrEqual(queries, zero)
            mask = And(every, kept)
            bias = Where(mask, nought, lowest)
            keys = Transpose<perm = [0, 2, 1]>(x)
            product = MatMul(x, keys)
            scores = Add(product, bias)
            weights = Softmax(scores)
            y = MatMul(weights, x)
        }""",
        zero=0,
        one=1,
        last=[1],
        nought=np.float32(0),
        lowest=np.float32(-1e30),
    )
    feeds = {"x": normal(2, 9, 16, scale=0.5), "kept": normal(2, 1, 9) > -0.5}
    session = check(data, feeds, providers=device)
    assert "attention" in templates_run(session, feeds)
    # Each tensor has a guard that it fits its buffer, and none of them grows with the square of the length.
    guards = session._plans.replays[0].plan.stages[0].guards
    assert all(len(set(term)) == len(term) for guard in guards for term in sym.terms_of(guard))


def test_padding_that_is_worked_out_in_floats(device):
    data = model(
        """(float[N] x) => (y) {
            n = Shape(x)
            real = Cast<to = 1>(n)
            strides = Div(real, stride)
            steps = Ceil(strides)
            covered = Mul(steps, stride)
            less = Neg(real)
            needed = Sum(covered, less, minus_one)
            clipped = Max(needed, nought)
            after = Cast<to = 7>(clipped)
            pads = Concat<axis = 0>(zero, after)
            y = Pad(x, pads)
        }""",
        stride=np.float32(4),
        minus_one=np.float32(-1),
        nought=np.float32(0),
        zero=[0],
    )
    assert_one_plan_and_no_wait(check(data, *lengths(9, 10, 11, 12), providers=device))


def resizing(scale):
    graph = '(float[N] x) => (y) { y = Resize<mode = "nearest">(x, , scales) }'
    return model(graph, scales=np.array([scale], np.float32))


@pytest.mark.parametrize("scale", [0.7, 1.2, 1 / 3])
def test_a_scale_that_float32_cannot_hold_takes_one_plan(device, scale):
    assert_one_plan_and_no_wait(check(resizing(scale), *lengths(30, 7, 90, 101), providers=device))


def test_a_scaled_length_that_float32_rounds_down_is_one_short(device):
    session = check(resizing(0.53), *lengths(7, 100, 101), providers=device)
    assert len(session.run(None, *lengths(100))[0]) == 52
