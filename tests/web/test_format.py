"""Every release opens the exports of earlier ones. `format1/` is one of MODEL, and must never be written again."""

import json
import shutil
from pathlib import Path

import numpy as np
from helpers import model

from wgrt import web

FROZEN = Path(__file__).with_name("format1")

# It has a weight, an index check, a seed, a branch, a loop, a quotient and an integer above 2**53.
MODEL = model(
    """(int64[N] ids, int64 trips, bool c) => (y, sums, noise, half) {
        x = Gather(table, ids)
        last, sums = Loop(trips, "", x) <body = step (int64 i, bool g, float[N] s) => (bool h, float[N] t, float sum) {
            h = Identity(g)
            t = Add(s, x)
            sum = ReduceSum<keepdims = 0>(t)
        }>
        y = If(c) <then_branch = a () => (float[N] p) { p = Neg(last) },
                   else_branch = b () => (float[N] q) { q = Abs(last) }>
        drawn = RandomUniformLike(x)
        noise = Floor(drawn)
        n = Shape(x)
        more = Add(n, big)
        half = Div(more, two)
    }""",
    table=np.arange(300, dtype="f") - 100,
    big=[2**60 + 1],
    two=[2],
)


def test_the_player_opens_an_export_of_format_1(site):
    folder = shutil.copytree(FROZEN, site.root / "frozen")
    shutil.copy(site.export(MODEL, max_plans=1) / "wgrt.js", folder)
    runs = [{"ids": np.array([3, 250, 7]), "trips": np.array(n), "c": np.array(True)} for n in (3, 0)]
    site.check(MODEL, *runs, folder=folder)
    assert "Gather node 'x' got an index" in site.run(folder, runs[0] | {"ids": np.array([300])}).outputs[0]


def fields(folder):
    """The path of every field in the manifest and the plans, such as `.stages.dispatches.when`."""

    def walk(value, path):
        for key, item in value.items() if isinstance(value, dict) else ():
            yield from [f"{path}.{key}", *walk(item, f"{path}.{key}")]
        for item in value if isinstance(value, list) else ():
            yield from walk(item, path)

    return {path for file in folder.rglob("*.json") for path in walk(json.loads(file.read_text()), "")}


def test_the_exporter_writes_the_fields_of_format_1_and_the_manual_names_them(tmp_path):
    web.export(MODEL, tmp_path, profiles=["core"], max_plans=2)
    assert json.loads((tmp_path / "model.json").read_text())["version"] == 1
    assert fields(tmp_path) == fields(FROZEN)
    manual = (Path(__file__).parents[2] / "docs/browser.md").read_text()
    names = {
        path.rpartition(".")[2] for path in fields(FROZEN) if not path.startswith((".player.", ".profiles.limits."))
    }
    assert {name for name in names if f"`{name}`" not in manual and f'"{name}"' not in manual} == set()
