"""One session under shapes that change."""

import numpy as np
import onnx
import pytest
from helpers import check, context_of, model, normal
from networks import encoder, tokens

import wgrt
from wgrt.engine import plans


def test_a_new_shape_compiles_nothing_after_warm_up(both_drivers):
    session = check(encoder(1), tokens(2, 30), tokens(5, 12), providers=both_drivers)
    pipelines = context_of(both_drivers).pipelines
    before = pipelines.compiled
    for batch, length in [(1, 1), (1, 4), (7, 9), (3, 64), (8, 33), (1, 100)]:
        session.run(None, tokens(batch, length))
    assert pipelines.compiled == before
    assert len(session._plans.replays) == 1


def test_a_run_waits_for_the_device_once(both_drivers):
    session, transfers = wgrt.InferenceSession(encoder(3), providers=both_drivers), context_of(both_drivers).transfers
    for feeds in (tokens(2, 30), tokens(2, 30), tokens(5, 12)):
        before = transfers.waits
        session.run(None, feeds)
        assert transfers.waits == before + 1


def test_shapes_grow_shrink_swap_and_turn_into_broadcasts(both_drivers):
    data = model(
        """(float[A, B] x, float[C, D] y) => (gram, mean) {
            z = Mul(x, y)
            turned = Transpose(z)
            gram = MatMul(turned, z)
            mean = ReduceMean(z, zero)
        }""",
        zero=[0],
    )
    pairs = [(6, 9, 6, 9), (90, 41, 90, 41), (9, 6, 9, 6), (9, 6, 1, 6), (1, 6, 9, 1), (1, 1, 1, 1), (6, 9, 6, 9)]
    check(data, *({"x": normal(a, b), "y": normal(c, d, seed=1)} for a, b, c, d in pairs), providers=both_drivers)


def test_dimensions_of_one_name_may_differ(device):
    data = model("(float[N] x, float[N] y) => (z) { z = Concat<axis = 0>(x, y) }")
    check(data, *({"x": normal(a), "y": normal(b, seed=1)} for a, b in [(3, 3), (2, 5), (4, 4)]), providers=device)


def test_empty_tensors_and_scalars_between_full_ones(both_drivers):
    data = model(
        """(float[N, 5] x, float s) => (shifted, column_sums, outer, padded, scalar) {
            shifted = Sub(s, x)
            column_sums = ReduceSum(shifted, zero)
            outer = Gemm<transA = 1>(x, shifted)
            padded = Concat<axis = 0>(shifted, column_sums)
            scalar = Exp(s)
        }""",
        zero=[0],
    )
    check(data, *({"x": normal(n, 5), "s": normal(seed=n)} for n in (6, 0, 2, 0)), providers=both_drivers)


def test_values_may_decide_shapes_and_branches(both_drivers):
    data = model(
        """(float[24] x, int64[2] shape, int64[1] count, bool flag) => (sums, head, chosen) {
            folded = Reshape(x, shape)
            sums = ReduceSum(folded, zero)
            twice = Add(count, count)
            head = Slice(x, zero, twice)
            chosen = If(flag) <
                then_branch = a () => (float[?] p) { p = Abs(head) },
                else_branch = b () => (float[?] q) { q = Concat<axis = 0>(head, x) }>
        }""",
        zero=[0],
    )
    cases = [([4, 6], 2, True), ([6, 4], 0, True), ([-1, 8], 50, False), ([1, 24], -3, False), ([4, 6], 2, True)]
    runs = [{"x": normal(24), "shape": np.array(s), "count": np.array([n]), "flag": np.array(f)} for s, n, f in cases]
    check(data, *runs, providers=both_drivers)


def test_shapes_that_do_not_fit_name_the_node_and_leave_the_session_usable(device):
    session = wgrt.InferenceSession(model("(float[A] x, float[B] y) => (sum) { sum = Add(x, y) }"), providers=device)
    with pytest.raises(wgrt.InvalidArgument, match=r"Add node 'sum'.*\[3\] and \[4\]"):
        session.run(None, {"x": normal(3), "y": normal(4)})
    np.testing.assert_array_equal(session.run(None, {"x": normal(3), "y": normal(3)})[0], 2 * normal(3))


def test_more_specialised_plans_than_are_kept(device, monkeypatch):
    monkeypatch.setattr(plans, "MAX_PLANS", 2)
    data = model('(float[1, 1, 3, 3] x, float[4] scales) => (y) { y = Resize(x, "", scales) }')
    runs = [{"x": normal(1, 1, 3, 3), "scales": np.float32([1, 1, k, 2])} for k in (1, 2, 3, 4, 1, 4, 2)]
    assert len(check(data, *runs, providers=device)._plans.replays) <= 2


def test_an_input_of_unknown_rank(device):
    proto = onnx.load_from_string(model("(float[3] x) => (y) { y = Softmax(x) }"))
    proto.graph.input[0].type.tensor_type.ClearField("shape")
    check(proto.SerializeToString(), *({"x": normal(*s)} for s in [(3,), (2, 5), (4,), (0, 2, 2)]), providers=device)
