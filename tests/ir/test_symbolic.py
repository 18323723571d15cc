"""Symbolic integers against Python's own."""

import operator
import random

import pytest

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.plan.sizes import evaluator

A, B = sym.size("a"), sym.size("b")
EXTENTS = {"i": A, "j": 4 * B, "k": 6, "l": A * B + 1}
PAIRS = [  # what the compiler does, and what Python does
    *[(operator.add, operator.add)] * 4,
    *[(operator.sub, operator.sub)] * 2,
    (sym.minimum, min),
    (sym.maximum, max),
]


def draw_point(rng):
    point = {name: rng.choice([1, 1, 2, 3, 4, 7, 12, 1000]) for name in "ab"}
    for name, extent in EXTENTS.items():
        last = sym.evaluate(extent, dict(point)) - 1
        point[name] = rng.choice([0, last, rng.randint(0, last)])
    return point


def draw_expression(rng, points, depth, indexed=True):
    """An expression, and its value at each point in plain integers."""
    if depth == 0:
        name = rng.choice(["a", "b", "", *(list(EXTENTS) * 2 if indexed else [])])
        if not name:
            return (number := rng.randint(-9, 9)), [number] * len(points)
        return sym.index(name, EXTENTS[name]) if name in EXTENTS else sym.size(name), [p[name] for p in points]
    x, xs = draw_expression(rng, points, depth - 1, indexed)
    if rng.random() < 0.45:
        y, ys = draw_expression(rng, points, rng.randrange(depth), indexed)
        symbolic, plain = rng.choice(PAIRS)
    else:
        y = rng.choice([2, 2, 3, 4, 4, 6, 8, 12, A, B, 4 * B, 2 * A, A * B, A + 1, 2 * A - 1, (B + 3) // 4, A * A])
        ys = [sym.evaluate(y, dict(point)) for point in points]
        symbolic = plain = rng.choice([operator.mul, operator.floordiv, operator.mod])
    return symbolic(x, y), list(map(plain, xs, ys))


def expressions(seed, indexed=True):
    rng = random.Random(seed)
    points = [draw_point(rng) for _ in range(12)]
    for _ in range(250):
        yield points, *draw_expression(rng, points, rng.randint(1, 5), indexed)


@pytest.mark.parametrize("seed", range(4))
def test_simplifying_keeps_the_value_and_the_range_holds_it(seed):
    for points, x, values in expressions(seed):
        assert [sym.evaluate(x, dict(point)) for point in points] == values, x
        assert [sym.evaluate(sym.recombine(x), dict(point)) for point in points] == values, x
        low, high = sym.value_range(x)
        assert low <= min(values) and max(values) <= high, x


@pytest.mark.parametrize("seed", range(4, 6))
def test_substituting_an_index_is_evaluating_it(seed):
    m = sym.index("m", 8 * A * B)
    replacements = {"i": m // (8 * B), "j": m % (4 * B), "k": 5 - m % 2 * 3}
    for points, x, _ in expressions(seed):
        result = sym.substitute(x, {sym.as_atom(sym.index(n, EXTENTS[n])): y for n, y in replacements.items()})
        for number, point in enumerate(points):
            point = point | {"m": (number * 7919) % (8 * point["a"] * point["b"])}
            moved = point | {name: sym.evaluate(y, dict(point)) for name, y in replacements.items()}
            assert sym.evaluate(result, dict(point)) == sym.evaluate(x, moved), x


def test_a_plan_evaluates_sizes_as_python_does():
    for points, x, values in expressions(6, indexed=False):
        evaluate = evaluator([x])
        assert [evaluate(point)[0][0] for point in points] == values, x


@pytest.mark.parametrize("shape", [(2, 3, 4), (A, 12, 64), (A, B, 8), (3, A, 1, B), (A + 1, 2 * B, 4)])
def test_an_offset_and_a_position_undo_each_other_with_no_division_left(shape):
    position, offset = graph.axes(shape), sym.index("offset", sym.product(shape))
    assert graph.unflatten(graph.flatten(position, shape), shape) == position
    assert graph.flatten(graph.unflatten(offset, shape), shape) == offset


def test_the_proofs_that_kernels_rely_on():
    row, lane = sym.index("row", A), sym.index("lane", 4)
    assert (row * 8 * B + lane) % 4 == lane
    assert sym.in_range(row * 4 + lane, 4 * A)
    assert not sym.in_range(row * 4 + lane + 1, 4 * A)
    assert sym.proves(A * B - B)
    assert not sym.proves(A - B)


def test_an_unknown_has_no_truth_value():
    with pytest.raises(TypeError, match="not known yet"):
        bool(A - 3)


def test_an_expression_that_shares_its_parts_prints_briefly():
    x = A
    for k in range(60):
        x = x // 3 + x % (k + 5)
    assert len(repr(x)) < 1000
