"""The examples of the pages on the API run and print what they say, and the reference leaves nothing out."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import model, normal

import wgrt
from wgrt.session import providers

DOCS = Path(__file__).parents[1] / "docs"
APP = """
import onnxruntime
print(onnxruntime.InferenceSession("model.onnx").run(None, {"x": [[0] * 4]})[0], onnxruntime.Error)
"""


@pytest.mark.parametrize("page", ["api.md", "migrating.md", "profiling.md"])
def test_the_examples_run(page, tmp_path):
    graph = "(float[batch, 4] x) => (float[batch, 2] y) { y = MatMul(x, w) }"
    (tmp_path / "model.onnx").write_bytes(model(graph, w=normal(4, 2)))
    (tmp_path / "app.py").write_text(APP)
    variables = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}

    def printed(*command):
        result = subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)
        assert result.returncode == 0, result.stderr
        return result.stdout.splitlines()

    text = (DOCS / page).read_text()
    code, commands = ("".join(re.findall(f"```{kind}\n(.*?)```", text, re.DOTALL)) for kind in ("python", "sh"))
    assert printed(sys.executable, "-c", code) == re.findall(r"print\(.*\)  # (.*)", code) != []
    for command in commands.splitlines():
        assert printed("sh", "-c", command) == ["[[0. 0.]] <class 'wgrt.errors.Error'>"]


def test_the_reference_has_every_name():
    def words(page):
        return set(re.findall(r"\w+", " ".join(re.findall(r"`[^`\n]+`|^#.*", (DOCS / page).read_text(), re.MULTILINE))))

    classes = wgrt.InferenceSession, wgrt.SessionOptions, wgrt.RunOptions, wgrt.OrtValue, wgrt.IOBinding
    members = {name for kind in classes for name in dir(kind) if not name.startswith("_")}
    assert {*wgrt.__all__, *members} - words("api.md") == set()
    assert set(providers._KNOWN) - words("devices.md") == set()
