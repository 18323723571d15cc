"""Tensors that pass through sessions, and custom operators."""

import numpy as np
import pytest
from helpers import context_of, model
from numpy.testing import assert_array_equal

import wgrt
from wgrt import compute

X = np.float32([[3, -1, 2], [0, 5, -4]])


def test_tensors_pass_through_a_session_without_a_copy(put, both_drivers, monkeypatch):
    session = wgrt.InferenceSession(model("(float[R,N] x) => (float[R,N] y) { y = Neg(x) }"), providers=both_drivers)
    x, transfers = put(X), context_of(both_drivers).transfers
    download = transfers.download
    with monkeypatch.context() as patch:
        patch.setattr(transfers, "upload", lambda *_: pytest.fail("an upload"))
        patch.setattr(transfers, "download", lambda sources, *_: pytest.fail("a download") if sources else download([]))
        (y,) = compute.run(session, {"x": compute.sort(x)})
        total = compute.scan(y)
    assert (y.shape, y.shape(), y.dtype) == ((2, 3), [2, 3], np.float32)
    assert_array_equal(total, -np.sort(X).cumsum(1))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", x)
    binding.bind_ortvalue_output("y", y)
    session.run_with_iobinding(binding)
    assert_array_equal(compute.tensor(binding.get_outputs()[0]).reshape(-1), -X.ravel())


def custom(graph, providers, **operators):
    options = wgrt.SessionOptions()
    for name, lower in operators.items():
        options.register_custom_operator("my", name, lower)
    return wgrt.InferenceSession(model(graph), options, providers)


def test_an_operator_as_a_lowering(device):
    def shifted(x, *, by: float = 0.0):
        return x - x.max(-1) + by

    session = custom("(float[R,N] x) => (float[R,N] y) { y = my.Shift<by = 1.0>(x) }", device, Shift=shifted)
    assert_array_equal(session.run(None, {"x": X})[0], X - X.max(1, keepdims=True) + 1)


def test_an_operator_branches_on_its_open_dimensions(device):
    def by_shape(x):
        return x + 1 if x.shape == (3, 2) else x + 2 if x.shape[0] != x.shape[1] else x + 3

    session = custom("(float[R,N] x) => (y) { y = my.F(x) }", device, F=by_shape)
    results = [session.run(None, {"x": np.zeros(shape, "f")})[0] for shape in [(3, 2), (3, 4), (4, 4), (2, 3), (3, 2)]]
    assert [y.max() for y in results] == [1, 2, 3, 2, 1]


def test_equality_in_an_operator_is_elementwise(device):
    session = custom("(float[R,N] x) => (bool[R,N] y) { y = my.F(x) }", device, F=lambda x: (x == 2) ^ (x != 0))
    assert_array_equal(session.run(None, {"x": X})[0], (X == 2) ^ (X != 0))


def test_an_operator_of_kernels_and_primitives(both_drivers):
    types = {"inputs": {"x": "f4"}, "outputs": {"y": "f4"}}
    steps = compute.Kernel("if (position[1] > 0) { y = (x - x[i - 1]) * a; }", **types, uniforms={"a": "f4"})
    clip = compute.Kernel("y = min(x, f32(n));", **types, uniforms={"n": "u4"})

    def gaps(x, *, scale: float):
        ordered = compute.sort(x)
        return clip(x=steps(x=ordered, a=scale), n=x.shape[1] * 3), compute.reduce(ordered, "min")

    graph = "(float[R,N] x) => (float[R,N] y, float[R] low) { n = Neg(x) g, low = my.Gaps<scale = 2.0>(n) y = Neg(g) }"
    session = custom(graph, both_drivers, Gaps=gaps)
    for x in X, X[:1, :2], X[:0]:
        ordered = np.sort(-x)
        y, low = session.run(None, {"x": x})
        assert_array_equal(y, -np.minimum(2 * np.diff(ordered, prepend=ordered[:, :1]), x.shape[1] * 3))
        assert_array_equal(low, ordered[:, 0])


def test_a_kernel_in_an_operator_has_several_outputs_and_may_be_given_them(both_drivers):
    split = compute.Kernel(
        "whole = i32(floor(x)); part = fract(x) * scale[0]; atomicAdd(&counts[whole], 1); x2 += x;",
        inputs={"x": "f4", "scale": "f4"},
        outputs={"whole": "i4", "part": "f4", "counts": "i4", "x2": "f4"},
    )

    def parts(x):
        return split(x=x, scale=np.float32([4]), counts=compute.zeros(3, "i4"), x2=x)

    graph = """(float[N] x) => (float[N] part, int32[3] counts, float[N] y, int32[N] whole) {
        w, part, counts, twice = my.Parts(x) whole, p, c, more = my.Parts(twice) y = Sub(more, x)
    }"""
    session = custom(graph, both_drivers, Parts=parts)
    for x in np.float32([0.25, 2.5, 2.75, 9]), np.float32([1]), np.float32([]):
        counts = np.bincount(x.astype(int), minlength=3)[:3]
        for got, want in zip(session.run(None, {"x": x}), (x % 1 * 4, counts, 3 * x, 2 * x // 1), strict=True):
            assert_array_equal(got, want)


def test_a_routine_serves_in_an_operator(device):
    totals = compute.Routine(lambda x: compute.scan(compute.sort(x)), {"x": compute.Slot("f4", "rows", "n")})
    session = custom("(float[R,N] x) => (float[R,N] y) { y = my.Totals(x) }", device, Totals=lambda x: totals(x=x))
    assert_array_equal(session.run(None, {"x": X})[0], np.sort(X).cumsum(1))


def test_a_further_output_crosses_a_step_of_the_host(device):
    pair = compute.Kernel("n = i32(x); y = 2 * x;", inputs={"x": "f4"}, outputs={"n": "i4", "y": "f4"})
    graph = """(float[1] x) => (float[?] z) {
        n, y = my.Pair(x) shape = Cast<to = 7>(n) z = Expand(y, shape)
    }"""
    session = custom(graph, device, Pair=lambda x: pair(x=x))
    for n in 3, 5:
        assert_array_equal(session.run(None, {"x": np.float32([n])})[0], [2 * n] * n)


@pytest.mark.usefixtures("checked_accesses")
def test_no_primitive_leaves_its_tensors(device):
    larger, by_size = compute.Operation("max(a, b)", identity=-99), compute.Order("abs(a) < abs(b)")

    def everything(x):
        ordered = compute.sort(x)
        return (
            compute.merge(ordered, ordered),
            compute.sort(x, by_size),
            compute.scan(x, op=larger),
            compute.reduce(x, larger),
            compute.compact(x, x > 0)[1],
            compute.histogram(x, 7).cast(x.dtype),
        )

    outputs = "int32[2,?] a, int32[2,N] b, int32[2,N] c, int32[2] d, int32[2] e, int32[2,7] f"
    session = custom(f"(int32[2,N] x) => ({outputs}) {{ a, b, c, d, e, f = my.All(x) }}", device, All=everything)
    x = np.random.default_rng(0).integers(-9, 9, (2, 5121), "i4")
    by_abs, counts = np.argsort(abs(x), kind="stable"), (x[..., None] == np.arange(7)).sum(1)
    wanted = np.sort(x).repeat(2, 1), np.take_along_axis(x, by_abs, 1), np.maximum.accumulate(x, 1), x.max(1)
    for got, want in zip(session.run(None, {"x": x}), (*wanted, (x > 0).sum(1), counts), strict=True):
        assert_array_equal(got, want)


@pytest.mark.usefixtures("checked_accesses")
@pytest.mark.parametrize("length", ["N", "1048579"])
def test_a_long_sum_in_a_model_takes_its_terms_fused_and_stays_in_its_tensors(device, length):
    graph = f"""(int32[{length}] x) => (int32[{length}] y) {{
        n = Neg(x) axis = Constant<value = int32 {{0}}>() y = CumSum<reverse = 1>(n, axis)
    }}"""
    session, x = wgrt.InferenceSession(model(graph), providers=device), np.arange(1048579, dtype="i4")
    assert_array_equal(session.run(None, {"x": x})[0], (-x[::-1]).cumsum(dtype="i4")[::-1])


def test_an_operator_belongs_to_its_options(device):
    graph = "(float[2] x) => (float[2] y) { y = my.Twice(x) }"
    twice = compute.Kernel("y = 2 * x;", inputs={"x": "i4"}, outputs={"y": "i4"})
    with pytest.raises(wgrt.InvalidArgument, match=r"Twice.*'x' has type float32"):
        custom(graph, device, Twice=lambda x: twice(x=x))
    with pytest.raises(wgrt.InvalidGraph, match="must return a tensor"):
        custom(graph, device, Twice=lambda x: None)
    with pytest.raises(wgrt.NotImplemented, match=r"my\.Twice"):
        custom(graph, device)


@pytest.mark.parametrize("domain", ["", "ai.onnx"])
def test_an_operator_can_replace_a_standard_one(domain):
    options = wgrt.SessionOptions()
    options.register_custom_operator(domain, "Relu", lambda x: -x)
    session = wgrt.InferenceSession(model("(float[2,3] x) => (float[2,3] y) { y = Relu(x) }"), options)
    assert_array_equal(session.run(None, {"x": X})[0], -X)


def test_tensors_compare_by_their_values(put_once):
    x = put_once(X)
    total = compute.reduce(x.reshape(-1))
    assert total == 5 and total != 0 and 4 < total <= 5 and not total > 5
    assert_array_equal(x >= put_once(-X), X >= -X)
    assert {x: 1}[x] == 1
