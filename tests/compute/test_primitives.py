"""Each primitive against NumPy, at sizes 0 and 1, around the edges of its tiles, and past 65,535 workgroups."""

import numpy as np
import pytest
from helpers import assert_close

import wgrt
from wgrt import compute
from wgrt.kernels.scan import chain
from wgrt.kernels.sort import radix
from wgrt.wgsl import shader

AFFINE = np.dtype([("scale", "u4"), ("shift", "u4")])
COMPOSE = compute.Operation("T(a.scale * b.scale, a.shift * b.scale + b.shift)", identity=(1, 0))
RECORD = np.dtype([("rank", "i4"), ("place", "f4", 3)])
BY_RANK = compute.Order("a.rank < b.rank")
PAST_A_DISPATCH = 65_536 * 256 + 3


def around(*edges):
    return [0, 1, *(edge + step for edge in edges for step in (-1, 0, 1))]


def bits(dtype, *shape):
    """Any bits at all, with many ties."""
    rng = np.random.default_rng(shape)
    pool = rng.integers(0, 256, (1 + shape[-1] // 2, np.dtype(dtype).itemsize), np.uint8).view(dtype).reshape(-1)
    if pool.dtype.kind == "f":
        pool = np.concatenate([pool, np.array([0, -0.0, np.inf, -np.inf, np.nan, -np.nan], dtype)])
    return rng.choice(pool, shape)


def records(*shape):
    x = np.zeros(shape, RECORD)
    x["rank"], x["place"] = bits("i4", *shape) % 50, np.arange(3 * x.size).reshape(*shape, 3)
    return x


def same(got, want):
    got = np.asarray(got)
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    assert got.tobytes() == want.tobytes()


def composed(x):
    """The exclusive scan, and then the total."""
    totals = np.empty((*x.shape[:-1], x.shape[-1] + 1), AFFINE)
    for row in np.ndindex(x.shape[:-1]):
        running = [(1, 0)]
        for scale, shift in x[row].tolist():
            running.append((running[-1][0] * scale % 2**32, (running[-1][1] * scale + shift) % 2**32))
        totals[row] = running
    return totals


def test_reduce(put):
    for length in around(256, 1024, 32_768, 33_792):
        x = bits("i4", length)
        same(compute.reduce(put(x)), x.sum(dtype="i4"))
    for shape in (3, 2, 40_004), (2, 2, 0), (0, 2, 5), (70_000, 1, 3):
        x = bits("i4", *shape)
        same(compute.reduce(put(x), "max"), x.max(-1, initial=-(2**31)))


def test_scan(put):
    for shape in [*((n,) for n in around(32, 512, 1792, 7168)), (3, 9000), (0, 4), (300, 5)]:
        x = bits("u4", *shape)
        same(compute.scan(put(x)), x.cumsum(-1, "u4"))
    for x in (bits("u4", n) for n in (0, 1, 600)):
        same(compute.scan(put(x), exclusive=True), x.cumsum(-1, "u4") - x)


def chained(put, x, **options):
    """A scan by a routine of its own, which sees what a test has patched."""
    routine = compute.Routine(lambda x: compute.scan(x, **options), {"x": compute.Slot(x.dtype, "rows", "length")})
    bound = routine.bind(x=put(x))
    _, player, sized = bound._ready
    assert player.compiled.stage.dispatches[sized.active[-1][0]].name == "scan chain"
    return np.asarray(bound.run())


@pytest.fixture
def short_chains(monkeypatch):
    """Stretches of 1,024 elements, so a row of the board holds 261,120."""
    monkeypatch.setattr(chain, "SHORTEST", 1)
    monkeypatch.setattr(chain, "RUN", 1)


def test_a_long_scan_is_one_chain(put):
    x = bits("u4", 1, chain.SHORTEST + 1)
    same(chained(put, x), x.cumsum(-1, "u4"))
    x = bits("u4", 2, chain.SHORTEST + 1)  # the second line does not start at a whole vector
    same(compute.scan(put(x)), x.cumsum(-1, "u4"))


@pytest.mark.usefixtures("short_chains")
def test_a_chain_around_the_rows_of_its_board(put_once):
    for shape in (1, 261_119), (1, 261_120), (1, 261_121), (3, 261_124), (2, 530_000):
        x = bits("u4", *shape)
        same(chained(put_once, x), x.cumsum(-1, "u4"))
    same(chained(put_once, x, exclusive=True), x.cumsum(-1, "u4") - x)
    x = np.where(x % 3000 == 0, x, 0)
    latest = np.take_along_axis(x, np.maximum.accumulate((x != 0) * np.arange(x.shape[1]), 1), 1)
    same(chained(put_once, x, op=compute.Operation("select(a, b, b != 0)", identity=0)), latest)


@pytest.mark.usefixtures("short_chains")
def test_a_chain_gives_the_same_bits_if_no_workgroup_before_it_has_run(put_once, monkeypatch):
    x = np.random.default_rng(0).standard_normal((2, 270_000), "f4")
    in_order = chained(put_once, x)
    np.testing.assert_allclose(in_order, x.cumsum(-1, "f8"), atol=1e-3)
    backwards = chain.CHAIN.replace("let own = ticket", "let own = {{ size(stretches - 1) }} - ticket")
    assert backwards != chain.CHAIN
    monkeypatch.setattr(chain, "CHAIN", backwards)
    same(chained(put_once, x), in_order)


@pytest.mark.parametrize("dtype", ["f4", "f2", "i8", "u1", "?"])
def test_sums_keep_their_type_and_booleans_are_counted(put_once, dtype):
    x = (bits("u1", 2, 601) % 3).astype(dtype)
    want = x.cumsum(-1).astype("u4" if dtype == "?" else dtype)
    assert_close(np.asarray(compute.scan(put_once(x))), want)
    assert_close(np.asarray(compute.reduce(put_once(x))), want[:, -1])


def test_an_operation_on_structs_that_does_not_commute(put):
    for shape in [*((n,) for n in (*around(32, 1280), 5121, 32_768, 40_001)), (19, 70), (2, 0)]:
        x = (bits("u8", *shape) | 1).view(AFFINE)
        want = composed(x)
        same(compute.scan(put(x), op=COMPOSE), want[..., 1:])
        same(compute.reduce(put(x), COMPOSE), want[..., -1])
    x = (bits("u8", 2, 9) | 1).view(AFFINE)
    same(compute.scan(put(x), exclusive=True, op=COMPOSE), composed(x)[:, :-1])


def test_an_operation_on_large_structs_with_an_infinite_identity(put):
    box = np.dtype([("low", "f4", 3), ("high", "f4", 3)])
    total = compute.Snippet("fn total(a: T, b: T) -> T { return T(min(a.low, b.low), max(a.high, b.high)); }")
    union = compute.Operation("return total(a, b);", identity=(np.inf, -np.inf), uses=[total])
    x = np.random.default_rng(0).standard_normal((3000, 6), "f4").view(box)[:, 0]
    got = np.asarray(compute.scan(put(x), op=union))
    same(got["low"], np.minimum.accumulate(x["low"]))
    same(got["high"], np.maximum.accumulate(x["high"]))


def test_an_operation_on_numbers(put):
    latest = compute.Operation("select(a, b, b != 0)", identity=0)
    same(compute.scan(put(np.int8([0, -3, 0, 0, 5, 0])), op=latest), np.int8([0, -3, -3, -3, 5, 5]))


@pytest.mark.parametrize("bins", [0, 1, 4096, 4097])
def test_histogram_ignores_what_is_out_of_range(put, bins):
    for shape in [*((n,) for n in around(1024, 8192)), (3, 9000)]:
        x = bits("i4", *shape) % (bins + 4) - 2
        want = np.uint32([np.bincount(row[(row >= 0) & (row < bins)], minlength=bins) for row in np.atleast_2d(x)])
        same(compute.histogram(put(x), bins), want.reshape(*shape[:-1], bins))


def test_histogram_of_64_bits(put_once):
    same(compute.histogram(put_once(np.int64([1, 2**32 + 1, -1, 1, 0])), 3), np.uint32([1, 2, 0]))


def test_sort(put):
    for shape in [*((n,) for n in around(32, 256, 1024, 4096, 5120, 5632)), (3, 5000), (0, 3)]:
        x = bits("u4", *shape)
        same(compute.sort(put(x)), np.sort(x))


@pytest.mark.parametrize("dtype", ["i4", "f4", "u8", "i8", "f8"])
def test_sorts_are_stable_with_nan_last(put_once, dtype):
    for x in bits(dtype, 2, 30), bits(dtype, 2, 4500):
        order = np.argsort(x, kind="stable")
        same(compute.sort(put_once(x)), np.take_along_axis(x, order, -1))
        if dtype == "f4":
            same(compute.argsort(put_once(x)), order.astype("i4"))


@pytest.mark.parametrize(("dtype", "count"), [("u4", 5), ("i4", 12), ("u8", 33)])
def test_only_the_chosen_bits_count(put_once, dtype, count):
    for x in bits(dtype, 30), bits(dtype, 4500):
        order = np.argsort(-(x & (2**count - 1)).astype("i8"), kind="stable")
        same(compute.sort(put_once(x), bits=count, descending=True), x[order])


def test_descending_integers(put_once):
    x = bits("i4", 3, 200)
    same(compute.sort(put_once(x), descending=True), np.sort(x)[:, ::-1])


def test_a_workgroup_moves_several_tiles(put, monkeypatch):
    monkeypatch.setattr(radix, "MAX_PARTS", 2)
    x = bits("u4", 20_001) >> 24
    bound = compute.Routine(lambda x: compute.sort(x, bits=8), {"x": compute.Slot("u4", 20_001)}).bind(x=put(x))
    same(bound.run(), np.sort(x))


def test_sort_by_key_carries_structs(put):
    for length in 0, 1, 4500:
        keys, values = bits("u1", 2, length), records(2, length)
        order = np.argsort(keys, kind="stable")
        for got, given in zip(compute.sort_by_key(put(keys), put(values)), (keys, values), strict=True):
            same(got, np.take_along_axis(given, order, -1))


def test_an_order_on_structs(put):
    for x in (records(2, length) for length in around(4, 16, 256)):
        same(compute.sort(put(x), BY_RANK), np.take_along_axis(x, np.argsort(x["rank"], kind="stable"), -1))


def test_an_order_that_contradicts_itself_stays_in_range(put_once):
    places = np.asarray(compute.argsort(put_once(bits("u4", 60)), compute.Order("((a ^ (b >> 3u)) & 1u) == 0u")))
    assert places.min() >= 0 and places.max() < 60


def test_merge(put):
    for first, second in (0, 0), (0, 3), (1, 0), (1, 1), (255, 1), (2, 255), (700, 1300):
        a, b = (np.sort(bits("f4", 2, n)) for n in (first, second))
        both = np.concatenate([a, b], 1)
        same(compute.merge(put(a), put(b)), np.take_along_axis(both, np.argsort(both, kind="stable"), -1))
    a, b = (x[np.argsort(x["rank"])] for x in (records(300), records(170)))
    both = np.concatenate([a, b])
    same(compute.merge(put(a), put(b), BY_RANK), both[np.argsort(both["rank"], kind="stable")])


def test_compact(put):
    for length in *around(512, 1365), 7169:
        x, keep = records(3, length), bits("u1", 3, length) % 3 == 0
        keep[1], keep[2] = False, True
        kept, counts = map(np.asarray, compute.compact(put(x), put(keep)))
        same(counts, keep.sum(1, "i4"))
        for row, count in enumerate(counts):
            same(kept[row], np.concatenate([x[row, keep[row]], np.zeros(length - count, RECORD)]))


def test_more_workgroups_than_one_dimension_holds(put_once):
    x = (np.arange(PAST_A_DISPATCH) // 70_000).astype("u1")
    same(compute.merge(put_once(x), put_once(x[-1:])), np.append(x, x[-1]))
    rows = bits("u4", 65_537, 1) % 3
    same(compute.histogram(put_once(rows), 3), (rows == np.arange(3)).astype("u4"))


def test_more_rows_than_one_dimension_of_workgroups_takes(put_once):
    x = bits("u1", PAST_A_DISPATCH, 2)
    both = compute.Routine(lambda x: (compute.scan(x), compute.sort(x)), {"x": compute.Slot("u1", "rows", 2)})
    totals, ordered = both.bind(x=put_once(x)).run()
    same(totals, np.stack([x[:, 0], x[:, 0] + x[:, 1]], 1))
    same(ordered, np.stack([np.minimum(*x.T), np.maximum(*x.T)], 1))


def test_each_primitive_folds_its_workgroups_into_rows(put_once, monkeypatch):
    """With room for few in one dimension, every launch of these takes the path that a huge one does."""
    monkeypatch.setattr(shader, "MAX_GROUPS", 2)
    monkeypatch.setattr(shader, "FOLD", 2)

    @compute.routine(x=compute.Slot("u4", 5, 9000), keep=compute.Slot("?", 5, 9000))
    def several(x, keep):
        return compute.reduce(x), compute.argsort(x), compute.sort_by_key(x, keep)[1], *compute.compact(x, keep)

    x = bits("u4", 5, 9000)
    keep, order = x % 2 == 0, np.argsort(x, kind="stable")
    kept = np.take_along_axis(x * keep, np.argsort(~keep, kind="stable"), 1)
    wanted = x.sum(1, "u4"), order.astype("i4"), np.take_along_axis(keep, order, 1), kept, keep.sum(1, "i4")
    for got, want in zip(several(x=put_once(x), keep=keep), wanted, strict=True):
        same(got, want)


def test_a_tensor_converts_as_an_array_does(put_once):
    x = put_once(np.float32([0.5, 2]))
    _, count = compute.compact(x, [False, False])
    assert (bool(count), int(count), float(compute.reduce(x)), len(x)) == (False, 0, 2.5, 2)


def test_arrays_give_arrays():
    got = compute.sort([3, 1, 2])
    assert type(got) is np.ndarray and got.tolist() == [1, 2, 3]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: compute.reduce(x, "mean"), "'op' is 'mean'"),
        (lambda x: compute.scan(x, "max"), "'exclusive'"),
        (lambda x: compute.scan(x, -1), "'exclusive'"),
        (lambda x: compute.reduce(np.ones(3)), "'x' has a type .* no float64"),
        (lambda x: compute.scan(np.float32(1)), "'x' must have at least one axis"),
        (lambda x: compute.sort(np.array(["a"])), "'x' has a type"),
        (lambda x: compute.histogram(x, 4), "'x' has type float32, but needs integers"),
        (lambda x: compute.histogram(x, -1), "'bins' is -1"),
        (lambda x: compute.sort(x, bits=3), "'x' .* 'bits'"),
        (lambda x: compute.sort(np.uint8([1]), bits=9), "'bits' is 9"),
        (lambda x: compute.sort(records(2)), "needs an Order"),
        (lambda x: compute.merge(x, np.int32([1])), "'b' has type int32"),
        (lambda x: compute.compact(x, [True]), r"'keep' has shape \[1\], but 'x' has \[3\]"),
        (lambda x: compute.reduce(x, compute.Operation("a + b", (1, 2))), "'identity'"),
        (lambda x: compute.reduce(x, compute.Operation("a +", 0)), r"line \d+\n +a \+\n"),
        (lambda x: compute.reduce(x, compute.Operation("a + tile[0]", 0)), r"a \+ tile\[0\]"),
    ],
)
def test_errors_name_the_argument(put_once, call, message):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        call(put_once(np.float32([1, 2, 3])))
