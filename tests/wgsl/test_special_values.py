"""WGSL compilers may assume that there are no NaNs or infinities. ONNX says otherwise."""

import math

import numpy as np
import pytest
from helpers import check, model, normal

import wgrt

LARGEST = np.finfo(np.float32).max
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -1.5, 2, LARGEST, -LARGEST])


def results(nodes, feeds, providers, **constants):
    """The result of each node, which is given as it stands on the right of `=`."""
    inputs, outputs = ", ".join(f"float[N] {name}" for name in feeds), ", ".join(f"r{k}" for k in range(len(nodes)))
    lines = "\n".join(f"r{k} = {node}" for k, node in enumerate(nodes))
    data = model(f"({inputs}) => ({outputs}) {{ {lines} }}", **{k: np.float32(v) for k, v in constants.items()})
    return dict(zip(nodes, wgrt.InferenceSession(data, providers=providers).run(None, feeds)))


def test_comparisons_and_arithmetic_propagate_them(every_device):
    a, b = np.repeat(SPECIAL, len(SPECIAL)), np.tile(SPECIAL, len(SPECIAL))
    with np.errstate(all="ignore"):
        expected = {
            "IsNaN(a)": np.isnan(a),
            "IsInf(a)": np.isinf(a),
            "Equal(a, a)": ~np.isnan(a),
            "Less(a, b)": a < b,
            "GreaterOrEqual(a, b)": a >= b,
            "Less(a, infinity)": a < np.inf,
            "Min(a, b)": np.minimum(a, b),
            "Relu(a)": np.maximum(a, 0),
            "Clip(a, lowest, infinity)": np.maximum(a, -LARGEST),
            "Add(a, b)": a + b,
            "Sub(a, a)": a - a,
            "Mul(a, zero)": a * 0,
            "Div(a, zero)": a / 0,
            "Mul(a, nan)": a * np.nan,
        }
    got = results(expected, {"a": a, "b": b}, every_device, zero=0, infinity=np.inf, nan=np.nan, lowest=-LARGEST)
    for node, want in expected.items():
        np.testing.assert_array_equal(got[node], want, err_msg=node, strict=True)


def test_functions_do_not_overflow_inside_or_lose_small_arguments(both_drivers):
    sizes = [1e-6, 1e-3, 0.2, 0.3, 3, 10, 12, 50, 87, 90, 500, 1e12]
    x = np.float32([0, *sizes, *np.negative(sizes)])
    exact, erf = x.astype("f8"), np.vectorize(math.erf)
    expected = {
        "Tanh(x)": np.tanh(exact),
        "Erf(x)": erf(exact),
        "Sigmoid(x)": np.exp(-np.logaddexp(0, -exact)),
        "Softplus(x)": np.logaddexp(0, exact),
        "Gelu(x)": exact * (1 + erf(exact / 2**0.5)) / 2,
        'Gelu<approximate = "tanh">(x)': exact * (1 + np.tanh((2 / np.pi) ** 0.5 * (exact + 0.044715 * exact**3))) / 2,
    }
    for node, got in results(expected, {"x": x}, both_drivers).items():
        floor = 0 if node in ("Tanh(x)", "Erf(x)") else 1e-6
        np.testing.assert_allclose(got, expected[node], rtol=1e-5, atol=floor, err_msg=node)


def test_powers_of_negative_numbers_and_of_zero(both_drivers):
    base, power = np.float32([(b, p) for b in (-3, -1, -0.25, 0, 1, 10) for p in (-3, -2, 0, 0.5, 1, 4, 7)]).T.copy()
    (got,) = results(["Pow(base, power)"], {"base": base, "power": power}, both_drivers).values()
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(got, base**power, rtol=1e-6)


@pytest.mark.parametrize("fill", [-np.inf, -LARGEST])
def test_softmax_of_masked_rows(fill, every_device):
    data = model(
        "(float[5, N] x, bool[5, N] keep) => (y) { z = Where(keep, x, fill) y = Softmax(z) }", fill=np.float32(fill)
    )
    runs = []
    for n in (3, 700):
        at = np.arange(n)
        runs.append({"x": normal(5, n), "keep": np.stack([at < 0, at == 0, at == n - 1, at % 3 == 1, at >= 0])})
    check(data, *runs, providers=every_device)


def test_one_nan_or_infinity_decides_a_reduction(every_device):
    data = model("(float[4, N] x) => (top, sum) { top = ReduceMax(x, last) sum = ReduceSum(x, last) }", last=[-1])
    x = np.ones((4, 333), np.float32)
    x[0, 301], x[1, 17], x[2] = np.nan, np.inf, -np.inf
    top, total = wgrt.InferenceSession(data, providers=every_device).run(None, {"x": x})
    np.testing.assert_array_equal(top[:, 0], [np.nan, np.inf, -np.inf, 1])
    np.testing.assert_array_equal(total[:, 0], [np.nan, np.inf, -np.inf, 333])


def test_a_constant_that_fusion_exposes_may_overflow(both_drivers):
    """Each row is written out element by element, so the functions meet the constant column as a literal."""
    nodes = ["Exp(joined)", "Sqrt(negated)", "Mul(joined, joined)", "Div(joined, less)"]
    lines = "\n".join(f"t{k} = {node} r{k} = ReduceSum(t{k}, last)" for k, node in enumerate(nodes))
    data = model(
        f"""(float[3, 2] x) => (r0, r1, r2, r3) {{
            joined = Concat<axis = 1>(x, column)
            negated = Neg(joined)
            less = Concat<axis = 1>(x, zeros)
            {lines}
        }}""",
        column=np.full((3, 1), 1e30, np.float32),
        zeros=np.zeros((3, 1), np.float32),
        last=[-1],
    )
    check(data, {"x": -abs(normal(3, 2))}, providers=both_drivers)


@pytest.mark.parametrize("count", [1999, 2000], ids=["scalars", "vectors"])
def test_sines_of_angles_of_any_size(count, every_device):
    x = (np.geomspace(0.1, 3.4e38, count) * np.resize([1, -1, 1], count)).astype("f4")
    x[:3] = np.inf, -np.inf, np.nan
    data = model(f"(float[{count}] x) => (y, z) {{ y = Sin(x) z = Cos(x) }}")
    results = wgrt.InferenceSession(data, providers=every_device).run(None, {"x": x})
    for got, function in zip(results, (np.sin, np.cos)):
        with np.errstate(invalid="ignore"):
            np.testing.assert_allclose(got, function(x.astype("f8")), rtol=0, atol=1e-6)
