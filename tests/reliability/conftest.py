import subprocess
import sys
from textwrap import dedent

import pytest

# What every program starts with. It leaves out `helpers`, since ONNX Runtime has troubles of its own at a fork.
PREAMBLE = """
import logging, os, signal, sys, threading, time
import numpy as np
import wgrt
logging.getLogger("wgrt").setLevel("ERROR")  # a software GPU is announced
"""


@pytest.fixture(params=["dawn", "wgpu"])
def driver(request):
    return request.param


@pytest.fixture
def providers(driver, fresh_device):
    """A device of the test's own, with the default options."""
    return fresh_device(driver=driver)


@pytest.fixture
def program(driver, tmp_path, monkeypatch):
    """Run code in a process of its own, beside `NAME.onnx` for each model. It must end well, and gives its lines."""
    monkeypatch.setenv("WGRT_DRIVER", driver)

    def run(code, status=0, **models):
        for name, data in models.items():
            (tmp_path / f"{name}.onnx").write_bytes(data)
        (tmp_path / "main.py").write_text(PREAMBLE + dedent(code))
        done = subprocess.run([sys.executable, "main.py"], cwd=tmp_path, capture_output=True, text=True, timeout=240)
        assert (done.returncode, done.stderr) == (status, ""), done.stdout
        return done.stdout.splitlines()

    return run
