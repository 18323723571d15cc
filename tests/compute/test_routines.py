import numpy as np
import pytest
from helpers import python
from numpy.testing import assert_array_equal

import wgrt
from wgrt import compute
from wgrt.compute import Kernel, Slot

scale = Kernel("y = a * x;", inputs={"x": "i4"}, outputs={"y": "i4"}, uniforms={"a": "i4"}, name="scale")
add = Kernel("y += x;", inputs={"x": "i4"}, outputs={"y": "i4"}, name="add")


@compute.routine(x=Slot("i4", "n"), total=Slot("i4", "n"), a="i4")
def accumulate(x, total, a):
    add(x=compute.scan(scale(x=x, a=a)), y=total)
    return compute.reduce(total, "max")


@pytest.mark.parametrize("separate_passes", [False, True])
def test_replays_see_each_other(put, separate_passes):
    x = np.arange(600, dtype="i4")
    bound = accumulate.bind(x=put(x), a=2)
    largest = bound.run(30, separate_passes=separate_passes)
    assert_array_equal(bound["total"], 60 * x.cumsum())
    assert np.asarray(largest) == 60 * x.sum()


def test_rebinding_keeps_the_rest(put):
    bound = accumulate.bind(x=put(np.int32([1, 2])), a=1)
    bound.run()
    bound.rebind(a=10)
    bound.run()
    bound.rebind(x=np.int32([0, 1]))
    bound.run()
    assert_array_equal(bound["total"], [11, 43])
    bound.rebind(x=np.int32([1, 1, 1]))
    bound.run()
    assert_array_equal(bound["total"], [10, 20, 30])
    bound.rebind(x=np.int32([]))
    assert np.asarray(bound.run()) == -(2**31)


def test_two_bindings_keep_their_own_uniforms(put):
    first, second = (accumulate.bind(x=put(np.int32([1])), a=a) for a in (3, 5))
    assert [int(np.asarray(x)) for x in (first.run(), second.run())] == [3, 5]


def test_a_wrong_argument_is_named_and_changes_nothing(put_once):
    x = put_once(np.int32([1, 2]))
    bound = accumulate.bind(x=x, a=1)
    for arguments, message in [
        ({"a": 5, "total": np.int32([1])}, r"'total' has shape \[1\], but must have \[n=2\]"),
        ({"x": np.float32([1, 2])}, "'x' has type float32"),
        ({"total": x}, "'x' and 'total' are the same tensor"),
        ({"a": "3"}, "'a' is '3'"),
        ({"totl": x}, "Did you mean 'total'"),
    ]:
        with pytest.raises(wgrt.InvalidArgument, match=message):
            bound.rebind(**arguments)
    assert np.asarray(bound.run()) == 3
    with pytest.raises(wgrt.InvalidArgument, match="dimension 'n'"):
        accumulate.bind(a=1)
    with pytest.raises(wgrt.InvalidArgument, match="uniform 'a'"):
        accumulate.bind(x=x)


def test_a_size_can_be_a_grid_and_a_uniform(device):
    count = Kernel("y = n - i;", outputs={"y": "u4"}, uniforms={"n": "u4"})
    countdown = compute.Routine(lambda n, y: count(y=y, n=n), {"n": int, "y": Slot("u4", "n")})
    assert_array_equal(countdown.bind(device[0][1]["device_id"], n=3).run(), [3, 2, 1])


def test_a_count_found_on_the_device_sizes_the_next_dispatch(put):
    copy = Kernel("atomicAdd(&n[0], 1); y = x;", inputs={"x": "i4"}, outputs={"y": "i4", "n": "i4"})

    @compute.routine(x=Slot("i4", "n"), keep=Slot("?", "n"), ran=Slot("i4"))
    def marked(x, keep, ran):
        kept, count = compute.compact(x, keep)
        return copy(x=kept, n=ran, limit=count)[0]

    x = np.arange(1000, dtype="i4")
    bound = marked.bind(x=put(x), keep=x % 3 == 0)
    assert_array_equal(bound.run(), np.pad(x[::3], (0, 666)))
    assert np.asarray(bound["ran"]) == 334
    assert [y for *_, y in bound._player._calls].count(0) == 1  # the dispatch that is indirect


def test_independent_kernels_come_side_by_side():
    @compute.routine(**dict.fromkeys("pqrs", Slot("i4", 8)))
    def chains(p, q, r, s):
        add(x=scale(x=p, a=2), y=q)
        add(x=scale(x=r, a=3), y=s)
        scale(x=s, y=p, a=1)

    assert [source.split()[1] for source in chains.wgsl()] == ["scale", "scale", "add", "add", "scale"]
    bound = chains.bind(p=np.ones(8, "i4"), r=np.ones(8, "i4"))
    assert bound.run() is None
    assert [np.asarray(bound[name])[0] for name in "pqrs"] == [3, 2, 1, 3]


def test_repeated_primitives_keep_their_own_tensors(put):
    arrays = {f"x{k}": np.random.default_rng(k).integers(0, 99, 4500, "u4") for k in range(3)}
    sorts = compute.Routine(lambda **xs: [*map(compute.sort, xs.values())], dict.fromkeys(arrays, Slot("u4", 4500)))
    for got, x in zip(sorts.bind(**{name: put(x) for name, x in arrays.items()}).run(), arrays.values(), strict=True):
        assert_array_equal(got, np.sort(x))


def test_composing_needs_no_device():
    done = python("""
        import sys
        from wgrt import compute
        shaders = compute.Routine(lambda x: compute.sort(x), {"x": compute.Slot("u4", 100)}).wgsl()
        print(len(shaders), "wgpu" in sys.modules or "wgpudawn" in sys.modules)
    """)
    assert done.stdout.split() == ["1", "False"], done.stderr
