import pytest

from wgrt.ir import guards
from wgrt.ir import symbolic as sym

N = sym.size("n")


def test_what_is_certain_needs_no_guard():
    with guards.assuming(taken := guards.Assumptions()):
        assert guards.decide(N - 1, likely=False)
        assert not guards.decide(-N, likely=True)
    assert not taken.guards


@pytest.mark.parametrize(("hints", "answer"), [({}, True), ({"n": 8}, True), ({"n": 7}, False)])
def test_a_guard_accepts_exactly_the_sizes_that_give_the_same_answer(hints, answer):
    with guards.assuming(taken := guards.Assumptions(hints)):
        assert guards.decide(N - 8) == answer
        assert guards.decide(7 - N) != answer
    (guard,) = taken.guards
    assert all((sym.evaluate(guard, {"n": n}) >= 0) == ((n >= 8) == answer) for n in range(1, 16))
    assert taken.guessed == (not hints)


def test_pinning_needs_a_run_and_accepts_only_its_value():
    with guards.assuming(guards.Assumptions()), pytest.raises(guards.NeedsHints):
        guards.pin(N)
    with guards.assuming(taken := guards.Assumptions({"n": 5})):
        assert guards.pin(2 * N) == 10
    assert [n for n in range(1, 12) if all(sym.evaluate(g, {"n": n}) >= 0 for g in taken.guards)] == [5]
