"""Models are untrusted files. tests/session/test_loading.py has more of the ways in which one can be broken."""

import random
from contextlib import suppress

import numpy as np
import onnx
import pytest
from helpers import assert_close, model, normal, reference

import wgrt
from wgrt.engine.compiler import compile_model
from wgrt.frontend import loader, support
from wgrt.ir import guards
from wgrt.plan import sizes
from wgrt.wgsl.capabilities import Capabilities

W, X = normal(40, 24), normal(6, 40)
MODEL = model("(float[N, 40] x) => (y) { t = MatMul(x, w) u = Relu(t) y = Softmax(u) }", w=W)
Y = reference(MODEL).run(None, {"x": X})[0]


def edited(change):
    proto = onnx.load_from_string(MODEL)
    change(proto)
    return proto.SerializeToString()


def external(location, **entries):
    def change(proto):
        (tensor,) = proto.graph.initializer
        tensor.ClearField("raw_data")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, **entries}.items():
            tensor.external_data.add(key=key, value=str(value))

    return edited(change)


def renamed(node, side, name):
    return edited(lambda proto: getattr(proto.graph.node[node], side).__setitem__(0, name))


BROKEN = {
    "truncated": (MODEL[:-100], "InvalidProtobuf", "cut short"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "InvalidProtobuf", "Git LFS"),
    "page": (b"\xef\xbb\xbf<!DOCTYPE html>\n<html>", "InvalidProtobuf", "web page"),
    "ort": (b"\x14\0\0\0ORTM\0\0", "InvalidProtobuf", r"\.ort format"),
    "missing data": (external("gone.bin"), "NoSuchFile", r"gone\.bin"),
    "short data": (external("w.bin", offset=4), "InvalidGraph", "cut short"),
    "negative offset": (external("w.bin", offset=-4), "InvalidGraph", r"w\.bin"),
    "wrong length": (external("w.bin", length=4), "InvalidGraph", "3840 bytes, not 4"),
    "data in a folder": (external("."), "NoSuchFile", "'w'"),
    "cycle": (renamed(0, "input", "y"), "InvalidGraph", "cycle"),
    "dangling": (renamed(1, "input", "lost"), "InvalidGraph", "'lost', which nothing produces"),
    "name used twice": (renamed(2, "output", "w"), "InvalidGraph", "'w' is given to 2"),
    "name that is not text": (renamed(1, "output", "zzz").replace(b"zzz", b"z\xffz"), "InvalidGraph", "not UTF-8"),
    "wrong size": (edited(lambda p: p.graph.initializer[0].dims.append(2)), "InvalidGraph", r"'w'.*\[40, 24, 2\]"),
    "sparse": (edited(lambda p: p.graph.sparse_initializer.add()), "NotImplemented", "sparse"),
    "new opset": (edited(lambda p: setattr(p.opset_import[0], "version", 999)), "NotImplemented", "opset 999"),
    "wrong type": (model("(bool[2] x) => (y) { y = Selu(x) }"), "InvalidGraph", "Selu node 'y'.*cannot take bool"),
    "short table": (
        model(
            "(float[1, 32] x, int32[3] g) => (y) { y = com.microsoft.MatMulNBits<K = 32, N = 1, block_size = 32>"
            '(x, codes, scales, "", g) }',
            codes=np.zeros((1, 1, 16), "u1"),
            scales=normal(1),
        ),
        "InvalidGraph",
        r"shape \[3\] is shorter than 32",
    ),
    "wrong rank": (model("(float x) => (y) { y = LpNormalization(x) }"), "InvalidGraph", "LpNormalization node 'y'"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_model_gets_an_error_that_names_the_cause(name, tmp_path, both_drivers):
    data, error, cause = BROKEN[name]
    (tmp_path / "m.onnx").write_bytes(data)
    (tmp_path / "w.bin").write_bytes(W.tobytes())
    with pytest.raises(getattr(wgrt, error), match=cause):
        wgrt.InferenceSession(tmp_path / "m.onnx", providers=both_drivers)


def test_a_broken_model_that_is_compiled_by_its_first_run_gets_the_error_there_each_time(both_drivers):
    data = model("(float[] x) => (y) { y = Transpose<perm = [0, 0]>(x) }")
    session = wgrt.InferenceSession(data, providers=both_drivers)
    for _ in range(2):
        with pytest.raises(wgrt.InvalidGraph, match=r"Transpose node 'y'.*permutation"):
            session.run(None, {"x": X})


def put(path, content):
    """Write bytes, or make a link."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content) if isinstance(content, bytes) else path.symlink_to(content)
    return path


@pytest.mark.parametrize("location", ["../secret", "sub/../../secret", "{root}/secret", "link", "up/secret", "blobs/x"])
def test_external_data_cannot_reach_outside_the_folder(location, tmp_path, both_drivers):
    secret, folder = put(tmp_path / "secret", W.tobytes()), tmp_path / "model"
    put(folder / "link", secret), put(folder / "up", tmp_path), put(folder / "blobs/x", secret)
    with pytest.raises(wgrt.InvalidGraph, match="outside the model's folder"):
        wgrt.InferenceSession(put(folder / "m.onnx", external(location.format(root=tmp_path))), providers=both_drivers)


@pytest.mark.parametrize("shared", [False, True], ids=["blobs of the repository", "blobs of the whole cache"])
def test_the_links_of_the_hugging_face_cache_work(shared, tmp_path, both_drivers):
    repository = tmp_path / "hub of módels" / "models--a--b"
    for name, blob, content in [("m.onnx", "aa11", external("m data")), ("m data", "bb22", W.tobytes())]:
        stored = put(repository.parent / "blobs" / blob[:2] / blob, content) if shared else content
        put(repository / "blobs" / blob, stored)
        put(repository / "snapshots/main/onnx" / name, f"../../../blobs/{blob}")
    session = wgrt.InferenceSession(repository / "snapshots/main/onnx/m.onnx", providers=both_drivers)
    assert_close(session.run(None, {"x": X})[0], Y)


@pytest.mark.parametrize("odd", ["入力 имя 🙂", "\n}*/ fn main() {", "\"]'); raise SystemExit #", "../../{0}%s\0"])
def test_unsorted_nodes_and_any_names_work_and_no_name_becomes_code_or_a_path(odd, both_drivers, tmp_path, monkeypatch):
    def name(old):
        return f"{odd}MARK{old}"

    def change(proto):
        graph = proto.graph
        graph.node.reverse()
        for item in (graph, *graph.node, *graph.input, *graph.output, *graph.initializer):
            item.name = name(item.name)
        for node in graph.node:
            node.input[:], node.output[:] = list(map(name, node.input)), list(map(name, node.output))
        graph.input[0].type.tensor_type.shape.dim[0].dim_param = name("N")

    programs = []
    monkeypatch.setattr(sizes, "exec", lambda text, scope: programs.append(text) or exec(text, scope), raising=False)
    monkeypatch.setenv("WGRT_CACHE", str(tmp_path))
    for _ in ("compiled", "from the cache"):
        session = wgrt.InferenceSession(edited(change), providers=both_drivers)
        for rows in (len(X), 1):
            assert_close(session.run([name("y")], {name("x"): X[:rows]})[0], Y[:rows])
    shaders = [dispatch.source for stage in session._plans.replays[0].plan.stages for dispatch in stage.dispatches]
    for texts in (shaders, programs, list(map(str, tmp_path.rglob("*.plan")))):
        assert texts and not any("MARK" in text for text in texts)


SEEDS = [
    model(
        "(float[N, 2, 5, 5] x) => (y) { c = Conv<pads = [1, 1, 1, 1]>(x, w) y = MaxPool<kernel_shape = [2, 2]>(c) }",
        w=normal(2, 2, 1, 1),
    ),
    model(
        """(float[N, 4] x, bool c) => (y) {
            s = Shape(x)
            t = Slice(s, from, to)
            y = If(c) <then_branch = a () => (p) { p = Reshape(x, s) }, else_branch = b () => (q) { q = Tile(x, t) }>
        }""",
        **{"from": [0], "to": [2]},
    ),
    model("(float[T, 1, 2] x) => (y) { y = GRU<hidden_size = 1>(x, w, r) }", w=normal(1, 3, 2), r=normal(1, 3, 1)),
    model("(float[4, 4] x) => (y, i) { g = Gelu(x) r = ReduceSum(g, k) y, i = TopK<axis = 0>(r, k) }", k=[1]),
]


def test_damaged_models_raise_only_our_own_errors():
    rng, compiled = random.Random(0), 0
    for _ in range(2500):
        data = bytearray(rng.choice(SEEDS))
        for _ in range(rng.randint(1, 2)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 3, 127, 255, rng.randrange(256)])
        with suppress(wgrt.Error, guards.NeedsHints), np.errstate(all="ignore"):
            support.check(read := loader.load(bytes(data)))
            compiled += bool(compile_model(read, Capabilities()))
    assert 50 < compiled < 1000
