import gc
import weakref

import numpy as np
import pytest
from helpers import check, context_of, model, normal

import wgrt
from wgrt.device import adapters
from wgrt.device.options import DeviceOptions
from wgrt.wgsl.capabilities import Capabilities

DRIVERS = ["dawn", "wgpu"]
MODEL = model("(float[N, 70] x) => (y) { t = Add(x, w) y = Softmax(t) }", w=normal(70))
FEEDS = {"x": normal(3, 70)}


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_context_is_shared_and_goes_with_its_last_user(driver, fresh_device):
    providers = fresh_device(driver=driver)
    first = check(MODEL, FEEDS, providers=providers)
    context, compiled = weakref.ref(context_of(providers)), context_of(providers).pipelines.compiled
    second = check(MODEL, FEEDS, providers=providers)
    assert context().pipelines.compiled == compiled > 0
    value = second.create_ortvalue_from_shape_and_type([2], np.float32, "webgpu")
    gc.disable()  # counting references must be enough
    try:
        device = weakref.ref(context().device)
        del first, second
        assert context() is not None
        assert value.numpy().tolist() == [0, 0]
        del value
        assert context() is None and device() is None
    finally:
        gc.enable()


def test_a_session_gives_all_its_buffers_back(fresh_device):
    providers = fresh_device(storage_pool="none")
    session = check(MODEL, FEEDS, providers=providers)
    pool = context_of(providers).storage
    assert pool.bytes > FEEDS["x"].nbytes
    context = context_of(providers)
    del session
    with context.working():
        pool.trim(0)
    assert pool.bytes == 0


def test_a_session_that_dies_in_a_cycle_leaves_the_pool_sound(both_drivers):
    cycle = [check(MODEL, FEEDS, providers=both_drivers)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    check(MODEL, FEEDS, providers=both_drivers)


def test_an_open_context_refuses_other_options(device):
    ((name, options),) = device
    with pytest.raises(wgrt.InvalidArgument, match="open with driver='dawn', not 'wgpu'"):
        wgrt.InferenceSession(MODEL, providers=[(name, options | {"driver": "wgpu"})])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"validation": "strict"}, wgrt.InvalidArgument, "validation is 'strict'.*disabled, basic, full"),
        ({"drivr": "dawn"}, wgrt.InvalidArgument, "Did you mean 'driver'"),
        ({"device_id": -1}, wgrt.InvalidArgument, "device_id is -1"),
        ({"device": "gpu0"}, wgrt.InvalidArgument, "must be a GPUDevice"),
        ({"adapter": "no such card"}, wgrt.DeviceError, "'no such card'.*wgrt doctor"),
    ],
)
def test_bad_options(options, error, message, fresh_device):
    with pytest.raises(error, match=message):
        wgrt.InferenceSession(MODEL, providers=fresh_device(**options))


def test_the_environment_sets_options_that_were_not_given(fresh_device, monkeypatch):
    monkeypatch.setenv("WGRT_DRIVER", "wgpu")
    for options, driver in [({}, "wgpu"), ({"driver": "dawn"}, "dawn")]:
        assert wgrt.InferenceSession(MODEL, providers=fresh_device(**options))._context.driver.name == driver


@pytest.mark.parametrize("name", ["dawn-core", "wgpu-core"])
def test_the_core_devices_have_only_what_every_device_has(name, device_named):
    assert context_of(device_named(name)).caps == Capabilities(subgroups_directive=name == "dawn-core")


@pytest.mark.parametrize("driver", DRIVERS)
def test_a_callers_own_device_is_used_and_left_open(driver, fresh_device):
    adapter = adapters.candidates(DeviceOptions(driver=driver))[0]
    own = adapter.handle.request_device_sync()
    session = check(MODEL, FEEDS, providers=fresh_device(device=own))
    assert session._context.device is own
    del session
    buffer = own.create_buffer_with_data(data=b"mine", usage=adapter.driver.api.BufferUsage.COPY_SRC)
    assert bytes(own.queue.read_buffer(buffer)) == b"mine"


@pytest.mark.parametrize("driver", DRIVERS)
@pytest.mark.parametrize("level", ["disabled", "basic", "full"])
def test_every_validation_level_gives_the_answers_and_refuses_a_bad_index(driver, level, fresh_device):
    data = model("(int64[N] ids) => (rows) { rows = Gather(table, ids) }", table=normal(30, 5))
    providers = fresh_device(driver=driver, validation=level)
    session = check(data, {"ids": np.array([29, -30])}, providers=providers)
    for bad in (30, -31, 2**32, 2**62):
        with pytest.raises(wgrt.InvalidArgument, match="Gather node 'rows' got an index that is out of range"):
            session.run(None, {"ids": np.array([0, bad])})
    np.testing.assert_array_equal(session.run(None, {"ids": np.array([1])})[0], normal(30, 5)[1:2])
