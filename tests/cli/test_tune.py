"""`wgrt tune`, on a small grid."""

import json

import pytest
from helpers import check, kernels_run, model, normal
from typer.testing import CliRunner

from wgrt.cli.main import app
from wgrt.device.context import context
from wgrt.engine import tuning
from wgrt.ir.symbolic import MAX_SIZE
from wgrt.kernels.matmul import tiles
from wgrt.tools import tune

PRODUCT, FEEDS = model("(float[M, 40] a) => (y) { y = MatMul(a, w) }", w=normal(40, 24)), {"a": normal(50, 40)}
NAMES = ["matmul 64,64,16,4,4,1,2", "matmul 64,32,32,8,4,2,2"]


@pytest.fixture(autouse=True)
def cache_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WGRT_CACHE", str(tmp_path))


def chosen():
    (name,) = kernels_run(check(PRODUCT, FEEDS, providers=None), FEEDS)
    return name


def test_sessions_use_what_it_measured_until_that_is_forgotten(monkeypatch):
    held, before, every = context(), chosen(), tiles.candidates
    monkeypatch.setattr(tiles, "candidates", lambda caps: {"float32": {n: every(caps)["float32"][n] for n in NAMES}})
    for name, value in {"DEPTHS": {64: (0, 128)}, "COLUMNS": {32: (0, 33)}, "ROWS": (64, 16), "WARM_UP": 0}.items():
        monkeypatch.setattr(tune, name, value)
    report = json.loads(CliRunner().invoke(app, ["tune", "--json"], catch_exceptions=False).stdout)
    assert [shape["rows"] for shape in report["shapes"]] == [64, 16] and report["file"] == str(tuning.path(held))
    assert before not in (tuned := {"matmul 64x64x16", "matmul 64x32x32"}) and chosen() in tuned
    assert "times their former speed" in CliRunner().invoke(app, ["tune"]).stdout
    assert CliRunner().invoke(app, ["tune", "--forget"]).exit_code == 0 and chosen() == before


def test_a_ladder_changes_tile_between_the_rows_that_were_measured():
    large, small = NAMES
    timed = {large: dict(zip(tune.ROWS, [1, 1, 1.04, 2, 2, 2])), small: dict(zip(tune.ROWS, [2, 2, 1, 1, 1, 1]))}
    winners = list(tune._winners(timed))
    assert winners == [large] * 3 + [small] * 3
    rungs = tune._rungs(tune.Cell(64, 256), winners, tiles.candidates(context().caps)["float32"])
    assert [rung[:2] for rung in rungs] == [[large, 512 // 64 * 4], [small, 0]]


WHOLE = [0, MAX_SIZE]


@pytest.mark.parametrize(
    "text",
    [
        "",
        '{"float32": [["matmul 64,6',
        "[1]",
        json.dumps({"float32": [["matmul 64,64,16,3,4,1,2", 0, WHOLE, WHOLE]]}),
        json.dumps({"float32": [["units 32,32,32,2,2,1,2", 0, WHOLE, WHOLE]]}),
        json.dumps({"float32": [[NAMES[0], 99, WHOLE, WHOLE]]}),
        json.dumps({"float32": [[NAMES[0], "0", WHOLE, WHOLE]]}),
    ],
    ids=["empty", "cut short", "a list", "an unknown tile", "another family", "no last rung", "not a number"],
)
def test_a_damaged_result_is_passed_over(text):
    held, before = context(), chosen()
    tuning.path(held).parent.mkdir()
    tuning.path(held).write_text(text)
    assert chosen() == before
