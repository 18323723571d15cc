import sys
from unittest.mock import Mock

import pytest
from helpers import python
from typer.testing import CliRunner

from wgrt.cli.main import app
from wgrt.device import adapters, software
from wgrt.device.options import DeviceOptions

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="it hides adapters from the Vulkan loader")


@pytest.fixture
def install(monkeypatch):
    monkeypatch.setattr(software, "install", Mock())
    return software.install


def test_it_lists_both_drivers_and_the_default(install):
    result, chosen = CliRunner().invoke(app, ["doctor"]), adapters.candidates(DeviceOptions.resolve({}))[0]
    assert result.exit_code == 0
    assert all(word in result.stdout for word in ["dawn:", "wgpu:", *chosen.features, f"default: {chosen.name}"])
    assert not install.called


@pytest.mark.parametrize(("flag", "installs"), [("--install-software-gpu", True), ("--install-if-missing", False)])
def test_with_an_adapter_it_installs_only_when_told_to(flag, installs, install):
    result = CliRunner().invoke(app, ["doctor", flag])
    assert (result.exit_code, install.called, "Installing" in result.stderr) == (0, installs, installs)


@linux_only
@pytest.mark.parametrize("flags", [[], ["--install-if-missing"]])
def test_with_no_adapter(flags, tmp_path):
    program = f"""
        import sys
        from wgrt.cli.main import main
        from wgrt.device import software
        software.install = lambda: print("installed")
        sys.argv[1:] = ["doctor", *{flags}]
        main()
    """
    done = python(program, VK_DRIVER_FILES=str(tmp_path / "none.json"), XDG_CACHE_HOME=str(tmp_path))
    assert (done.returncode, "installed" in done.stdout) == (1, bool(flags))
    assert software.INSTALL_COMMAND in done.stderr and "Traceback" not in done.stderr


def test_as_json(wgrt):
    report, chosen = wgrt("doctor", "--json").json, adapters.candidates(DeviceOptions.resolve({}))[0]
    assert report["default"] == {"name": chosen.name, "driver": chosen.driver.name}
    listed = next(x for x in report["drivers"][chosen.driver.name] if x["name"] == chosen.name)
    assert (listed["features"], listed["adapter_index"]) == (chosen.features, 0)
