"""Installed outside the checkout, with only its own dependencies, wgrt runs a model."""

import os
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import pytest
from helpers import model

ROOT = Path(__file__).parents[1]
PROGRAM = """
import importlib.metadata, sys
import onnxruntime, onnxruntime.backend, wgrt
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
from onnxruntime.transformers.io_binding_helper import TypeHelper

assert wgrt.__file__.startswith(sys.prefix) and InvalidArgument is wgrt.InvalidArgument
assert importlib.metadata.version("onnxruntime") == onnxruntime.__version__
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
print(session.run(None, {"x": [0, 1, 2]})[0], TypeHelper.ort_type_to_numpy_type(session.get_inputs()[0].type).__name__)
"""


def run(*command, cwd):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(command, cwd=cwd, env=variables, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def package_files(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.mark.network
def test_from_a_wheel_and_from_a_git_url(tmp_path):
    clone, home = tmp_path / "clone", tmp_path / "environment"
    shutil.copytree(ROOT / "src", clone / "src")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, clone)
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"
    for step in (["init"], ["add", "."], ["commit", "-m", "Copy"]):
        run(*git, *step, cwd=clone)
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", clone, cwd=tmp_path)
    (tmp_path / "model.onnx").write_bytes(model("(float[N] x) => (y) { s = Mul(x, x) y = Add(s, x) }"))
    venv.create(home)
    pip = sys.executable, "-m", "pip", "--python", home / "bin" / "python"
    for source in (next(tmp_path.glob("wgrt-*.whl")), f"git+{clone.as_uri()}"):
        run(*pip, "install", "--no-compile", source, cwd=tmp_path)
        (installed,) = home.glob("lib/*/site-packages/wgrt")
        assert package_files(installed) == package_files(ROOT / "src" / "wgrt")
        assert not (installed.parent / "onnxruntime").exists()
        assert run(home / "bin" / "wgrt", "exec", "-c", PROGRAM, cwd=tmp_path) == "[0. 2. 6.] float32\n"
        run(*pip, "uninstall", "--yes", "wgrt", cwd=tmp_path)
