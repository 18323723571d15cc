"""How columns become inputs and outputs, and what is refused before Ray starts."""

import os
import shutil
import socket
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import model

import wgrt
from wgrt.batch import cluster, job, map_parquet
from wgrt.batch.rows import Layout, run_rows
from wgrt.batch.shards import find_files


@pytest.fixture
def doubled(device):
    def run(declared, column, steps="y = Add(x, x)"):
        session = wgrt.InferenceSession(model(f"({declared} x) => (float[] y) {{ {steps} }}"), providers=device)
        layout = Layout({session._signature.inputs["x"]: "in"}, {}, ["y"], ["id"])
        table = pa.table({"id": range(len(column)), "in": column})
        result = run_rows(session, layout, table.slice(1)).to_pydict()
        assert list(result) == ["id", "y"] and result["id"] == list(range(1, len(column)))
        return result["y"]

    return run


SQUARES = np.arange(12, dtype="f4").reshape(3, 2, 2)


@pytest.mark.parametrize(
    ("declared", "column", "want"),
    [
        ("float[n]", [0, 1, 2], [2, 4]),
        ("float[n, 1]", [0, 1, 2], [[2], [4]]),
        ("float[n, m]", [[0], [1, 2], [3], [], [4, 5]], [[2, 4], [6], [], [8, 10]]),
        ("float[n, a, b]", [[[0]], [[1, 2]], [[3], [4]], [[5, 6]]], [[[2, 4]], [[6], [8]], [[10, 12]]]),
        ("float[n, 2, 2]", SQUARES.reshape(3, 4).tolist(), (2 * SQUARES[1:]).tolist()),
        ("float[n, 2, 2]", pa.FixedShapeTensorArray.from_numpy_ndarray(SQUARES), (2 * SQUARES[1:]).tolist()),
        ("float[n, m]", pa.array([[0], [1], [2]], pa.list_(pa.float16(), 1)), [[2], [4]]),
        ("float[1, m]", [[0], [1], [2]], [[2], [4]]),
        ("float[2]", [0, 1, 2, 3], [2, 4, 6]),
    ],
)
def test_each_row_gets_its_own_result(declared, column, want, doubled):
    assert doubled(declared, column) == want


@pytest.mark.parametrize(
    ("column", "says"),
    [
        ([[[1]], None], "missing value"),
        ([[[1]], [[None]]], "missing value"),
        ([[[1]], [[1], [2, 3]]], "different lengths"),
        (["a", "1"], 'holds "1"'),
        ([{"a": 1}, {"a": 2}], "expects float32"),
        ([[1], [2]], "expects .n, a, b."),
    ],
)
def test_a_bad_column(column, says, doubled):
    with pytest.raises(wgrt.InvalidArgument, match=says):
        doubled("float[n, a, b]", column)


def test_an_output_that_is_not_by_row(doubled):
    with pytest.raises(wgrt.InvalidArgument, match="not one item for each of 2 rows"):
        doubled("float[n]", [1, 2, 3], "y = ReduceSum(x)")


@pytest.mark.parametrize(
    ("data", "settings", "says"),
    [
        ("nothing.parquet", {}, "no file"),
        ("notes", {}, "holds no .parquet"),
        ("good.parquet cut.parquet", {}, "cut.parquet cannot be read as Parquet"),
        ("good.parquet other.parquet", {}, "'id' is string in .*other.parquet, but int64"),
        ("id=7", {}, "has a column 'id', and so has one of its folders"),
        ("empty.parquet", {}, "no rows"),
        ("clash.parquet", {}, "column 'y', which is also an output"),
        ("good.parquet", {"columns": {"x": "xs"}}, "no column 'xs'. Did you mean 'x'"),
        ("good.parquet", {"columns": {"z": "x"}}, "no input 'z'"),
        ("good.parquet", {"keep": ["name"]}, "no column 'name'"),
        ("good.parquet", {"only": ["z"]}, "no output 'z'"),
        ("good.parquet", {"inputs": ["x=[1]"]}, "No input of the model is left"),
        ("good.parquet", {"batch_size": 0}, "at least 1"),
        ("good.parquet", {"overwrite": False}, "--overwrite"),
        ("good.parquet", {"output": "notes"}, "holds thesis.txt"),
        ("good.parquet", {"output": "cut.parquet"}, "is a file"),
        ("good.parquet", {"output": "no/folder"}, "no folder"),
        ("out", {}, "holds input files"),
    ],
)
def test_what_is_refused_at_once(data, settings, says, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "cluster", lambda _: pytest.fail("Ray was started"))
    Path("model.onnx").write_bytes(model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    good = pa.table({"id": [1], "x": [1.0]})
    os.makedirs("id=7/year=1"), os.mkdir("out"), os.mkdir("notes"), Path("notes/thesis.txt").touch()
    tables = {"good": good, "out/wgrt-000000": good, "empty": good[:0], "clash": good.append_column("y", [[1]])}
    for name, table in (tables | {"id=7/year=1/a": good, "other": good.set_column(0, "id", [["a"]])}).items():
        pq.write_table(table, f"{name}.parquet")
    Path("cut.parquet").write_bytes(Path("good.parquet").read_bytes()[:-9])
    before = sorted(Path().rglob("*"))
    with pytest.raises(wgrt.Error, match=says):
        map_parquet("model.onnx", data.split(), **{"output": "out", "overwrite": True} | settings)
    assert sorted(Path().rglob("*")) == before


def test_an_address_where_nothing_listens(monkeypatch):
    monkeypatch.setattr("ray.init", lambda *_, **__: pytest.fail("Ray would try for minutes"))
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        with pytest.raises(wgrt.Error, match="No Ray cluster answers"), cluster(address):
            pass


def test_a_file_that_arrives_in_the_output_during_a_job_is_kept(tmp_path, monkeypatch):
    def run(files, folder, *_):
        shutil.copytree("data", folder)
        shutil.copytree("data", "out")

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(job, "_run", run)
    monkeypatch.setattr(job, "cluster", nullcontext)
    monkeypatch.setattr("ray.cluster_resources", dict)
    Path("model.onnx").write_bytes(model("(float[n] x) => (float[n] y) { y = Neg(x) }"))
    os.mkdir("data")
    pq.write_table(pa.table({"x": [1.0]}), "data/mine.parquet")
    with pytest.raises(wgrt.InvalidArgument, match="did not write"):
        map_parquet("model.onnx", "data", "out", overwrite=True)
    assert os.listdir("out") == ["mine.parquet"]


def test_no_file_behind_a_link_is_passed_over(tmp_path):
    for name in "data/a.parquet", "data/_temporary/b.parquet", "elsewhere/c.parquet", "data/z.parquet":
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "data/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/lost.parquet").symlink_to(tmp_path / "absent")  # for the reader to refuse
    found = [file.name for file in find_files([tmp_path / "data"])]
    assert found == ["a.parquet", "lost.parquet", "c.parquet", "z.parquet"]
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "data")
    with pytest.raises(wgrt.InvalidArgument, match="back is a link to a folder that holds it"):
        find_files([tmp_path / "data"])
