"""Scatters. Updates apply in their order, so results equal NumPy's bit for bit."""

import numpy as np
import pytest
from helpers import check, kernels_run, model

import wgrt
from wgrt import errors

REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_rows(reduction, providers, kind="float", width="W"):
    inputs = f"{kind}[N,{width}] x, int64[M,1] rows, {kind}[M,{width}] updates"
    graph = f'({inputs}) => ({kind}[N,{width}] y) {{ y = ScatterND<reduction = "{reduction}">(x, rows, updates) }}'
    return wgrt.InferenceSession(model(graph), providers=providers)


def assert_scatters(session, reduction, x, rows, updates):
    want = x.copy()
    if reduction == "none":
        for row, update in zip(rows, updates):
            want[row] = update
    else:
        REDUCTIONS[reduction].at(want, rows, updates)
    (got,) = session.run(None, {"x": x, "rows": rows[:, None], "updates": updates})
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("reduction", ["none", "add"])
def test_duplicates_apply_in_order_at_every_size(every_device, rng, reduction):
    session = by_rows(reduction, every_device)
    for slots, count in (1, 1), (5, 0), (3, 257), (4095, 4096), (4096, 30), (4097, 4096), (9000, 4097), (7, 9000):
        x, updates = (rng.standard_normal((n, 3), np.float32) for n in (slots, count))
        assert_scatters(session, reduction, x, rng.integers(-slots, slots, count), updates)


@pytest.mark.parametrize(
    ("reduction", "kind", "width"),
    [("mul", "int64", 4), ("max", "float", 8), ("min", "int8", 3), ("add", "uint8", 4), ("add", "bool", 5)],
)
def test_reductions_and_types(both_drivers, rng, reduction, kind, width):
    dtype = "float32" if kind == "float" else kind
    x, updates = (rng.integers(-3, 99, (n, width)).astype(dtype) for n in (21, 30))
    if kind in ("float", "bool"):
        x[::2], updates[::2] = 0, np.nan if kind == "float" else 0
    assert_scatters(by_rows(reduction, both_drivers, kind, width), reduction, x, rng.integers(0, 21, 30), updates)


def test_an_integer_mean_rounds_down(device):
    graph = '(int8[3] x, int32[3] i, int8[3] u) => (int8[3] y) { y = ScatterElements<reduction = "mean">(x, i, u) }'
    feeds = {"x": np.int8([-2, 120, 9]), "i": np.int32([0, 0, 1]), "u": np.int8([-3, -3, 127])}
    assert wgrt.InferenceSession(model(graph, 29), providers=device).run(None, feeds)[0].tolist() == [-3, 123, 9]


@pytest.mark.parametrize(("axis", "reduction"), [(0, "none"), (1, "add"), (-1, "none")])
def test_elements(both_drivers, rng, axis, reduction):
    node = f'y = ScatterElements<axis = {axis}, reduction = "{reduction}">(x, indices, updates)'
    data = model(f"(float[4,5,6] x, int32[A,B,C] indices, float[A,B,C] updates) => (float[4,5,6] y) {{ {node} }}")
    runs = [
        {
            "x": rng.standard_normal((4, 5, 6), np.float32),
            "indices": rng.integers(-4, 4, shape, np.int32),
            "updates": rng.standard_normal(shape, np.float32),
        }
        for shape in [(4, 5, 6), (3, 2, 1)]
    ]
    check(data, *runs, providers=both_drivers)


def test_expanded_indices_move_whole_rows(device, rng):
    data = model(
        """(float[9,200] x, int64[M,1] rows, float[M,200] updates) => (float[9,200] y) {
        shape = Shape(updates)
        indices = Expand(rows, shape)
        y = ScatterElements<reduction = "add">(x, indices, updates)
    }"""
    )
    x, updates = (rng.standard_normal((n, 200), np.float32) for n in (9, 30))
    feeds = {"x": x, "rows": rng.integers(0, 9, (30, 1)), "updates": updates}
    assert "sort 32" in kernels_run(check(data, feeds, providers=device), feeds)


@pytest.mark.parametrize("reduction", ["none", "add"])
@pytest.mark.parametrize("row", [3, -4, 2**32])
def test_an_index_out_of_range_names_the_node(device, reduction, row):
    feeds = {"x": np.zeros((3, 2), np.float32), "rows": np.array([[0], [row]]), "updates": np.ones((2, 2), np.float32)}
    with pytest.raises(errors.InvalidArgument, match=r"ScatterND.*out of range"):
        by_rows(reduction, device).run(None, feeds)


def test_updates_of_the_wrong_shape_are_refused(device):
    data = model("(float[3,2] x, int64[1,1] i, float[1,3] u) => (float[3,2] y) { y = ScatterND(x, i, u) }")
    with pytest.raises(errors.InvalidGraph, match=r"ScatterND.*must have \[1, 2\]"):
        wgrt.InferenceSession(data, providers=device)


@pytest.mark.parametrize(("mode", "starts"), [("linear", [0, 4]), ("circular", [6, 2**40])])
def test_tensor_scatter(both_drivers, rng, mode, starts):
    inputs = "float[2,3,7,4] cache, float[2,3,N,4] update, int64[2] starts"
    node = f'y = TensorScatter<mode = "{mode}">(cache, update, starts)'
    session = wgrt.InferenceSession(model(f"({inputs}) => (float[2,3,7,4] y) {{ {node} }}", 24), providers=both_drivers)
    cache, update = (rng.standard_normal((2, 3, n, 4), np.float32) for n in (7, 3))
    want = cache.copy()
    for row, start in enumerate(starts):
        want[row][:, (start + np.arange(3)) % 7] = update[row]
    feeds = {"cache": cache, "update": update}
    np.testing.assert_array_equal(session.run(None, feeds | {"starts": np.array(starts)})[0], want)
    for wrong in ([0, 5], [-1, 0]) if mode == "linear" else ():
        with pytest.raises(errors.InvalidArgument, match="TensorScatter"):
            session.run(None, feeds | {"starts": np.array(wrong)})


def test_max_unpool_undoes_max_pool(both_drivers, rng):
    data = model(
        """(float[2,3,H,W] x) => (float[2,3,?,?] y) {
        pooled, places = MaxPool<kernel_shape = [2, 3], strides = [2, 3]>(x)
        y = MaxUnpool<kernel_shape = [2, 3], strides = [2, 3]>(pooled, places)
    }"""
    )
    check(data, {"x": rng.standard_normal((2, 3, 6, 9), np.float32)}, providers=both_drivers)


@pytest.mark.parametrize("reduction", ["none", "mul"])
def test_constant_inputs_give_the_same_on_the_host(device, rng, reduction):
    x, updates = (rng.standard_normal((n, 3), np.float32) for n in (6, 9))
    graph = f'() => (float[6,3] y) {{ y = ScatterND<reduction = "{reduction}">(x, rows, updates) }}'
    data = model(graph, x=x, rows=rng.integers(-3, 3, (9, 1)), updates=updates)
    assert kernels_run(check(data, {}, providers=device), {}) == ["map"]
