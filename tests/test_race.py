"""The benchmark, on models small enough that only its bookkeeping is tested."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
from helpers import model, normal

SCRIPT = Path(__file__).parents[1] / "benchmarks" / "race.py"
DECODER = """(int64[1, 1] input_ids, int64[1, T] attention_mask, float[1, 1, P, 4] past_key_values)
    => (float[1, 1, 1, 4] logits, float[1, 1, ?, 4] present) {
    row = Gather(table, input_ids)
    present = Concat<axis = 2>(past_key_values, row)
    logits = ReduceSum(present, two)
}"""


def test_every_kind_of_case_gets_a_row_and_a_failure_fails_the_race(tmp_path):
    (tmp_path / "soft.onnx").write_bytes(model("(float[B, T] x) => (y) { y = Softmax(x) }"))
    (tmp_path / "lm.onnx").write_bytes(model(DECODER, table=normal(9, 1, 4), two=[2]))
    np.savez(tmp_path / "soft.plain.npz", x=normal(3, 9))
    np.savez(tmp_path / "soft.varied.npz", x=normal(3, 9))
    np.savez(tmp_path / "soft.wrong.npz", x=normal(3))
    np.savez(tmp_path / "lm.decode.npz", input_ids=[[5]], attention_mask=[[1] * 4], past_key_values=normal(1, 1, 3, 4))
    command = [sys.executable, SCRIPT, tmp_path, "--engines", "cpu", "--seconds", "0"]
    done = subprocess.run(command, capture_output=True, text=True)
    rows = {cells[1]: cells[-3:-1] for line in done.stdout.splitlines() if len(cells := line.split("|")) > 1}
    assert rows.pop(" soft.wrong ") == [" - ", " inf "], done.stderr
    assert all(float(rows[f" {case} "][1]) < 1e-5 for case in ("soft.plain", "soft.varied", "lm.decode"))
    assert "over 3 of 4 cases" in done.stdout
    assert done.returncode == 1


def test_a_wrong_output_has_a_large_error():
    error, want = runpy.run_path(str(SCRIPT))["relative_error"], np.float32([3, 4])
    assert error(np.float32([3, 5]), want) == 0.2
    assert error(np.float32([3, np.nan]), want) == error(want[:1], want) == np.inf
