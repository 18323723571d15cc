"""`wgrt.install()` and `wgrt exec`, beside the real onnxruntime. test_install.py has them without it."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path
from textwrap import dedent

import onnxruntime
import pytest
from helpers import assert_close, model, normal, python, reference

import wgrt

WHOSE = "import onnxruntime; print(onnxruntime.InferenceSession.__module__.partition('.')[0], flush=True)"


def execute(*arguments, **options):
    return subprocess.run([sys.executable, "-m", "wgrt", "exec", *arguments], capture_output=True, text=True, **options)


def output(result):
    assert result.returncode == 0, result.stderr
    return result.stdout.splitlines()


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def test_only_install_changes_the_import():
    assert output(python(f"import wgrt; {WHOSE}")) == ["onnxruntime"]
    assert output(python(f"import wgrt; wgrt.install(); {WHOSE}; wgrt.install(); {WHOSE}")) == ["wgrt", "wgrt"]
    with pytest.raises(wgrt.Error, match="imported already"):
        wgrt.install()


def test_the_alias_has_every_name_of_the_real_package():
    classes = ["InferenceSession", "SessionOptions", "RunOptions", "IOBinding", "OrtValue"]
    enums = [name for name in wgrt.__all__ if hasattr(getattr(wgrt, name), "__members__")]
    (line,) = output(
        python(f"""
        import json, sys, wgrt
        wgrt.install()
        import onnxruntime as ort
        from onnxruntime.capi._pybind_state import Fail
        from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
        state = ort.capi.onnxruntime_pybind11_state
        assert InferenceSession is wgrt.InferenceSession and state.InvalidProtobuf is wgrt.InvalidProtobuf
        assert issubclass(state.InvalidArgument, Fail) and "onnx" not in sys.modules
        try:
            ort.LoraAdapter()
        except state.NotImplemented:
            members = {{name: dir(getattr(ort, name)) for name in {classes}}}
            print(json.dumps([ort.__version__, dir(ort), dir(state), members]))
    """)
    )
    version, names, state_names, members = json.loads(line)
    assert version == onnxruntime.__version__
    incidental = {"contextlib", "import_capi_exception", "onnxruntime_validation"}
    incidental |= {"quantization", "tools", "transformers"}  # names only once another test has imported them
    assert public(onnxruntime) - set(names) <= incidental
    state = vars(onnxruntime.capi.onnxruntime_pybind11_state)
    assert {name for name, x in state.items() if isinstance(x, type) and issubclass(x, Exception)} <= set(state_names)
    missing = {name for kind in classes for name in public(getattr(onnxruntime, kind)) - set(members[kind])}
    assert missing == {"as_sparse_tensor", "ort_value_from_sparse_tensor"}
    for name in enums:
        ours, theirs = (getattr(module, name).__members__ for module in (wgrt, onnxruntime))
        assert {key: x.value for key, x in ours.items()} == {key: x.value for key, x in theirs.items()}


def test_the_real_packages_tools_work_under_the_alias(tmp_path):
    x, w = normal(16, 64), normal(64, 32)
    (tmp_path / "model.onnx").write_bytes(model("(float[N, 64] x) => (float[N, 32] y) { y = MatMul(x, w) }", w=w))
    program = """
        import numpy as np, onnx, onnxruntime, wgrt
        from onnxruntime import quantization
        from onnxruntime.capi._pybind_state import quantize_matmul_4bits
        from onnxruntime.transformers.optimizer import optimize_model

        class Reader(quantization.CalibrationDataReader):
            batches = iter([{"x": np.float32([[-4] * 64, [4] * 64])}])
            def get_next(self):
                return next(self.batches, None)

        quantization.quant_pre_process("model.onnx", "prepared.onnx")
        quantization.quantize_static("prepared.onnx", "static.onnx", Reader())
        quantization.quantize_dynamic("model.onnx", "dynamic.onnx")
        optimize_model("model.onnx", opt_level=0).save_model_to_file("optimised.onnx")
        packed, scales = np.zeros((32, 2, 16), "u1"), np.zeros(64, "f4")
        quantize_matmul_4bits(packed, np.ones((64, 32), "f4"), scales, np.zeros(32, "u1"), 32, 32, 64, True)
        assert abs(scales).min() > 0
        import onnxruntime.capi.onnxruntime_pybind11_state as state
        assert state.InferenceSession is onnxruntime.InferenceSession is wgrt.InferenceSession
    """
    output(execute("-c", dedent(program), cwd=tmp_path))
    for name in ("static", "dynamic", "optimised"):
        assert_close(reference(tmp_path / f"{name}.onnx").run(None, {"x": x})[0], x @ w, 0.03)


@pytest.mark.parametrize("installs", [False, True])
def test_workers_and_child_processes_get_the_alias(installs, tmp_path):
    script = tmp_path / "my script.py"
    script.write_text(
        dedent(f"""
        import multiprocessing, subprocess, sys
        if __name__ == "__main__":
            {"import wgrt; wgrt.install()" * installs}
            for method in ("spawn", "forkserver"):
                worker = multiprocessing.get_context(method).Process(target=exec, args=({WHOSE!r},))
                worker.start()
                worker.join()
            subprocess.run([sys.executable, "-c", {WHOSE!r}])
        """)
    )
    result = subprocess.run([sys.executable, script], capture_output=True, text=True) if installs else execute(script)
    assert output(result) == ["wgrt", "wgrt", "onnxruntime" if installs else "wgrt"]


def test_a_child_in_another_environment_keeps_its_own_onnxruntime(tmp_path):
    venv.create(tmp_path)
    (next(tmp_path.glob("lib/*/site-packages")) / "onnxruntime.py").write_text("mine = True")
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    variables["PYTHONPATH"] = os.pathsep.join(wgrt.alias.folders())
    command = [tmp_path / "bin" / "python", "-c", "from onnxruntime import mine; print(mine)"]
    result = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert output(result) == ["True"] and "wgrt is not installed for" in result.stderr


@pytest.mark.parametrize("start", [["tool.py"], ["-m", "tool"], ["tool"]])
def test_a_program_gets_its_arguments_input_and_status(start, tmp_path):
    code = f"#!{sys.executable}\nimport sys; {WHOSE}; print(__name__, sys.argv[1:], input()); sys.exit(7)"
    (tmp_path / "bin").mkdir()
    for path in (tmp_path / "tool.py", tmp_path / "bin" / "tool"):
        path.write_text(code)
    path.chmod(0o755)
    arguments = ["--help", "-m", "two words", "--", "$HOME", "-c", ""]
    variables = os.environ | {"PATH": f"{path.parent}{os.pathsep}{os.environ['PATH']}"}
    result = execute(*start, *arguments, cwd=tmp_path, env=variables, input="typed")
    assert (result.returncode, result.stdout.splitlines()) == (7, ["wgrt", f"__main__ {arguments} typed"])


@pytest.mark.parametrize(("arguments", "said"), [(["absent.py"], "absent.py"), (["-I", "x.py"], "-I"), ([], "Missing")])
def test_a_bad_program_gives_one_line(arguments, said):
    result = execute(*arguments, cwd=Path(__file__).parent)
    assert result.returncode and len(result.stderr.splitlines()) == 1 and said in result.stderr
