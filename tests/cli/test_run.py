"""`wgrt run`, and what every command shares: the model, its inputs, and the errors."""

import json
import os
import pickle
import sys
from importlib.metadata import version
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from helpers import assert_close, model, python
from onnx import numpy_helper

from wgrt.cli.display import printable

IDS, MASK = [[3, 49, 0], [7, 7, 1]], [[1, 1, 0], [1, 1, 1]]
FEEDS = {"input_ids": IDS, "attention_mask": MASK}


@pytest.fixture
def files(encoder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("feeds.npz", **FEEDS)
    np.save("input_ids.npy", np.array(IDS, ">i4", order="F"))
    np.save("a=b.npy", np.array(MASK, float))
    onnx.save_tensor(numpy_helper.from_array(np.array(IDS)), "input_0.pb")
    onnx.save_tensor(numpy_helper.from_array(np.array(MASK), "attention_mask"), "named.pb")
    onnx.save_tensor(numpy_helper.from_array(np.array(MASK), "data_1"), "input_1.pb")
    np.savez("input_ids.npz", IDS)
    Path("feeds.json").write_text(json.dumps(FEEDS))
    Path("NOTEPAD.JSON").write_text(json.dumps(FEEDS, indent=1), "utf-8-sig", newline="\r\n")
    Path("powershell.json").write_text(json.dumps(FEEDS), "utf-16")
    Path("cut.npz").write_bytes(Path("feeds.npz").read_bytes()[:-30])
    Path("cut.npy").write_bytes(Path("input_ids.npy").read_bytes()[:-3])
    Path("cut.onnx").write_bytes(Path("model.onnx").read_bytes()[:200])
    Path("pickle.npy").write_bytes(pickle.dumps(IDS))
    np.save("objects.npy", np.array(IDS, object))
    Path("empty.json").touch()
    Path("text.pb").write_text("not a tensor")
    Path("twice.json").write_text('{"input_ids": [[1]], "input_ids": [[2]]}')
    Path("unknown.onnx").write_bytes(model("(float[1] x) => (float[1] y) { z = my.A(x) y = my.B(z) }"))
    return encoder


@pytest.mark.parametrize(
    "inputs",
    [
        ["feeds.npz"],
        ["feeds.json"],
        ["NOTEPAD.JSON"],
        ["powershell.json"],
        ["input_ids.npy", "attention_mask=a=b.npy"],
        ["input_0.pb", "named.pb"],
        ["input_ids.npz", "input_1.pb"],
        ["input_ids=feeds.npz", "attention_mask = [[true, true, false], [1, 1.0, 1e0]]"],
    ],
)
def test_each_way_to_give_inputs(inputs, wgrt, files):
    done = wgrt("run", "model.onnx", *(f"--input={x}" for x in inputs), "-o", "out.npz", "--json")
    want = files(IDS, MASK)
    assert_close(np.load("out.npz")["embedding"], want, 1e-4)
    assert not any(x["drawn"] for x in done.json["inputs"])
    summary = done.json["outputs"][1]
    assert [summary[key] for key in ("name", "type", "shape")] == ["embedding", "float32", [2, 4]]
    assert all(summary[key] == pytest.approx(getattr(want, key)(), 1e-3) for key in ("min", "max", "mean"))


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".pb", ".json"])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float", [1.5, "NaN", "-Infinity"]),
        ("bfloat16", [1.5, -2.0, "Infinity"]),
        ("int64", [2**63 - 1, -(2**53) - 1, 0]),
        ("bool", [True, False, True]),
        ("string", ["é", "NaN", "1"]),
    ],
)
def test_an_output_file_can_be_read_back(suffix, kind, values, wgrt):
    Path("same.onnx").write_bytes(model(f"({kind}[3] x) => ({kind}[3] file) {{ file = Identity(x) }}"))
    assert wgrt("run", "same.onnx", "-i", f"x={json.dumps(values)}", "-o", f"out{suffix}").status == 0
    assert wgrt("run", "same.onnx", "-i", f"x=out{suffix}", "--json").json["outputs"][0]["first"] == values


def test_missing_inputs_are_drawn_to_fit_the_given_ones(wgrt, files):
    done = wgrt("run", ".", "-i", "input_ids.npy", "--draw", "--only", "embedding", "-o", "out.npy")
    assert "attention_mask: int64[2,3], drawn" in done.out and "input_ids: int64[2,3]\n" in done.out
    assert_close(np.load("out.npy"), files(IDS, np.ones((2, 3))), 1e-4)


def test_sequences(wgrt):
    Path("list.onnx").write_bytes(model("(seq(float[n]) x) => (seq(float[n]) y) { y = Identity(x) }"))
    wgrt("run", "list.onnx", "-i", "x=[[1], [2, 3]]", "-o", "out.json")
    assert json.loads(Path("out.json").read_text()) == {"y.0": [1], "y.1": [2, 3]}


def typed(ids):
    return f"model.onnx --draw -i input_ids={ids}"


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ("", "Missing argument"),
        ("nothing.onnx", "no file or folder nothing.onnx"),
        ("models/nothing.onnx", "no file or folder models/nothing.onnx"),
        ("cut.onnx", "not an ONNX model"),
        ("unknown.onnx", "my.B"),
        ("model.onnx --revision main", "is a path"),
        ("model.onnx --sede 1", "--seed"),
        ("model.onnx --seed x", "--seed"),
        ("model.onnx --dim batch", "NAME=VALUE"),
        ("model.onnx --dim batch=-1", "whole numbers"),
        ("model.onnx --dim batch=1 --dim batch=2", "twice"),
        ("model.onnx --dim bach=2", "Did you mean 'batch'"),
        ("model.onnx --dim batch=2000000000", "over 4 GiB"),
        ("model.onnx --dim batch=5 -i feeds.npz", "batch is set to 5, but is 2"),
        ("model.onnx --shape ids=1,2", "no input 'ids'"),
        ("model.onnx --shape input_ids=4", "expects [batch, sequence]"),
        ("model.onnx --only embeding", "Did you mean 'embedding'"),
        ("model.onnx -i nothing.npz", "no file nothing.npz"),
        ("model.onnx -i model.onnx", "not a file of .npy"),
        ("model.onnx -i cut.npz", "cut.npz cannot be read"),
        ("model.onnx -i cut.npy", "cut.npy cannot be read"),
        ("model.onnx -i pickle.npy", "NumPy did not write it"),
        ("model.onnx -i objects.npy", "objects.npy cannot be read"),
        ("model.onnx -i text.pb", "TensorProto"),
        ("model.onnx -i empty.json", "line 1, column 1, where it ends"),
        ("model.onnx -i twice.json", "'input_ids' twice"),
        ("model.onnx -i a=b.npy", "Say which input"),
        ("model.onnx -i input_id=input_ids.npy", "Did you mean 'input_ids'"),
        ("model.onnx -i input_ids.npy", "also needs 'attention_mask'"),
        ("model.onnx -i input_ids.npy -i feeds.npz", "given twice"),
        (typed("[[1,2],[3]]"), "different lengths"),
        (typed("[[1,null]]"), "holds null"),
        (typed('[["1"]]'), 'holds "1"'),
        (typed("[[1.5]]"), "1.5, which does not fit in int64"),
        (typed("[[NaN]]"), "does not fit in int64"),
        (typed(f"[[{2**63}]]"), "does not fit in int64"),
        (typed("[[1,//]]"), "where it has '//]]'"),
        (typed("[[1,2"), "neither JSON nor a file"),
        (typed("[" * 100_000), "neither JSON nor a file"),
        (typed("[[50]]"), "Gather node 'rows'"),
        ("model.onnx -o out.csv", "must end in .npz"),
        ("model.onnx -o nowhere/out.npz", "no folder nowhere"),
        ("model.onnx -o input_ids.npy", "can hold one tensor, not 2"),
    ],
    ids=lambda text: text[-40:],
)
def test_a_bad_file_or_flag_gives_one_line_and_changes_no_file(arguments, says, wgrt, files):
    Path("out.npz").write_text("earlier")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = wgrt("run", "-o", "out.npz", *arguments.split())
    assert (done.status in (1, 2), done.out, done.err.count("\n")) == (True, "", 1)
    assert done.err.startswith("wgrt: ") and says in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


@pytest.mark.parametrize("kind", [np.float16, ml_dtypes.bfloat16])
def test_a_float_that_overflows_is_refused(kind, wgrt):
    name = np.dtype(kind).name
    Path("same.onnx").write_bytes(model(f"({name}[1] x) => ({name}[1] y) {{ y = Identity(x) }}"))
    assert f"1e+39, which does not fit in {name}" in wgrt("run", "same.onnx", "-i", "x=[1e39]").err


@pytest.mark.parametrize("error", [OSError(28, "No space left on device"), KeyboardInterrupt()])
def test_a_write_that_stops_midway_keeps_the_earlier_output(error, wgrt, files, monkeypatch):
    def half(file, array):
        file.write(b"half")
        raise error

    before = sorted(os.listdir()), Path("feeds.npz").read_bytes()
    monkeypatch.setattr(np, "save", half)
    assert wgrt("run", "model.onnx", "-o", "feeds.npz").status == (1 if isinstance(error, OSError) else 130)
    assert (sorted(os.listdir()), Path("feeds.npz").read_bytes()) == before


@pytest.mark.skipif(sys.platform == "win32", reason="it has no modes or terminals of this kind")
class TestOnPosix:
    def test_a_replaced_output_keeps_its_mode_and_its_link(self, wgrt, files):
        Path("feeds.npz").chmod(0o600)
        Path("link.npz").symlink_to("feeds.npz")
        wgrt("run", "model.onnx", "-o", "link.npz")
        assert Path("link.npz").is_symlink() and "embedding" in np.load("feeds.npz")
        assert Path("feeds.npz").stat().st_mode & 0o777 == 0o600

    def test_progress_is_shown_on_a_terminal_and_stays_out_of_the_report(self, wgrt, files, monkeypatch):
        assert wgrt("run", "model.onnx").err == ""
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        monkeypatch.setenv("TERM", "xterm")
        done = wgrt("run", "model.onnx", "--json")
        assert "Compiling model.onnx" in done.err and done.json["outputs"]


def test_names_cannot_steer_the_terminal():
    assert printable("é[red]\x1b[2J\n") == "é[red]\\x1b[2J\\n"


def test_no_command_imports_what_it_may_not_need():
    heavy = {"onnx", "onnxruntime", "ray", "pyarrow", "huggingface_hub", "jinja2", "wgpu", "wgpudawn", "tokenizers"}
    assert python(f"import sys, wgrt.cli.main; print({heavy} & set(sys.modules))").stdout == "set()\n"


def test_the_version_and_the_short_flag_for_help(wgrt):
    assert wgrt("--version").out == f"wgrt {version('wgrt')}\n"
    assert "--output" in wgrt("run", "-h").out


def test_strings_that_numpy_saved_as_bytes(wgrt):
    Path("same.onnx").write_bytes(model("(string[n] x) => (string[n] y) { y = Identity(x) }"))
    np.save("x.npy", np.array(["été".encode(), b"a"]))
    assert wgrt("run", "same.onnx", "-i", "x.npy", "--json").json["outputs"][0]["first"] == ["été", "a"]
    np.save("x.npy", np.array(["été".encode("latin-1")]))
    assert "not UTF-8" in wgrt("run", "same.onnx", "-i", "x.npy").err
