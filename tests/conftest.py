"""Devices for the tests. Each is opened once and held, so its pipelines are compiled once."""

import os
from functools import cache
from itertools import count

import pytest

from wgrt.device.context import context
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Compound
from wgrt.kernels.chain import join
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.shader import Shader

# Tests patch the compiler, so they must neither get nor leave cached plans.
os.environ["WGRT_CACHE"] = "off"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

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


_unused_ids = count(1000)


@pytest.fixture
def fresh_device():
    """A function from device options to the `providers` argument of a context that nothing has opened."""
    return lambda **options: [("WebGpuExecutionProvider", {"device_id": next(_unused_ids), **options})]


@pytest.fixture
def unchained(monkeypatch):
    """Give each kernel its own dispatch. Most of a small model would run as chains, which hide the other templates."""
    monkeypatch.setattr(join, "MAX_STEPS", 1)


_INSIDE = "fn inside(i: u32, n: u32, code: u32) -> u32 { if (i >= n) { atomicMax(&status, code); } return i; }"


@pytest.fixture
def checked_accesses(monkeypatch):
    """Make a load or a store outside its tensor fail the run. Drivers would hide it, or let it hit a neighbour."""
    plain_buffer, plain_read, plain_write = Shader.buffer, Buffer.read, Buffer.write

    def buffer(shader, tensor, *args, **kwargs):
        def inside(offset, lanes):
            shader.functions += [_INSIDE] * (_INSIDE not in shader.functions)
            code = shader.error_code(f"A shader left the tensor of {tensor.origin or 'a constant'}, as if it")
            return f"inside({offset}, {shader.size(sym.ceildiv(tensor.size, lanes))}, {code})"

        found = plain_buffer(shader, tensor, *args, **kwargs)
        found.inside = inside
        return found

    monkeypatch.setattr(Shader, "buffer", buffer)
    monkeypatch.setattr(Compound, "checks_indices", lambda kernel: True)  # the status word takes a binding
    monkeypatch.setattr(Buffer, "read", lambda b, at, lanes=1, **kw: plain_read(b, b.inside(at, lanes), lanes, **kw))
    monkeypatch.setattr(Buffer, "write", lambda b, at, v, lanes=1: plain_write(b, b.inside(at, lanes), v, lanes))


def pytest_configure(config):
    config.addinivalue_line("markers", "network: downloads a model; leave it out with -m 'not network'")
