import pickle
from functools import partial

import numpy as np
import pytest
from helpers import context_of, python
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


@pytest.mark.parametrize("shared_layout", [False, True])
@pytest.mark.parametrize("separate_passes", [False, True])
def test_replays_see_each_other(put, separate_passes, shared_layout):
    x = np.arange(600, dtype="i4")
    bound = accumulate.bind(x=put(x), a=2)
    largest = bound.run(30, separate_passes=separate_passes, shared_layout=shared_layout)
    assert_array_equal(bound["total"], 60 * x.cumsum())
    assert np.asarray(largest) == 60 * x.sum()


def test_one_layout_serves_buffers_textures_and_indirect_dispatches(put, both_drivers, monkeypatch):
    draw = Kernel("y = vec4f(f32(x + z));", inputs={"x": "i4", "z": "i4"}, outputs={"y": "r32float"})

    @compute.routine(x=Slot("i4", 1, 5), count=Slot("i4"), frame=Slot("r32float", 1, 5))
    def mixed(x, count, frame):
        return draw(x=scale(x=compute.sort(x), a=2, limit=count), z=x, y=frame)

    pipelines, layouts = context_of(both_drivers).pipelines, []
    bound, layout = mixed.bind(x=put(np.int32([[5, 4, 3, 2, 1]])), count=np.int32(3)), pipelines.layout
    monkeypatch.setattr(pipelines, "layout", lambda dispatch: layouts.append(layout(dispatch)) or layouts[-1])
    for shared_layout, different in (False, 4), (True, 1):
        layouts.clear()
        bound["frame"].update_inplace(np.zeros((1, 5), "f4"))
        assert_array_equal(bound.run(shared_layout=shared_layout), [[7, 8, 9, 2, 1]])
        assert len(set(layouts)) == different


def test_a_layout_that_the_device_cannot_bind_is_refused(device):
    gather = Kernel("y = a + b + c + d + e;", inputs=dict.fromkeys("abcde", "i4"), outputs={"y": "i4"})
    spread = Kernel("a = x; b = x; c = x; d = x; e = x;", inputs={"x": "i4"}, outputs=dict.fromkeys("abcde", "i4"))
    both = compute.Routine(lambda x: gather(**dict(zip("abcde", spread(x=x)))), {"x": Slot("i4", 1)})
    bound = both.bind(device[0][1]["device_id"], x=np.int32([1]))
    with pytest.raises(wgrt.InvalidArgument, match="'shared_layout' the routine binds 10 buffers"):
        bound.run(shared_layout=True)
    assert_array_equal(bound.run(), [5])


def test_a_temporary_tensor_starts_at_zero_in_each_run(put):
    count = Kernel("atomicAdd(&bins[x], 1);", inputs={"x": "i4"}, outputs={"bins": "i4"})
    counted = compute.Routine(lambda x, n: count(x=x, bins=compute.zeros(n, "i4")), {"x": Slot("i4", 4), "n": int})
    assert_array_equal(counted.bind(x=put(np.int32([2, 0, 2, 7])), n=3).run(5), [1, 0, 2])


def test_routines_call_routines_and_take_constants_and_other_shapes(put):
    @compute.routine(x=Slot("i4", "rows", 2), total=Slot("i4", "n"))
    def outer(x, total):
        add(x=[100, 200], y=x)
        return accumulate(x=x.reshape(-1), total=total, a=2), total.reshape(2, -1)

    largest, total = outer(x=put(np.int32([[1, 2], [3, 4]])), n=4)
    assert (np.asarray(largest), np.asarray(total).tolist()) == (1220, [[202, 606], [812, 1220]])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: x.reshape(2, -1), r"\[3\] cannot take the shape"),
        (lambda x: add(x=x, y=x.reshape(1, 3)), "same tensor"),
        (lambda x: add(x=x, y=np.int32([1, 2, 3])), "Output 'y' must be a tensor of the routine"),
        (lambda x: compute.sort(compute.tensor(np.int32([1]))), "'x' must be a tensor of the routine"),
        (lambda x: accumulate(x=x, a=1), "needs the argument 'total'"),
    ],
)
def test_what_a_routine_cannot_do(function, message):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        compute.Routine(function, {"x": Slot("i4", 3)}).wgsl()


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
    assert len(bound._ready[1].compiled.steered) == 1  # the dispatch that is indirect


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


@pytest.mark.parametrize(
    "factor",
    [
        lambda n: 2 if n == 1 else 3,
        lambda n: 2 if n != 3 else 3,
        lambda n: 2 if n > 2 else 3,
        lambda n: 2 if n - 1 >= 3 else 3,
        lambda n: 2 if n % 2 else 3,
        lambda n: (n + 1) // 2 + 7 // n + n // -2,
        lambda n: sum(range(n)) + n**2,
        lambda n: round(6 / n) + int(n * 1.5),
        lambda n: {1: 5}.get(n, 6),
        lambda n: int(f"{n}{n!s}") + int(np.int32(2) * n) + len(np.zeros(n)),
        lambda n: (n >> 1) + (n << 2) + (1 << n) + (-n >> 1) + (64 >> n),
        lambda n: (n & 6) + (1 | n) + (n ^ 3) + ~n,
        lambda n: abs(n - 3) + round(+n) + (n - 1).bit_length(),
        lambda n: sum(divmod(n, 3)) + sum(divmod(7, n)),
    ],
)
def test_a_dimension_acts_as_the_number_that_is_bound(factor):
    scaled = compute.Routine(lambda x: scale(x=x, a=factor(x.shape[0])), {"x": Slot("i4", "n")})
    for n in 3, 1, 4, 2, 3:
        assert_array_equal(scaled(x=[1] * n), [factor(n)] * n)


def test_a_routine_is_traced_again_only_if_a_comparison_changes():
    traces = []

    @compute.routine(x=Slot("i4", "n"))
    def tail(x):
        traces.append(x.size > 4)
        return compute.zeros(x.size - 1, "i4")

    assert [tail(x=[0] * n).shape for n in (2, 3, 9, 7, 1)] == [(1,), (2,), (8,), (6,), (0,)]
    assert traces == [False, True, False]


@pytest.mark.parametrize(
    "use", [lambda x, a: bool(a), lambda x, a: a == 0, lambda x, a: not compute.reduce(x), lambda x, a: np.asarray(x)]
)
def test_python_cannot_branch_on_what_has_no_value_yet(use):
    with pytest.raises(wgrt.InvalidArgument, match="before its tensors and uniforms have values"):
        compute.Routine(use, {"x": Slot("i4", 3), "a": "i4"}).wgsl()


def test_a_kernel_and_a_routine_pickle_after_they_have_run():
    doubled = compute.Routine(partial(scale, a=2), {"x": Slot("i4", "n")})
    for function in doubled, partial(scale, a=2):
        assert_array_equal(function(x=[1]), [2])
        assert_array_equal(pickle.loads(pickle.dumps(function))(x=[3]), [6])


def test_a_dimension_can_be_a_uniform_of_floats():
    shares = Kernel(
        "y = x / n * f32(sides.x);", inputs={"x": "f4"}, outputs={"y": "f4"}, uniforms={"n": "f4", "sides": "2u4"}
    )
    shared = compute.Routine(lambda x: shares(x=x, n=x.size, sides=x.shape), {"x": Slot("f4", "rows", "columns")})
    assert_array_equal(shared(x=[[4, 8]]), [[2, 4]])
    assert_array_equal(shared(x=[[4, 8], [0, 2]]), [[2, 4], [0, 1]])


@pytest.mark.parametrize(("dtype", "count"), [("u4", lambda n: 4 - n), ("i4", lambda n: n << 29)])
def test_a_size_that_its_uniform_cannot_hold(dtype, count):
    put = Kernel("y = n;", outputs={"y": dtype}, uniforms={"n": dtype})
    counted = compute.Routine(lambda n: put(grid=1, n=count(n)), {"n": int})
    assert_array_equal(counted(n=3), [count(3)])
    with pytest.raises(wgrt.InvalidArgument, match=f"'n' is {count(5)}, which is not a value"):
        counted(n=5)


@pytest.mark.parametrize(
    ("slot", "message"),
    [(Slot("f4", "n"), "type int32, but must have float32"), (Slot("i4", 7), r"shape \[3\], but must have \[7\]")],
)
def test_the_slots_of_a_routine_inside_another_are_checked(slot, message):
    inner = compute.Routine(compute.reduce, {"x": slot})
    with pytest.raises(wgrt.InvalidArgument, match=message):
        compute.Routine(inner, {"x": Slot("i4", "n")}).wgsl(n=3)
