"""The templates for rows and columns, and reductions in two steps."""

import numpy as np
import pytest
from helpers import assert_close, check, kernels_run, model, normal, templates_run

import wgrt
from wgrt.kernels import columns, reduce

pytestmark = pytest.mark.usefixtures("checked_accesses", "unchained")

NORMS = """(float[R, {0}] x, float[{0}] gain) => (soft, norm, top) {{
    soft = Softmax(x)
    shifted = Add(x, gain)
    norm = LayerNormalization(shifted, gain, gain)
    top = ArgMax<axis = 1>(x)
}}"""


def counts(*shape):
    """Small whole numbers, whose sums are exact in any order."""
    return np.random.default_rng(shape).integers(1, 4, shape).astype(np.float32)


def test_rows_of_any_length(every_device):
    shapes = [(3, 1), (1, 3), (70, 31), (2, 32), (2, 33), (3, 1024), (3, 1025), (2, 5003)]
    runs = [{"x": normal(r, n), "gain": normal(n)} for r, n in shapes]
    session = check(model(NORMS.format("N")), *runs, providers=every_device)
    assert set(templates_run(session, runs[0])) == {"rows"}


@pytest.mark.parametrize("length", [3, 16, 17, 132, 384, 1001, 8196])
def test_rows_of_a_fixed_length(length, every_device):
    runs = [{"x": normal(rows, length), "gain": normal(length)} for rows in (1, 65)]
    check(model(NORMS.format(length)), *runs, providers=every_device)


@pytest.mark.parametrize("width", ["W", 8])
def test_columns_of_any_length(width, every_device):
    data = model(f"(float[B, N, {width}] x) => (y) {{ t = ReduceSum(x, one) y = Neg(t) }}", one=[1])
    session, seen = wgrt.InferenceSession(data, providers=every_device), set()
    sizes = [(1, 1), (3, 2), (2, 63), (1, 64), (1, 65), (5, 1000), (4099, 17), (columns.BUSY + 1, 3)]
    for batch, length in sizes:
        x = counts(batch, length, 8 if width == 8 else 5)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], -x.sum(1, keepdims=True))
        seen.update(kernels_run(session, {"x": x}))
    assert len(seen) >= 3


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_reduction_with_few_results_takes_two_steps(axis, every_device):
    data = model("(float[R, C] x) => (total, low) { total = ReduceSum(x, axis) low = ReduceMin(x, axis) }", axis=[axis])
    session, long = wgrt.InferenceSession(data, providers=every_device), (reduce.LONG_COLUMN, reduce.LONG_ROW)[axis]
    for length, steps in [(long - 1, 1), (long, 2), (long + 1, 2), (5 * long + 77, 2)]:
        x = counts(*(length, 3)[:: 1 - 2 * axis])
        x[-1, -1] = 0.5
        total, low = session.run(None, {"x": x})
        np.testing.assert_array_equal(total, x.sum(axis, keepdims=True))
        np.testing.assert_array_equal(low, x.min(axis, keepdims=True))
        assert len(kernels_run(session, {"x": x})) == 2 * steps


def test_float16_is_summed_in_float32(every_device):
    data = model(
        """(float16[2, N] x) => (mean, down, spelled_out) {
            mean = ReduceMean(x, one)
            turned = Transpose(x)
            tall = Concat<axis = 1>(turned, turned)
            down = ReduceMean(tall, zero)
            squares = Mul(x, x)
            power = ReduceMean(squares, one)
            root = Sqrt(power)
            spelled_out = Div(x, root)
        }""",
        zero=[0],
        one=[1],
    )
    x = (counts(2, 3000) * 300).astype(np.float16)
    exact = x.astype("f8")
    mean = exact.mean(1, keepdims=True)
    expected = [mean, np.tile(mean.T, 2), exact / np.sqrt((exact**2).mean(1, keepdims=True))]
    results = wgrt.InferenceSession(data, providers=every_device).run(None, {"x": x})
    for got, want in zip(results, expected):
        assert_close(got, want.astype(np.float16))


def test_a_large_mean_does_not_cancel_the_variance(every_device):
    data = model("(float[3, 512] x) => (y) { y = LayerNormalization(x, gain) }", gain=np.ones(512, np.float32))
    spread = counts(3, 512) * np.float32([[1], [1], [0]])
    centred = spread - spread.mean(1, keepdims=True)
    (y,) = wgrt.InferenceSession(data, providers=every_device).run(
        None, {"x": spread + np.float32([[3e4], [-8e3], [99]])}
    )
    assert_close(y, centred / np.sqrt(centred.var(1, keepdims=True) + np.float32(1e-5)))


@pytest.mark.parametrize("axis", [0, 1])
def test_ties_have_a_fixed_winner(axis, every_device):
    data = model(
        f"""(float[R, C] x) => (first, last) {{
            first = ArgMin<axis = {axis}>(x)
            last = ArgMax<axis = {axis}, select_last_index = 1>(x)
        }}"""
    )
    check(data, {"x": counts(150, 1100)}, {"x": np.full((4, 5), np.inf, np.float32)}, providers=every_device)


def test_the_same_inputs_give_the_same_bits(both_drivers):
    data = model("(float[R, C] x) => (total, soft) { total = ReduceSum(x) soft = Softmax<axis = 0>(x) }")
    session, feeds = wgrt.InferenceSession(data, providers=both_drivers), {"x": normal(700, 301)}
    assert len({b"".join(y.tobytes() for y in session.run(None, feeds)) for _ in range(5)}) == 1
