"""Operators that stand on scanning and sorting."""

import numpy as np
import pytest
from helpers import check, kernels_run, model

import wgrt
from wgrt import errors


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def whole(rng, high, *shape):
    return rng.integers(0, high, shape).astype(np.float32)


@pytest.mark.parametrize(("axis", "exclusive", "reverse"), [(0, 0, 1), (1, 1, 0), (-1, 1, 1)])
def test_cumsum(both_drivers, rng, axis, exclusive, reverse):
    node = f"y = CumSum<exclusive = {exclusive}, reverse = {reverse}>(x, axis)"
    data = model(f"(float[A,B,C] x) => (float[A,B,C] y) {{ {node} }}", axis=axis)
    shapes = (3, 40, 5), (1, 1, 1), (2, 0, 3)
    check(data, *({"x": rng.standard_normal(shape, np.float32)} for shape in shapes), providers=both_drivers)


def test_an_exclusive_product_starts_at_one(device):
    data = model("(int64[4] x) => (int64[4] y) { y = CumProd<exclusive = 1>(x, axis) }", 26, axis=0)
    (y,) = wgrt.InferenceSession(data, providers=device).run(None, {"x": np.array([2**20, 2**20, -3, 0])})
    assert y.tolist() == [1, 2**20, 2**40, -3 * 2**40]


@pytest.mark.parametrize(("axis", "largest"), [(0, 1), (1, 0), (-1, 1)])
def test_top_k(both_drivers, rng, axis, largest):
    node = f"values, places = TopK<axis = {axis}, largest = {largest}>(x, k)"
    data = model(f"(float[7,N,9] x, int64[1] k) => (float[?,?,?] values, int64[?,?,?] places) {{ {node} }}")
    runs = ({"x": whole(rng, 5, 7, n, 9), "k": np.array([k])} for n, k in [(20, 3), (1, 1), (7, 7), (4, 0)])
    check(data, *runs, providers=both_drivers)


@pytest.mark.parametrize("k", [-1, 4])
def test_top_k_refuses_a_count_that_does_not_fit(device, k):
    data = model("(float[3] x, int64[1] k) => (float[?] v, int64[?] i) { v, i = TopK(x, k) }")
    with pytest.raises(errors.InvalidArgument, match=r"TopK.*k is"):
        wgrt.InferenceSession(data, providers=device).run(None, {"x": np.zeros(3, np.float32), "k": np.array([k])})


def test_non_zero(every_device, rng):
    data = model("(float[A,B,3] x) => (int64[3,?] y) { y = NonZero(x) }")
    inputs = [whole(rng, 2, 2, n, 3) for n in (1, 5, 6, 85, 86, 1194, 1195, 9000)]
    inputs += [np.zeros((2, 4, 3)), np.ones((2, 4, 3)), np.zeros((2, 0, 3)), [[[np.nan, -0.0, -1]]]]
    check(data, *({"x": np.asarray(x, np.float32)} for x in inputs), providers=every_device)


def test_a_mask_and_its_negation_wait_once(device, rng):
    data = model(
        """(float[N] x) => (int64[1,?] a, int64[1,?] b, int64[1,?] c) {
        low = Less(x, one)
        high = Not(low)
        a = NonZero(low)
        b = NonZero(high)
        c = NonZero(low)
    }""",
        one=np.float32(1),
    )
    runs = [{"x": x} for x in (whole(rng, 1, 9), whole(rng, 3, 9) + 1, whole(rng, 3, 50))]
    session = check(data, *runs, providers=device)
    assert sum(name.startswith("scan") for name in kernels_run(session, runs[-1])) == 1


@pytest.mark.parametrize("attribute", ["", "<axis = 0>", "<axis = -1>"])
def test_compress(both_drivers, rng, attribute):
    result = "?,?" if attribute else "?"
    data = model(f"(float[9,N] x, bool[K] keep) => (float[{result}] y) {{ y = Compress{attribute}(x, keep) }}")
    masks = rng.random(9) < 0.5, rng.random(4) < 0.7, np.ones(200, bool), np.zeros(3, bool)
    check(data, *({"x": whole(rng, 99, 9, 11), "keep": keep} for keep in masks), providers=both_drivers)


@pytest.mark.parametrize("ordered", [0, 1])
def test_unique_elements(both_drivers, rng, ordered):
    outputs = "int64[?] y, int64[?] first, int64[?] inverse, int64[?] counts"
    data = model(f"(int64[N] x) => ({outputs}) {{ y, first, inverse, counts = Unique<sorted = {ordered}>(x) }}")
    runs = ({"x": rng.integers(-high, high, n) << 31} for n, high in [(1, 5), (30, 5), (250, 100)])
    check(data, *runs, providers=both_drivers)


def test_unique_slices(device, rng):
    outputs = "float[?,?] y, int64[?] first, int64[?] inverse, int64[?] counts"
    data = model(f"(float[3,20] x) => ({outputs}) {{ y, first, inverse, counts = Unique<axis = 1>(x) }}")
    check(data, {"x": whole(rng, 2, 3, 20)}, providers=device)


def test_unique_of_nothing_and_of_nans(device):
    data = model("(float[N] x) => (float[?] y, int64[?] counts) { y, first, inverse, counts = Unique(x) }")
    session = wgrt.InferenceSession(data, providers=device)
    for x in np.array([np.nan, 0, 1, -0.0, np.nan], np.float32), np.zeros(0, np.float32):
        for got, want in zip(session.run(None, {"x": x}), np.unique(x, return_counts=True)):
            np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("centred", [0, 1])
def test_non_max_suppression(both_drivers, rng, centred):
    data = model(
        f"""(float[2,N,4] boxes, float[2,3,N] scores, int64[1] most, float[1] iou, float[1] least) => (int64[?,3] y) {{
        y = NonMaxSuppression<center_point_box = {centred}>(boxes, scores, most, iou, least)
    }}"""
    )

    def feeds(count, most, iou, least):
        centres, sides = rng.uniform(0, 100, (2, count, 2)), rng.uniform(2, 20, (2, count, 2))
        boxes = np.concatenate([centres, sides if centred else centres - sides * [1, -1]], 2)
        floats = {"boxes": boxes, "scores": rng.random((2, 3, count)), "iou": [iou], "least": [least]}
        return {name: np.asarray(x, np.float32) for name, x in floats.items()} | {"most": np.array([most])}

    cases = [(1, 5, 0.5, 0), (255, 9, 0.1, 0.5), (256, 999, 0, 0), (257, 999, 0.3, 0), (1000, 999, 0.4, 0.1)]
    cases += [(1000, 300, 0.5, 0), (40, 5, 0.5, 1), (40, 0, 0.5, 0)]
    check(data, *(feeds(*case) for case in cases), providers=both_drivers)


def test_multinomial_follows_its_weights(both_drivers):
    node = "y = Multinomial<sample_size = 20000, seed = 1.0, dtype = 7>(logits)"
    session = wgrt.InferenceSession(
        model(f"(float[2,N] logits) => (int64[2,?] y) {{ {node} }}"), providers=both_drivers
    )
    chances = np.float32([[0, 0.1, 0, 0.6, 0.3, 0], [0.5, 0, 0.25, 0, 0, 0.25]])
    with np.errstate(divide="ignore"):
        (drawn,) = session.run(None, {"logits": np.log(chances) + 200})
    shares = np.stack([np.bincount(row, minlength=6) for row in drawn]) / 20000
    np.testing.assert_array_equal(shares == 0, chances == 0)
    np.testing.assert_allclose(shares, chances, atol=0.015)  # over four standard deviations


def test_constant_inputs_give_the_same_on_the_host(device, rng):
    data = model(
        """() => (float[?,?] sums, int64[?,?] top, int64[?,?] places, float[?] distinct, int64[?,3] kept) {
        sums = CumSum<reverse = 1>(x, axis)
        values, top = TopK(x, k)
        places = NonZero(x)
        distinct = Unique<sorted = 0>(x)
        kept = NonMaxSuppression(boxes, scores, k, iou)
    }""",
        x=whole(rng, 4, 3, 15),
        axis=1,
        k=[6],
        boxes=whole(rng, 9, 1, 15, 4),
        scores=rng.random((1, 2, 15), np.float32),
        iou=np.float32([0.2]),
    )
    assert set(kernels_run(check(data, {}, providers=device), {})) == {"map"}
