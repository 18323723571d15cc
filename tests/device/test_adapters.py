import sys
from types import SimpleNamespace

import pytest
from helpers import python

from wgrt.device import adapters
from wgrt.device.options import DeviceOptions

OPEN = """
    import helpers, wgrt
    data = helpers.model("(float x) => (y) { y = Neg(x) }")
    sessions = [wgrt.InferenceSession(data, providers=[("WebGpuExecutionProvider", {"device_id": k})]) for k in (0, 1)]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it hides adapters from the Vulkan loader")
def test_with_no_adapter_the_error_names_the_command_and_nothing_is_downloaded(tmp_path):
    done = python(OPEN, VK_DRIVER_FILES=str(tmp_path / "none.json"), XDG_CACHE_HOME=str(tmp_path))
    assert done.returncode == 1
    assert "DeviceError" in done.stderr and "wgrt doctor --install-software-gpu" in done.stderr
    assert not (tmp_path / "wgrt").exists()


def test_only_a_software_adapter_is_announced_and_only_once():
    software = adapters.candidates(DeviceOptions.resolve({}))[0].kind == "CPU"
    done = python(OPEN)
    assert (done.returncode, done.stderr.count("a software GPU")) == (0, software)


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ({}, "Card"),
        ({"power_preference": "low-power"}, "Chip"),
        ({"adapter": "PIPE"}, "pipe"),
        ({"backend": "OpenGL"}, "Old card"),
    ],
)
def test_the_choice_among_adapters(options, chosen, monkeypatch):
    rows = [("pipe", "CPU", "Vulkan"), ("Old card", "DiscreteGPU", "OpenGL")]
    rows += [("Chip", "IntegratedGPU", "Vulkan"), ("Card", "DiscreteGPU", "Vulkan")]
    found = [SimpleNamespace(name=name, kind=kind, backend=backend, features=[]) for name, kind, backend in rows]
    monkeypatch.setattr(adapters, "of_driver", lambda name: found)
    assert adapters.candidates(DeviceOptions(**options))[0].name == chosen
