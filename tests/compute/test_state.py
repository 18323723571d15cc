"""Tensors that custom operators keep between runs."""

import numpy as np
import pytest
from helpers import model
from numpy.testing import assert_array_equal

import wgrt
from wgrt import compute
from wgrt.frontend.value import concat


def running_sum(x):
    total = compute.State("total", 0.0)
    total.value += x.sum(keepdims=False)
    return total.value


def history(x):
    seen = compute.State("seen", x.narrow(0, 0, 0))
    seen.value = concat([seen.value, x], 0)
    return seen.value


OPTIONS = wgrt.SessionOptions()
OPTIONS.register_custom_operator("my", "Sum", running_sum)
OPTIONS.register_custom_operator("my", "History", history)
OPTIONS.register_custom_operator("my", "SinceFirst", lambda x: x - compute.State("first", x).value)


@pytest.fixture
def session(device):
    return lambda graph: wgrt.InferenceSession(model(graph), OPTIONS, device)


def run(session, x, names=None, **more):
    return [y.tolist() for y in session.run(names, {"x": np.float32(x), **more})]


def test_nodes_and_sessions_each_keep_their_own(session):
    graph = "(float[N] x) => (float a, float b) { a = my.Sum(x) n = Neg(x) b = my.Sum(n) }"
    first, second = session(graph), session(graph)
    assert [run(first, [1, 2]), run(second, [10]), run(first, [4])] == [[3, -3], [10, -10], [7, -7]]
    assert run(first, [1], ["a"]) == [8]
    assert run(first, []) == [8, -8]  # an empty input takes another plan
    assert run(first, [2]) == [10, -10]
    assert [output.name for output in first.get_outputs()] == ["a", "b"]


def test_a_run_that_starts_again_on_another_plan_counts_once(session):
    """The sum is found before the host learns which branch it takes."""
    counting = session("""(float[N] x) => (float y) {
        total = my.Sum(x) zero = Constant<value = float {0}>() positive = Greater(total, zero)
        y = If(positive) <
            then_branch = a () => (float t) { t = Identity(total) },
            else_branch = b () => (float e) { e = my.Sum(x) }>
    }""")
    assert [run(counting, [x])[0] for x in (1, 2, -5, 7, -10, 6)] == [1, 3, -5, 5, -15, 1]


def test_a_run_that_fails_changes_nothing(session):
    picking = session("(float[N] x, int64 k) => (float total, float y) { total = my.Sum(x) y = Gather(x, k) }")
    assert run(picking, [1, 2], k=np.int64(1)) == [3, 2]
    with pytest.raises(wgrt.InvalidArgument, match="Gather"):
        run(picking, [1, 2], k=np.int64(5))
    assert run(picking, [4], k=np.int64(0)) == [7, 4]


def test_a_state_can_grow_without_new_plans(session):
    growing, seen = session("(float[N] x) => (float[?] y) { y = my.History(x) }"), []
    for length in range(1, 9):
        seen += range(length)
        assert run(growing, range(length)) == [seen]
    assert len(growing._plans.replays) <= 3


def test_a_state_that_is_never_set_keeps_its_first_value(session):
    since = session("(float[N] x) => (float[N] y) { y = my.SinceFirst(x) }")
    assert [run(since, x) for x in ([1, 2], [5, 5], [0, 0])] == [[[0, 0]], [[4, 3]], [[-1, -2]]]
    with pytest.raises(wgrt.InvalidArgument, match="SinceFirst"):
        run(since, [1, 2, 3])


def test_an_output_is_not_the_kept_tensor(session):
    counting = session("(float[N] x) => (float y) { y = my.Sum(x) }")
    (y,) = compute.run(counting, {"x": np.float32([1])})
    y.update_inplace(np.float32(100))
    assert_array_equal(compute.run(counting, {"x": np.float32([1])})[0], 2)


@pytest.mark.parametrize("trips", [2, 100])
def test_a_loop_cannot_keep_one(session, trips):
    graph = f"""(float[N] x) => (float[?] y) {{
        n = Constant<value = int64 {{{trips}}}>()
        y = Loop(n, ) <body = b (int64 k, bool go) => (bool on, float s) {{ on = Identity(go) s = my.Sum(x) }}>
    }}"""
    with pytest.raises(wgrt.NotImplemented, match=r"'total' .* not in the body of a loop"):
        run(session(graph), [1])


def test_a_state_belongs_in_an_operator():
    with pytest.raises(wgrt.InvalidArgument, match="inside a custom operator"):
        compute.State("total", 0)
