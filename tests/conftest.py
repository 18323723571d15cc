"""Devices for the tests. Each is opened once and held, so its pipelines are compiled once."""

from functools import cache

import pytest

from wgrt.device.context import context

# `dawn` has every feature, matrix units included. The `core` ones have WebGPU's default limits and no features.
DEVICES = {
    "dawn": {"driver": "dawn", "features": "all"},
    "wgpu": {"driver": "wgpu"},
    "dawn-core": {"driver": "dawn", "features": "none", "limits": "default", "validation": "full"},
    "wgpu-core": {"driver": "wgpu", "features": "none", "limits": "default", "validation": "full"},
}


@cache
def _held(name):
    number = 100 + list(DEVICES).index(name)
    return context(number, DEVICES[name]), [("WebGpuExecutionProvider", {"device_id": number})]


@pytest.fixture(params=DEVICES)
def every_device(request):
    """A `providers` argument for each of the four devices."""
    return _held(request.param)[1]


@pytest.fixture(params=["dawn", "wgpu-core"])
def both_drivers(request):
    """The two devices that differ most."""
    return _held(request.param)[1]


@pytest.fixture
def device():
    """One device, for what does not depend on the driver."""
    return _held("dawn-core")[1]


@pytest.fixture
def device_named():
    """A function from a name in DEVICES to its `providers` argument."""
    return lambda name: _held(name)[1]
