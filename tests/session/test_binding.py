"""`IOBinding` and `OrtValue`."""

import ml_dtypes
import numpy as np
import pytest
from helpers import model, normal

import wgrt
from wgrt import OrtValue

APPEND = model(
    """(float[T, 3] past, float[1, 3] x) => (present, total) {
        present = Concat<axis = 0>(past, x)
        total = ReduceSum<keepdims = 0>(present, zero)
    }""",
    zero=[0],
)
REVERSE = model("(float[N] x) => (y) { y = Slice(x, last, end, zero, last) }", last=[-1], end=[-(2**40)], zero=[0])


def on(providers, array):
    return OrtValue.ortvalue_from_numpy(array, "webgpu", providers[0][1]["device_id"])


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.int64, np.uint8, np.bool_, ml_dtypes.int4])
@pytest.mark.parametrize("shape", [(), (0, 2), (3, 5), (301, 999)])
def test_a_value_comes_back_from_the_device(dtype, shape, both_drivers):
    array = np.asarray(abs(normal(*shape, scale=2)).round() % 8).astype(dtype)
    value = on(both_drivers, array)
    assert (value.device_name(), value.shape()) == ("webgpu", list(shape))
    assert (value.numpy().dtype, value.numpy().shape, value.numpy().tobytes()) == (dtype, shape, array.tobytes())


def test_a_cache_grows_on_the_device_and_its_earlier_states_stay_valid(both_drivers):
    session, rows = wgrt.InferenceSession(APPEND, providers=both_drivers), normal(40, 3).round()
    states = [on(both_drivers, rows[:0])]
    for k in range(len(rows)):
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", states[-1])
        binding.bind_cpu_input("x", rows[k : k + 1])
        binding.bind_output("total")
        binding.bind_output("present", "webgpu")
        session.run_with_iobinding(binding)
        total, present = binding.get_outputs()
        assert (total.device_name(), present.device_name()) == ("cpu", "webgpu")
        np.testing.assert_array_equal(total.numpy(), rows[: k + 1].sum(0))
        states = [*states[: k // 2 if k % 7 == 0 else None], present]
    for state in states:
        np.testing.assert_array_equal(state.numpy(), rows[: state.shape()[0]])


def test_a_growing_cache_takes_turns_among_a_few_buffers(fresh_device):
    session = wgrt.InferenceSession(APPEND, providers=fresh_device())
    past, buffers = session.create_ortvalue_from_shape_and_type([700, 3], np.float32, "webgpu"), set()
    for _ in range(300):
        binding = session.io_binding()
        binding.bind_ortvalue_input("past", past)
        binding.bind_cpu_input("x", np.ones((1, 3), np.float32))
        binding.bind_output("present", "webgpu")
        session.run_with_iobinding(binding)
        (past,) = binding.get_outputs()
        buffers.add(past._array.lease.buffer)
    assert len(buffers) <= 3
    assert past.numpy().sum() == 900


def test_one_value_may_be_both_the_input_and_the_output(both_drivers):
    session, x = wgrt.InferenceSession(REVERSE, providers=both_drivers), normal(5000)
    binding, value = session.io_binding(), on(both_drivers, x)
    binding.bind_ortvalue_input("x", value)
    binding.bind_ortvalue_output("y", value)
    for _ in range(3):
        session.run_with_iobinding(binding)
        x = x[::-1]
        np.testing.assert_array_equal(value.numpy(), x)


def test_a_bound_input_is_read_anew_in_each_run(both_drivers):
    session, value = wgrt.InferenceSession(REVERSE, providers=both_drivers), on(both_drivers, normal(6))
    binding = session.io_binding()
    binding.bind_ortvalue_input("x", value)
    binding.bind_output("y", "webgpu")
    for seed in range(3):
        value.update_inplace(normal(6, seed=seed))
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], normal(6, seed=seed)[::-1])


def test_feeding_from_the_host_does_not_overwrite_a_value_that_was_fed_before(device):
    session, value = wgrt.InferenceSession(REVERSE, providers=device), on(device, normal(6))
    for feed in (normal(6, seed=1), value, normal(6, seed=2), value):
        np.testing.assert_array_equal(session.run(None, {"x": feed})[0], np.asarray(feed)[::-1])
    np.testing.assert_array_equal(value.numpy(), normal(6))


def test_host_memory_may_be_bound_by_address(device):
    session, x, y = wgrt.InferenceSession(REVERSE, providers=device), normal(7), np.zeros(7, np.float32)
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(y, x[::-1])


def test_values_cross_between_contexts(device_named):
    here, there, x = device_named("dawn-core"), device_named("wgpu-core"), normal(9)
    (y,) = wgrt.InferenceSession(REVERSE, providers=here).run_with_ort_values(None, {"x": on(there, x)})
    chain = [y, on(here, 0 * x), on(here, 0 * x), on(there, 0 * x), OrtValue.ortvalue_from_numpy(0 * x)]
    wgrt.copy_tensors(chain[:-1], chain[1:])
    np.testing.assert_array_equal(chain[-1].numpy(), x[::-1])


def test_wrong_bindings(device):
    session = wgrt.InferenceSession(REVERSE, providers=device)
    binding = session.io_binding()
    binding.bind_cpu_input("x", normal(4))
    with pytest.raises(wgrt.InvalidArgument, match="No output is bound"):
        session.run_with_iobinding(binding)
    with pytest.raises(wgrt.InvalidArgument, match="no output 'z'"):
        binding.bind_output("z")
    with pytest.raises(wgrt.InvalidArgument, match="'cpu' or 'webgpu'"):
        binding.bind_output("y", "tpu")
    with pytest.raises(wgrt.InvalidArgument, match="'y' must be bound to an OrtValue"):
        binding.bind_ortvalue_output("y", normal(4))
    binding.bind_ortvalue_output("y", on(device, normal(5)))
    with pytest.raises(wgrt.InvalidArgument, match=r"Output 'y' does not fit.*\[5\].*\[4\]"):
        session.run_with_iobinding(binding)


def test_outputs_on_the_device_may_be_empty_or_be_the_input(both_drivers):
    session = wgrt.InferenceSession(model("(float[N] x) => (y, float[N] x) { y = Neg(x) }"), providers=both_drivers)
    for length in (0, 3, 0, 3):
        binding, x = session.io_binding(), normal(length)
        binding.bind_ortvalue_input("x", on(both_drivers, x))
        binding.bind_output("y", "webgpu")
        binding.bind_output("x", "webgpu")
        session.run_with_iobinding(binding)
        np.testing.assert_array_equal(binding.copy_outputs_to_cpu(), [-x, x])


def test_a_bad_index_names_its_node_though_nothing_is_downloaded(device):
    data = model("(int64[1] i, int64[N] j) => (y) { a = Gather(w, i) b = Gather(w, j) y = Add(a, b) }", w=normal(100))
    session = wgrt.InferenceSession(data, providers=device)
    binding = session.io_binding()
    binding.bind_output("y", "webgpu")
    for i, j, node in [(100, 0, "a"), (0, 100, "b")]:
        binding.bind_cpu_input("i", np.array([i]))
        binding.bind_cpu_input("j", np.array([j]))
        with pytest.raises(wgrt.InvalidArgument, match=f"Gather node '{node}'"):
            session.run_with_iobinding(binding)
