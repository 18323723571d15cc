"""Users' kernels: what a body is given, what keeps it inside its tensors, and what its errors say."""

import inspect

import numpy as np
import pytest
from helpers import context_of
from numpy.testing import assert_array_equal

import wgrt
from wgrt import compute
from wgrt.compute import Kernel, Snippet

X, Y = {"x": "f4"}, {"y": "f4"}
PARTICLE = np.dtype([("id", "u4"), ("place", "f4", 3), ("more", [("x", "i4"), ("size", "f4", 2)])])


def ramp(*shape, dtype="f4"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def test_inputs_broadcast_and_new_sizes_compile_nothing(put, both_drivers):
    kernel = Kernel("y = a * x + b;", inputs={"x": "f4", "b": "f4"}, outputs=Y, uniforms={"a": "f4"})
    for first, second in [((3, 1), (5,)), ((0, 4), (4,)), ((), ()), ((2, 3), (2, 1)), ((2, 257), (257,))]:
        assert_array_equal(kernel(x=put(ramp(*first)), b=ramp(*second), a=-2), -2 * ramp(*first) + ramp(*second))
    compiled = context_of(both_drivers).pipelines.compiled
    assert_array_equal(kernel(x=put(ramp(7, 9)), b=ramp(9), a=0.5), ramp(7, 9) / 2 + ramp(9))
    assert context_of(both_drivers).pipelines.compiled == compiled


def test_indices_positions_and_shapes(put):
    body = "y[position[1], position[0]] = x[i] + f32(size(x) * 100 + shape(y)[1] * 10000 + grid[1] * 100000);"
    y = Kernel(body, inputs=X, outputs=Y)(x=ramp(2, 3), y=put(np.zeros((3, 2), "f4")), grid=(2, 3))
    assert_array_equal(y, ramp(2, 3).T + 320_600)


def test_outputs_that_are_left_out_start_at_zero(put):
    kernel = Kernel("if (i % 2 == 0) { y = x; } z += 1;", inputs=X, outputs={"y": "f4", "z": "i4"})
    for _ in range(3):
        y, z = kernel(x=put(ramp(5) + 1))
        assert (np.asarray(y).tolist(), np.asarray(z).tolist()) == ([1, 0, 3, 0, 5], [1] * 5)
        for old in y, z:
            old.update_inplace(np.full(5, 9, old.dtype))


def test_lists_and_numbers_take_the_type_of_their_parameter():
    kernel = Kernel("y = x + f32(n);", inputs={"x": "f4", "n": "u1"}, outputs=Y)
    assert_array_equal(kernel(x=[0.5, 1], n=2), np.float32([2.5, 3]), strict=True)


def test_a_kernel_of_no_tensors_takes_a_grid():
    assert_array_equal(Kernel("y = f32(i);", outputs=Y)(grid=(2, 3)), ramp(2, 3))


@pytest.mark.parametrize("dtype", ["f2", "u1", "i2", "i8", "?", "2f2", "3u1", "4u1", "3f4", "4i4"])
def test_packed_and_vector_types(put, dtype):
    kind = np.dtype(dtype)
    x = (ramp(7, *kind.shape) % 5).astype(kind.base)
    assert_array_equal(Kernel("y = x[6 - i];", inputs={"x": kind}, outputs={"y": kind})(x=put(x)), x[::-1], strict=True)


def test_structs_keep_the_layout_of_numpy(put):
    moved = Snippet("fn moved(p: Particle) -> vec3f { return p.place + p.more.size.y; }", types={"Particle": PARTICLE})
    body = "x.place = moved(x) + push.place; x[i].more.x -= i32(x.id);"
    x = np.array([(k, (k, 1, 2), (7, (0, 10))) for k in range(3)], PARTICLE)
    kernel = Kernel(body, outputs={"x": PARTICLE}, uniforms={"push": PARTICLE}, uses=[moved])
    got = np.asarray(kernel(x=put(x), push=(0, (1, 2, 3), (0, 0))))
    x["place"] += [11, 12, 13]
    x["more"]["x"] -= [0, 1, 2]
    assert_array_equal(got, x)


def test_atomics_and_workgroup_memory(put):
    body = """
        tile[thread] = x;
        workgroupBarrier();
        if (thread == 0) {
            var sum = 0;
            for (var k = 0; k < 64; k++) { sum += tile[k]; }
            atomicAdd(&y[0], sum);
            atomicMax(&y[1], i32(group));
        }
    """
    uses = ["var<workgroup> tile: array<i32, 64>;"]
    kernel = Kernel(body, inputs={"x": "i4"}, outputs={"y": "i4"}, uses=uses, threads=64)
    assert_array_equal(kernel(x=ramp(130, dtype="i4"), y=put(np.zeros(2, "i4"))), [sum(range(130)), 2])


def test_tables_and_arrays_of_structs(put):
    body = """
        var pairs = array<Pair, 2>(Pair(vec2f(1, 2), 3), Pair());
        for (var k = 0; x > f32(k); k++) { y += weights[k] * pairs[k].x.y; }
    """
    uses = ["struct Pair { x: vec2f, status: i32 }", "var<private> weights: array<f32, 2> = array<f32, 2>(5, 7);"]
    assert_array_equal(Kernel(body, inputs=X, outputs=Y, uses=uses)(x=put(ramp(3))), [0, 10, 10])


def test_a_tensor_larger_than_a_binding(device):
    length = context_of(device).caps.binding_bytes // 4 + 5
    for body in "y[size(y) - 1] += 3; y[0] += y[size(y) - 1];", "y[0] = 3; atomicAdd(&y[size(y) - 1], 3);":
        y = np.asarray(
            Kernel(body, outputs={"y": "i4"})(y=compute.zeros(length, "i4", device[0][1]["device_id"]), grid=1)
        )
        assert (y[0], y[-1], y.sum()) == (3, 3, 6)


def test_a_repeated_call_with_a_limit_touches_no_other_tensor(put):
    kernel, y, limit = Kernel("y += 1;", outputs=Y), put(np.zeros(3, "f4")), put(np.uint32(2))
    kernel(y=y, limit=limit)
    others = [put(ramp(4)) for _ in range(20)]
    assert_array_equal(kernel(y=y, limit=limit), [2, 2, 0])
    assert_array_equal([*map(np.asarray, others)], [ramp(4)] * 20)


def test_snippets_bring_what_they_use_once(put):
    twice = Snippet("fn twice(x: f32) -> f32 { return 2 * x; }")
    four = Snippet("fn four(x: f32) -> f32 { return twice(twice(x)); }", uses=[twice])
    six = Snippet("fn six(x: f32) -> f32 { return 3 * twice(x); } /* a /* nested */ x[ */", uses=[twice])
    kernel = Kernel("y = four(x) + six(x); // y[", inputs=X, outputs=Y, uses=[four, six])
    assert_array_equal(kernel(x=put(ramp(3))), 10 * ramp(3))


def test_more_workgroups_than_one_dimension_holds(put):
    kernel = Kernel("y = f32(i);", outputs=Y, threads=1)
    assert_array_equal(kernel(y=put(np.zeros(70_000, "f4"))), ramp(70_000))


def test_repeated_calls_all_run_and_in_order(put):
    add, double = Kernel("y += a;", outputs=Y, uniforms={"a": "f4"}), Kernel("y *= 2;", outputs=Y)
    y, other = put(np.zeros(3, "f4")), put(np.zeros(3, "f4"))
    for a in (1,) * 45 + (2, 2, 2):
        add(y=y, a=a)
    double(y=y)
    add(y=y, a=2)
    double(y=y)
    add(y=other, a=2)
    assert (np.asarray(y).tolist(), np.asarray(other).tolist()) == ([208] * 3, [2] * 3)


def test_calls_with_other_uniforms_and_tensors_share_submits(put, both_drivers, monkeypatch):
    """There are more of them than the queue has room to remember."""
    step = Kernel(
        "y = 3 * x + a; total += y;", inputs={"x": "u4"}, outputs={"y": "u4", "total": "u4"}, uniforms={"a": "u4"}
    )
    totals, x = [put(np.zeros(2, "u4")) for _ in range(700)], put(np.uint32([0, 1]))
    wanted, y = np.zeros((700, 2), "u4"), np.uint32([0, 1])
    recorder, submits = context_of(both_drivers).recorder, []
    flush = recorder.flush
    monkeypatch.setattr(recorder, "flush", lambda: submits.append(flush()))
    for a in range(1500):
        x, _ = step(x=x, a=a, total=totals[a % 700])
        y = 3 * y + a
        wanted[a % 700] += y
    assert len(submits) < 60
    assert_array_equal([*map(np.asarray, totals)], wanted)


def test_a_call_that_is_made_again_is_checked_again(put_once):
    kernel = Kernel("y = x + v.x;", inputs={"x": "u4"}, outputs={"y": "u4"}, uniforms={"v": "2u4"})
    x, y = put_once(np.uint32([1])), put_once(np.uint32([0]))
    kernel(x=x, y=y, v=(1, 2))
    for change, message in [
        ({"v": (-1, 2)}, "'v' is"),
        ({"v": (1, 2, 3)}, "'v' is"),
        ({"v": "1"}, "'v' is"),
        ({"y": x}, "same tensor"),
        ({"x": put_once(np.int32([1]))}, "'x' has type int32"),
    ]:
        with pytest.raises(wgrt.InvalidArgument, match=message):
            kernel(**{"x": x, "y": y, "v": (1, 2)} | change)
    for v in [5, 0], (5.0, 0), np.int64([5, 0]), 5:
        assert_array_equal(kernel(x=x, y=y, v=v), [6])


@pytest.mark.parametrize("threads", [1, 64])
def test_a_limit_on_the_device_decides_how_many_threads_run(put, threads):
    kernel = Kernel("y = x + 1;", inputs=X, outputs=Y, threads=threads)
    x = ramp(70_000)
    for limit in 0, 1, 65, -5, 66_000, 2**31 - 1:
        assert_array_equal(kernel(x=x, limit=put(np.int32(limit))), np.where(x < limit, x + 1, 0))


@pytest.mark.parametrize(("threads", "grid", "message"), [(5000, 1, "'threads' is 5000"), (1, 2**30, "'grid' has")])
def test_more_threads_than_a_device_runs_are_refused(threads, grid, message):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        Kernel("y = 1;", outputs={"y": "u1"}, threads=threads)(grid=grid)


def test_too_much_workgroup_memory_is_refused(put):
    kernel = Kernel("y = tile[i];", outputs=Y, uses=["var<workgroup> tile: array<vec4f, 50000>;"])
    with pytest.raises(compute.CompileError, match="800,000 bytes of workgroup memory"):
        kernel(y=put(ramp(3)))


@pytest.mark.parametrize(("term", "complaint"), [("missing", "missing"), ("1u", "(u32|Uint)")])
def test_a_compile_error_points_at_the_line_in_python(put, term, complaint):
    body = f"""
        let a = x;
        y = a + {term};
        return;
    """
    line = inspect.currentframe().f_lineno - 3
    with pytest.raises(compute.CompileError, match=rf'kernels.py", line {line}\n +y = a \+ {term};\n.*{complaint}'):
        Kernel(body, inputs=X, outputs=Y)(x=put(ramp(3)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": ramp(3, dtype="i4")}, "'x' has type int32, but must have float32"),
        ({"x": ramp(4), "grid": 3}, r"'x' \[4\].* do not fit the grid \[3\]"),
        ({"v": ramp(3)}, r"'v' has shape \[3\]"),
        ({"y": ramp(3)}, "Output 'y' must be on the device"),
        ({"n": -1}, "'n' is -1"),
        ({"n": 1.5}, "'n' is 1.5"),
        ({"x": [1e99]}, r"'x' is \[1e\+99\]"),
        ({"x": None}, "'x' has a type"),
        ({"xx": 1}, "no parameter 'xx'. Did you mean 'x'"),
        ({"limit": np.int32([1, 2])}, "'limit' must be a tensor of one"),
        ({"grid": -1}, "'grid' is -1"),
        ({"x": ramp(1), "grid": (2**20, 2**20)}, "'grid'"),
    ],
)
def test_wrong_arguments_are_named(put_once, change, message):
    kernel = Kernel("y = x + v[n].x;", inputs=X | {"v": "2f4"}, outputs=Y, uniforms={"n": "u4"})
    with pytest.raises(wgrt.InvalidArgument, match=message):
        kernel(**{"x": ramp(3), "v": put_once(ramp(1, 2)), "n": 0} | change)


def test_missing_shared_and_distant_arguments_are_named(put_once):
    kernel, x = Kernel("y = x;", inputs=X, outputs=Y), put_once(ramp(3))
    for arguments, message in [
        ({"y": x}, "needs the argument 'x'"),
        ({"x": x, "y": x.reshape(-1)}, "'x' and 'y' are the same tensor"),
        ({"x": x, "y": compute.zeros(3)}, "'x' and 'y' are on different devices"),
        ({"x": x, "y": put_once(ramp(1))}, "Only inputs broadcast"),
    ]:
        with pytest.raises(wgrt.InvalidArgument, match=message):
            kernel(**arguments)


def test_a_subgroup_function_takes_the_threads_that_run(put, both_drivers):
    least = Kernel("y = subgroupMin(x);", inputs={"x": "i4"}, outputs={"y": "i4"})
    x = put(np.int32([5, 3, 4]))
    if context_of(both_drivers).caps.subgroups:
        assert_array_equal(least(x=x), [3, 3, 3])
    else:
        with pytest.raises(compute.CompileError, match="subgroup"):
            least(x=x)
