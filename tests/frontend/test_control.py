import numpy as np
import pytest
from helpers import check, model, reference

import wgrt

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape, np.float32)


def test_if_takes_either_branch_with_its_own_shape(both_drivers):
    data = model("""(float[N] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[?] e) { e = Neg(x) }>
    }""")
    runs = [{"x": normal(n), "c": np.array(c)} for n, c in [(3, True), (5, False), (2, True), (7, False)]]
    assert len(check(data, *runs, providers=both_drivers)._plans.replays) == 2


def test_a_branch_that_is_not_taken_need_not_fit_the_inputs(device):
    data = model(
        """(float[N] x) => (float[?] y) {
        total = ReduceSum<keepdims = 0>(x)
        c = Greater(total, zero)
        y = If(c) <then_branch = a () => (float[?] t) { t = Add(x, three) },
                   else_branch = b () => (float[?] e) { e = Neg(x) }>
    }""",
        zero=np.float32(0),
        three=normal(3),
    )
    session = check(data, {"x": -np.ones(5, "f")}, {"x": np.ones(3, "f")}, providers=device)
    with pytest.raises(wgrt.InvalidArgument, match=r"Add node.*\[5\] and \[3\]"):
        session.run(None, {"x": np.ones(5, "f")})


GROWING = """(float[2] x, int64 trips, float limit) => (float[?] grown, float[?] sums) {
    go = Constant<value = bool {1}>()
    grown, sums = Loop(trips, go, x) <body = step (int64 i, bool g, float[?] s) => (bool more, float[?] t, float l1) {
        scaled = Mul(x, w)
        t = Concat<axis = 0>(s, scaled)
        l1 = ReduceL1<keepdims = 0>(t)
        more = Less(l1, limit)
    }>
}"""


def test_a_loop_stops_by_count_or_condition_and_compiles_its_body_once(both_drivers):
    cases = [(3, 1e9), (40, 1e9), (0, 1e9), (1000, 20.0), (25, 1e9)]
    runs = [{"x": normal(2), "trips": np.array(n), "limit": np.array(limit, "f")} for n, limit in cases]
    session = check(model(GROWING, w=normal(2)), *runs, providers=both_drivers)
    compiled = session._context.pipelines.compiled
    assert session.run(None, runs[1] | {"trips": np.array(77)})[1].shape == (77,)
    assert session._context.pipelines.compiled == compiled
    assert any("Loop" in line for line in session.get_host_steps())


def test_a_short_fixed_loop_is_unrolled(device):
    data = model(
        """(float[4] x) => (float[4] y, float[3,4] all) {
        y, all = Loop(three, "", x) <body = step (int64 i, bool g, float[4] s) => (bool g2, float[4] t, float[4] u) {
            g2 = Identity(g)
            f = Cast<to = 1>(i)
            t = Add(s, f)
            u = Mul(t, x)
        }>
    }""",
        three=np.array(3),
    )
    assert check(data, {"x": normal(4)}, providers=device).get_host_steps() == []


@pytest.mark.parametrize("length", ["T", "5"])
def test_scan_in_both_directions(device, length):
    data = model(
        f"""(float[3] s, float[3,{length}] a, float[{length},3] b) => (float[3] last, float[3,?] all) {{
        last, all = Scan(s, a, b) <num_scan_inputs = 2, scan_input_axes = [1, 0], scan_input_directions = [0, 1],
            scan_output_axes = [1], scan_output_directions = [1],
            body = step (float[3] p, float[3] u, float[3] v) => (float[3] q, float[3] r) {{
                m = MatMul(p, w)
                n = Add(m, u)
                q = Tanh(n)
                r = Mul(q, v)
            }}>
    }}""",
        w=normal(3, 3),
    )
    lengths = (5, 1, 20) if length == "T" else (5,)
    check(data, *({"s": normal(3), "a": normal(3, n), "b": normal(n, 3)} for n in lengths), providers=device)


def test_loops_nest(device):
    data = model("""(float[2] x, int64 n) => (float[2] y) {
        y = Loop(n, "", x) <body = outer (int64 i, bool g, float[2] s) => (bool g2, float[2] t) {
            g2 = Identity(g)
            t = Loop(i, "", s) <body = inner (int64 j, bool h, float[2] u) => (bool h2, float[2] v) {
                h2 = Identity(h)
                v = Add(u, x)
            }>
        }>
    }""")
    check(data, *({"x": normal(2), "n": np.array(n)} for n in (4, 0, 6)), providers=device)


def test_an_index_out_of_range_inside_a_loop_names_its_node(device):
    data = model("""(float[3] x, int64 n) => (float[?] y) {
        y = Loop(n, "") <body = step (int64 i, bool g) => (bool g2, float picked) {
            g2 = Identity(g)
            picked = Gather(x, i)
        }>
    }""")
    session = check(data, {"x": normal(3), "n": np.array(3)}, providers=device)
    with pytest.raises(wgrt.InvalidArgument, match="Gather node 'picked'"):
        session.run(None, {"x": normal(3), "n": np.array(4)})


def test_a_loop_fills_a_sequence(device):
    data = model("""(float[N,2] x, int64 n) => (float[?,2] y) {
        none = SequenceEmpty()
        all = Loop(n, "", none) <body = step (int64 i, bool g, seq(float[?,2]) s) => (bool g2, seq(float[?,2]) t) {
            g2 = Identity(g)
            f = Cast<to = 1>(i)
            item = Add(x, f)
            t = SequenceInsert(s, item)
        }>
        y = ConcatFromSequence<axis = 0>(all)
    }""")
    check(data, *({"x": normal(rows, 2), "n": np.array(n)} for rows, n in [(2, 3), (4, 1), (1, 3)]), providers=device)


def test_sequences_go_in_and_out(device):
    data = model("""(seq(float[?]) s, float[?] x, int64 at) => (seq(float[?]) t, float[?] picked, int64 n) {
        longer = SequenceInsert(s, x)
        t = SequenceMap(longer) <body = each (float[?] a) => (float[?] b) { b = Neg(a) }>
        picked = SequenceAt(t, at)
        n = SequenceLength(t)
    }""")
    session, truth = wgrt.InferenceSession(data, providers=device), reference(data)
    assert session.get_inputs()[0].type == truth.get_inputs()[0].type == "seq(tensor(float))"
    for lengths, at in [((2, 3), 1), ((4,), -1), ((1, 5), 0)]:
        feeds = {"s": [normal(n) for n in lengths], "x": normal(2), "at": np.array(at)}
        np.testing.assert_equal(session.run(None, feeds), truth.run(None, feeds))
    with pytest.raises(wgrt.InvalidArgument, match="position 9 is out of range"):
        session.run(None, feeds | {"at": np.array(9)})


def test_an_optional_input_may_be_left_out(device):
    data = model("""(optional(float[2]) maybe, float[2] x) => (float[2] y) {
        has = OptionalHasElement(maybe)
        y = If(has) <then_branch = a () => (float[2] t) { t = OptionalGetElement(maybe) },
                     else_branch = b () => (float[2] e) { e = Neg(x) }>
    }""")
    session, x, other = wgrt.InferenceSession(data, providers=device), normal(2), normal(2)
    for feeds, want in [({}, -x), ({"maybe": other}, other), ({"maybe": None}, -x)]:
        np.testing.assert_array_equal(session.run(None, {"x": x, **feeds})[0], want)


def test_a_loop_may_capture_an_empty_tensor_whose_other_size_is_open(device):
    data = model(
        """(float[N, M] x, int64 n) => (y) {
            y = Loop(n, "") <body = b (int64 i, bool go) => (bool on, float[?] sums) {
                on = Identity(go)
                sums = ReduceSum<keepdims = 0>(x, last)
            }>
        }""",
        last=[1],
    )
    session = wgrt.InferenceSession(data, providers=device)
    for rows in (3, 5):
        assert session.run(None, {"x": np.ones((rows, 0), "f"), "n": 2})[0].tolist() == [[0] * rows] * 2
