"""What the exporter writes and refuses. None of this needs a browser or a GPU."""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
from helpers import model, normal, python
from networks import encoder

from wgrt import errors, web
from wgrt.ir import symbolic as sym
from wgrt.web import parts
from wgrt.web.solve import solve


def scaling(seed):
    return model("(float[N, 300] x) => (y) { y = Mul(x, w) }", w=normal(300, seed=seed))


def contents(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def manifest(folder):
    return json.loads((folder / "model.json").read_text())


def command(*arguments, **environment):
    return python(
        f"from wgrt.cli.main import main; import sys; sys.argv[1:] = {list(map(str, arguments))}; main()", **environment
    )


def test_the_command_needs_no_driver_and_writes_what_python_does(tmp_path):
    (tmp_path / "m.onnx").write_bytes(encoder(1))
    done = command(
        "export", tmp_path / "m.onnx", "-o", tmp_path / "a" / "b", "--profile", "core", VK_DRIVER_FILES="none"
    )
    assert done.returncode == 0, done.stderr
    assert "http.server" in done.stdout
    web.export(encoder(1), tmp_path / "c", profiles=["core"])
    written = contents(tmp_path / "a" / "b")
    assert written == contents(tmp_path / "c")
    assert {name for name in written if "/" not in name} == {"model.json", "wgrt.js", "wgrt.d.ts", "index.html"}
    assert all(hashlib.sha256(data).hexdigest()[:32] in name for name, data in written.items() if "/" in name)


def test_the_command_takes_shapes_dimensions_and_files(tmp_path):
    path = tmp_path / "m.onnx"
    path.write_bytes(model("(float[N, N] x) => (y) { y = Det(x) }"))
    refused = command("export", path, "-o", tmp_path / "out")
    assert "it needs exact shapes. Give a sample" in refused.stderr
    np.save(tmp_path / "x.npy", normal(4, 4))
    options = ["--shape", "x=2,2", "--shape", "N=3", "-i", tmp_path / "x.npy", "--max-plans", "1", "--profile", "core"]
    done = command("export", path, "-o", tmp_path / "out", *options)
    assert done.returncode == 0, done.stderr
    assert len(manifest(tmp_path / "out")["profiles"][0]["graphs"][0]) == 3


def test_profiles_share_weights_and_one_that_adds_nothing_is_left_out(tmp_path):
    done = web.export(model("(float[N, 300] x) => (y) { m = Mul(x, w) y = Softmax(m) }", w=normal(300)), tmp_path)
    profiles = manifest(tmp_path)["profiles"]
    assert [(x["name"], x["features"]) for x in profiles] == [
        ("software", ["subgroups"]),
        ("subgroups", ["subgroups"]),
        ("large", []),
        ("core", []),
    ]
    assert [x.name for x in done.profiles] == [x["name"] for x in profiles]
    assert [path.read_bytes() for path in tmp_path.glob("parts/*.bin")] == [normal(300).tobytes()]


def test_a_float16_store_has_a_variant_with_the_feature(tmp_path):
    web.export(
        model("(float16[N, 64] x) => (y) { y = ReduceMax(x, last) }", last=[1]), tmp_path, profiles=["f16", "large"]
    )
    assert [x["features"] for x in manifest(tmp_path)["profiles"]] == [["shader-f16"], []]


def test_shards_are_bounded_and_equal_weights_are_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "SHARD_BYTES", 512)
    data = model(
        "(float[300] x) => (y) { a = Mul(x, v) b = Add(a, u) y = Sub(b, w) }",
        v=normal(300),
        u=normal(300, seed=1),
        w=normal(300),
    )
    web.export(data, tmp_path, profiles=["core"])
    assert [shard["bytes"] for shard in manifest(tmp_path)["shards"]] == [512] * 4 + [352]


def test_exporting_again_leaves_only_the_new_model_and_the_users_files(tmp_path):
    folder, fresh = tmp_path / "site", tmp_path / "fresh"
    web.export(scaling(0), folder)
    own = {"index.html": b"my page", "app.js": b"mine", "parts/notes.bin": b"mine too"}
    for name, data in own.items():
        (folder / name).write_bytes(data)
    assert "is your own" in web.export(scaling(1), folder).notes[-1]
    web.export(scaling(1), folder)
    web.export(scaling(1), fresh)
    got, want = contents(folder), contents(fresh) | own
    assert got.keys() == want.keys()
    assert all(got[name] == want[name] for name in want if name != "model.json")
    assert manifest(folder)["shards"] == manifest(fresh)["shards"]


def test_the_player_of_another_release_is_replaced(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(web.folder, "_shipped", lambda name: b"of an earlier release\n")
        web.export(scaling(0), tmp_path)
    (tmp_path / "wgrt.js").write_bytes(b"of an earlier release\r\n")  # as Git checks it out on Windows
    assert web.export(scaling(0), tmp_path).notes == []
    assert not any(b"of an earlier release" in data for data in contents(tmp_path).values())


@pytest.mark.parametrize("name", ["model.json", "wgrt.js", "parts"])
def test_a_file_of_the_users_is_never_overwritten(tmp_path, name):
    (tmp_path / name).write_text('{"format": "layers-model"}')
    before = contents(tmp_path)
    with pytest.raises(errors.InvalidArgument, match=f"{name} is not as an export wrote it"):
        web.export(scaling(0), tmp_path)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("renames", range(8))
def test_an_export_that_is_interrupted_leaves_the_earlier_one_whole(tmp_path, monkeypatch, renames):
    web.export(scaling(0), tmp_path, profiles=["core"])
    before, plain, allowed = contents(tmp_path), Path.replace, iter(range(renames))

    def replace(source, target):
        if next(allowed, None) is None:
            raise OSError("No space left on device")
        return plain(source, target)

    with monkeypatch.context() as failing, pytest.raises(errors.InvalidArgument, match="No space left"):
        failing.setattr(Path, "replace", replace)
        web.export(scaling(1), tmp_path, profiles=["core"])
    assert before.items() <= contents(tmp_path).items()
    web.export(scaling(0), tmp_path, profiles=["core"])
    assert contents(tmp_path) == before


REFUSED = {
    "Sqrt node 'root' works in float64": """(float[N] x) => (y) {
        wide = Cast<to = 11>(x) root = Sqrt(wide) places = NonZero(x) y = Identity(root) }""",
    "Cast node 'narrow' works in float64": """(float[N] x, bool c) => (float[N] y) {
        y = If(c) <then_branch = a () => (float[N] t) { t = Neg(x) }, else_branch = b () => (float[N] narrow) {
            wide = Cast<to = 11>(x) root = Sqrt(wide) narrow = Cast<to = 1>(root) }> }""",
    "input 'words' of StringConcat node 'y' is string": "(string[N] words) => (y) { y = StringConcat(words, words) }",
    "input 's' is a sequence": "(seq(float[N]) s) => (y) { y = SequenceLength(s) }",
    "an output is a sequence": "(float[N] x) => (y) { y = SequenceConstruct(x, x) }",
}


@pytest.mark.parametrize("reason", REFUSED)
def test_what_the_player_lacks_is_refused_by_node(tmp_path, reason):
    with pytest.raises(errors.NotImplemented, match=reason):
        web.export(model(REFUSED[reason]), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_a_model_that_needs_values_asks_for_a_sample(tmp_path):
    with pytest.raises(errors.InvalidArgument, match="ReduceSum node 'y' takes values from the inputs"):
        web.export(model("(float[2, 3] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }"), tmp_path)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"profiles": ["cor"]}, "Did you mean 'core'"),
        ({"profiles": []}, "There is no profile"),
        ({"max_plans": 0}, "max_plans is 0"),
        ({"samples": [{"x": normal(2, 7)}]}, r"has shape \[2, 7\]"),
        ({"samples": [normal(2, 300)]}, "A sample must be a dict"),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(errors.InvalidArgument, match=message):
        web.export(scaling(0), tmp_path, **options)


def test_the_search_says_when_its_limit_stops_it(tmp_path):
    data = model("""(float[2] x, bool c) => (y) {
        y = If(c) <then_branch = a () => (float[2] t) { t = Abs(x) }, else_branch = b () => (float[2] e) { e = Neg(x) }>
    }""")
    assert "limit of 1 plans" in web.export(data, tmp_path, max_plans=1).notes[0]
    assert web.export(data, tmp_path, max_plans=2).notes == []


def test_a_sample_beyond_the_limits_of_a_profile_leaves_its_other_plans(tmp_path):
    data = model("(float[N, 1] x, float[1, N] z) => (y) { y = Add(x, z) }")
    large = {"x": np.ones((20_000, 1), "f"), "z": np.ones((1, 20_000), "f")}  # a result of 12 bindings under core
    done = web.export(data, tmp_path, samples=[large], profiles=["large", "core"])
    assert [profile.name for profile in done.profiles] == ["large", "core"]
    assert done.notes[0].startswith("A sample is beyond the limits of the profile 'core'")
    with pytest.raises(errors.DeviceError, match="A sample is beyond"):
        web.export(data, tmp_path, samples=[large], profiles=["core"])


def test_solving_conditions():
    a, b, c = map(sym.size, "abc")
    conditions = [sym.equals(a + b, c), sym.equals(a % 32, 0), b - 100_001, sym.equals(c % 2, 0)]
    sizes = solve(conditions, dict.fromkeys("abc", 8))
    assert all(sym.evaluate(x, dict(sizes)) >= 0 for x in conditions)
    assert solve([a - 5, 3 - a], {"a": 8}) is None
    assert solve([a - 9], {"a": 8}, fixed={"a"}) is None
