"""`InferenceSession.run`: what it takes, what it refuses, and what its results are good for."""

import gc

import numpy as np
import pytest
from helpers import check, model, normal, reference

import wgrt

MODEL = model(
    """(float[batch, 3] features, int64[?] steps) => (float[batch, 3] scaled, int64[?] doubled) {
        scaled = Mul(features, gain)
        doubled = Add(steps, steps)
    }""",
    gain=np.float32([1, 2, 3]),
)
FEEDS = {"features": normal(2, 3), "steps": np.array([4, 5])}
NEGATE = model("(float[R, C] x) => (y) { y = Neg(x) }")


@pytest.fixture
def session(device):
    return wgrt.InferenceSession(MODEL, providers=device)


def test_inputs_and_outputs_are_described_as_onnx_runtime_describes_them(session):
    def described(s):
        return [(x.name, x.type, x.shape) for x in (*s.get_inputs(), *s.get_outputs())]

    assert described(session) == described(reference(MODEL))


def test_outputs_come_in_the_order_asked_for(session):
    doubled, scaled = session.run(["doubled", "scaled"], FEEDS)
    assert (doubled.tolist(), scaled.shape) == ([8, 10], (2, 3))
    assert [y.tolist() for y in session.run(["doubled"], FEEDS)] == [[8, 10]]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"feature": normal(2, 3)}, "no input 'feature'. Did you mean 'features'"),
        ({"steps": ...}, "not given: 'steps'"),
        ({"features": np.zeros((2, 3))}, "'features' has type float64, but the model expects float32"),
        ({"features": normal(2, 3, 1)}, r"'features' has shape \[2, 3, 1\], but the model expects \[batch, 3\]"),
        ({"features": normal(2, 4)}, r"'features' has shape \[2, 4\], but the model expects \[batch, 3\]"),
        ({"features": None}, "'features' is a NoneType"),
        ({"features": [[1, 2, 3], [4]]}, "input 'features' cannot be float32"),
        ({"steps": [1.5]}, "input 'steps' cannot be int64"),
    ],
)
def test_a_wrong_input_is_named_with_what_was_expected(changes, message, session):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        session.run(None, {name: x for name, x in (FEEDS | changes).items() if x is not ...})


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["scale"], "Did you mean 'scaled'"),
        (["SCALED"], "Did you mean 'scaled'"),
        ("scaled", "must be a list"),
        ([wgrt.NodeArg("scaled", "tensor(float)", [1])], "no output NodeArg"),
    ],
)
def test_wrong_output_names(names, message, session):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        session.run(names, FEEDS)


def test_a_callback_that_cannot_be_called_is_refused_at_once(session):
    with pytest.raises(wgrt.InvalidArgument, match="callback must be a function"):
        session.run_async(None, FEEDS, None, print)


@pytest.mark.parametrize("edge", [4, 700])
def test_inputs_may_have_any_memory_layout(edge, both_drivers):
    session, x = wgrt.InferenceSession(NEGATE, providers=both_drivers), normal(edge, edge)
    unaligned = np.frombuffer(b"\0" + x.tobytes(), np.float32, offset=1).reshape(x.shape)
    for feed in (
        x.T,
        x[::-2, 1:],
        x[:, :1],
        np.broadcast_to(x[0], x.shape),
        x.astype(">f4"),
        unaligned,
        x[:2].tolist(),
    ):
        np.testing.assert_array_equal(session.run(None, {"x": feed})[0], -np.float32(feed), strict=True)


@pytest.mark.parametrize("driver", ["dawn", "wgpu"])
def test_results_belong_to_the_caller(driver, fresh_device):
    """Large ones may lie in memory that the device wrote."""
    session = wgrt.InferenceSession(NEGATE, providers=fresh_device(driver=driver))
    inputs = [normal(edge, edge, seed=seed) for edge in (3, 1100) for seed in range(3)]
    rows = [session.run(None, {"x": x})[0][1:] for x in inputs]  # only a view of each is kept
    for x in inputs:
        session.run(None, {"x": x + 1})
    del session
    gc.collect()
    for x, y in zip(inputs, rows):
        y *= -1
        np.testing.assert_array_equal(y, x[1:])


def test_outputs_that_are_inputs_constants_or_each_other(both_drivers):
    data = model(
        """(float[N, 2] x, bool[3] ignored) => (float[N, 2] x, float[2] w, a, same, flat, b, size, a) {
            a = Mul(x, w)
            same = Mul(x, w)
            flat = Flatten<axis = 0>(a)
            b = Softmax(a)
            size = Shape(x)
        }""",
        w=normal(2),
    )
    runs = [{"x": normal(n, 2), "ignored": np.ones(3, bool)} for n in (4, 1, 4)]
    session = check(data, *runs, providers=both_drivers)
    for y in session.run(None, runs[0]):
        y[...] = 0
    x, w, a, same, flat, *_ = session.run(None, runs[0])
    assert x.all() and w.all() and runs[0]["x"].all()
    assert not np.shares_memory(a, same) and not np.shares_memory(a, flat)


def test_an_initializer_that_is_also_an_input_may_be_overridden(device):
    data = model("(float[2] x, float[2] w) => (y) { y = Add(x, w) }", w=np.float32([10, 20]))
    x = np.float32([1, 2])
    session = check(data, {"x": x}, {"x": x, "w": x}, {"x": x}, providers=device)
    assert [[x.name for x in xs] for xs in (session.get_inputs(), session.get_overridable_initializers())] == [
        ["x"],
        ["w"],
    ]
