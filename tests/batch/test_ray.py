"""Real jobs. Every cluster here is started inside `wgrt.batch.cluster.private`, which keeps it on this machine."""

import json
import os
import re
import shlex
import shutil
import sys
import tempfile
from ipaddress import ip_address
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from helpers import assert_close, model, normal, python

from wgrt.device import software

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Ray's clusters are for Linux")

ROWS, TABLE = 800, normal(50, 4)
TOKENS = [np.random.default_rng(row).integers(50, size=1 + row % 3).tolist() for row in range(ROWS)]
MANUAL = (Path(__file__).parents[2] / "docs" / "batch.md").read_text()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    steps = "rows = Gather(table, input_ids) embedding = ReduceSum<keepdims = 0>(rows, one)"
    graph = f"(int64[n, m] input_ids) => (float[n, 4] embedding) {{ {steps} }}"
    Path("model.onnx").write_bytes(model(graph, table=TABLE, one=[1]))
    table = pa.table({"id": range(ROWS), "input_ids": TOKENS})
    os.mkdir("data")
    for name, part in {"a": table[:1], "b": table[1:1], "c": table[1:500], "d": table[500:]}.items():
        pq.write_table(part, f"data/{name}.parquet", row_group_size=150)
    # Ray notes its latest cluster there. The path must be short enough for a socket.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as own:
        monkeypatch.setenv("RAY_TMPDIR", own)
        yield


def noted(name):
    return list(map(json.loads, Path(name).read_text().splitlines()))


def assert_each_row_once(folder):
    result = pq.read_table(folder)
    assert result["id"].to_pylist() == list(range(ROWS))
    assert_close(np.array(result["embedding"].to_pylist(), "f4"), np.array([TABLE[x].sum(0) for x in TOKENS]))
    assert not list(Path().glob(".wgrt-*"))


def two_adapters():
    """The variable that makes Vulkan list a software GPU twice."""
    manifest = next(iter([*software.manifests(), *Path("/usr/share/vulkan/icd.d").glob("lvp*.json")]))
    description = json.loads(manifest.read_text())
    library = manifest.parent / description["ICD"]["library_path"]
    description["ICD"]["library_path"] = shutil.copy(library, Path("second.so").absolute()).as_posix()
    Path("second.json").write_text(json.dumps(description))
    return {"VK_DRIVER_FILES": f"{manifest}:{Path('second.json').absolute()}", "LD_LIBRARY_PATH": str(library.parent)}


def test_two_workers_on_two_adapters_and_one_is_killed():
    os.mkdir("embeddings"), Path("embeddings/wgrt-000099.parquet").touch()
    (command,) = re.findall(r"```sh\nwgrt (batch .*?)\n```", MANUAL)
    arguments = shlex.split(f"{command} --batch-size 20 --overwrite --json")
    done = python(f"from batch import jobs; jobs.kill_a_worker(*{arguments})", **two_adapters())
    assert done.returncode == 0, done.stderr
    assert [json.loads(done.stdout)[key] for key in ("rows", "workers", "gpus")] == [ROWS, 2, 2]
    assert_each_row_once("embeddings")
    batches, (victim,) = noted("batches"), noted("victim")
    assert [batch["pid"] == victim["pid"] for batch in batches if 420 in batch["ids"]] == [True, False]
    assert {(batch["adapter"], int(*batch["given"])) for batch in batches} == {(0, 0), (1, 1)}

    processes = noted("processes")
    hosts = {ip_address(host.removeprefix("::ffff:")) for process in processes for host in process["hosts"]}
    assert hosts and all(host.is_loopback for host in hosts)
    assert any("raylet" in x["command"] for x in processes)
    assert not any("dashboard/dashboard.py" in x["command"] for x in processes)


def test_a_machine_is_lost_and_then_jobs_fail():
    pq.write_table(pa.table({"id": [0, 1], "input_ids": [[1], [50]]}), "bad.parquet")
    done = python("from batch import jobs; jobs.lose_a_machine_and_then_fail()", RAY_health_check_period_ms="500")
    assert done.returncode == 0, done.stderr
    assert_each_row_once("out")  # which the failed jobs were to replace
    (victim,), (bad_token, crash) = noted("victim"), noted("errors")
    assert [batch["node"] == victim["node"] for batch in noted("batches") if 420 in batch["ids"]] == [True, False]
    assert bad_token["message"].startswith("Gather node 'rows'") and "\n" not in bad_token["message"]
    assert crash["message"].startswith("Workers keep dying") and len(noted("crashes")) == 3


def test_files_as_writers_leave_them():
    """An empty file and a column of nulls have no types, and a folder may have the name of a column."""
    files = {
        "id=7/a": {"id": [0], "input_ids": [[1]], "note": [None]},
        "id=7/b": {"id": pa.array([], pa.float64())},
        "id=7/c": {"id": [1], "input_ids": [[2]], "note": ["a"]},
        "hive/year=1/a": {"input_ids": [[1]]},
        "hive/year=__HIVE_DEFAULT_PARTITION__/a": {"input_ids": [[2]]},
    }
    for name, columns in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(pa.table(columns), f"{name}.parquet")
    done = python("""
        from wgrt.batch import cluster, map_parquet
        with cluster():
            map_parquet("model.onnx", "id=7", "notes")
            map_parquet("model.onnx", "hive", "years")
    """)
    assert done.returncode == 0, done.stderr
    assert pq.read_table("notes", columns=["id", "note"]).to_pydict() == {"id": [0, 1], "note": [None, "a"]}
    assert pq.read_table("years")["year"].to_pylist() == ["1", None]


def test_the_manual():
    code = "".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL))
    done = python(code)
    assert done.stdout.splitlines() == re.findall(r"print\(.*\)  # (.*)", code), done.stderr
    assert_each_row_once("vectors")
