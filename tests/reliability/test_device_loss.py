"""A device that is lost. `destroy` stands in for a reset, which cannot be caused on purpose."""

import numpy as np
import pytest
from helpers import context_of, model

import wgrt
from wgrt import compute
from wgrt.device import adapters
from wgrt.device.options import DeviceOptions

DOUBLE = model("(float[N] x) => (y) { y = Add(x, x) }")
SMALL, LARGE = np.ones(5, "f"), np.ones(1 << 18, "f")


def lost():
    return pytest.raises(wgrt.DeviceError, match=r"was lost.*new session")


@pytest.mark.parametrize("noticed", [False, True], ids=["at once", "after the driver has gone quiet"])
@pytest.mark.parametrize("x", [SMALL, LARGE, SMALL[:0], LARGE[:999]], ids=["same", "large", "new plan", "new shape"])
def test_every_run_raises_and_a_new_session_works(x, noticed, providers):
    session = wgrt.InferenceSession(DOUBLE, providers=providers)
    earlier = [session.run(None, {"x": feed})[0] for feed in (LARGE, SMALL)]
    context = context_of(providers)
    context.device.destroy()
    assert not noticed or context.driver.is_lost(context.device)  # Dawn reports no errors after this
    for _ in range(2):
        with lost():
            session.run(None, {"x": x})
    np.testing.assert_array_equal(wgrt.InferenceSession(DOUBLE, providers=providers).run(None, {"x": x})[0], 2 * x)
    assert all((y == 2).all() for y in earlier)
    with lost():
        session.run(None, {"x": SMALL})


@pytest.mark.parametrize("step", ["write", "dispatch", "copy", "flush", "map"])
def test_a_loss_in_the_middle_of_a_run(step, providers, monkeypatch):
    session, context = wgrt.InferenceSession(DOUBLE, providers=providers), context_of(providers)
    session.run(None, {"x": SMALL})
    owner = context.driver if step == "map" else context.recorder
    plain = getattr(owner, step)
    monkeypatch.setattr(owner, step, lambda *args: context.device.destroy() or plain(*args))
    with lost():
        session.run(None, {"x": 3 * SMALL})


def test_a_new_session_gets_a_new_device_though_no_run_has_met_the_loss(providers, both_drivers):
    old, bystander = (wgrt.InferenceSession(DOUBLE, providers=where) for where in (providers, both_drivers))
    old._context.device.destroy()
    for session in (wgrt.InferenceSession(DOUBLE, providers=providers), bystander):
        assert session.run(None, {"x": [4]})[0] == [8]


def test_tensors_of_a_lost_device_cannot_be_read_or_fed(providers):
    old, number = wgrt.InferenceSession(DOUBLE, providers=providers), providers[0][1]["device_id"]
    (y,) = compute.run(old, {"x": SMALL})
    assert np.asarray(compute.reduce(y)) == 10
    old._context.device.destroy()
    new = wgrt.InferenceSession(DOUBLE, providers=providers)
    for use in (y.numpy, lambda: compute.reduce(y).numpy(), lambda: new.run(None, {"x": y})):
        with lost():
            use()
    assert np.asarray(compute.reduce(compute.tensor(SMALL, device_id=number))) == 5


def test_a_callers_own_device_that_is_lost_is_refused(driver, fresh_device):
    own = adapters.candidates(DeviceOptions(driver=driver))[0].handle.request_device_sync()
    own.destroy()
    with pytest.raises(wgrt.DeviceError, match="lost"):
        wgrt.InferenceSession(DOUBLE, providers=fresh_device(device=own))
