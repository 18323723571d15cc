"""Model files, good and bad."""

import onnx
import pytest
from helpers import assert_close, model, normal

import wgrt

WEIGHTS, X = normal(40, 24), normal(6, 40)
MODEL = model("(float[N, 40] x) => (y) { y = MatMul(x, w) }", w=WEIGHTS)


@pytest.fixture
def split_model(tmp_path):
    """The path of a model whose weights are in `weights.bin` beside it."""
    path = tmp_path / "with space é" / "model.onnx"
    path.parent.mkdir()
    onnx.save(onnx.load_from_string(MODEL), path, save_as_external_data=True, location="weights.bin")
    return path


def test_external_data_is_found_beside_the_model(split_model, device, monkeypatch):
    assert split_model.stat().st_size < WEIGHTS.nbytes
    monkeypatch.chdir(split_model.parent.parent)
    for path in (split_model, f"{split_model.parent.name}/model.onnx"):
        assert_close(wgrt.InferenceSession(path, providers=device).run(None, {"x": X})[0], X @ WEIGHTS)


def test_external_data_that_is_cut_short_missing_or_out_of_reach(split_model, device):
    with pytest.raises(wgrt.InvalidArgument, match="by its path"):
        wgrt.InferenceSession(split_model.read_bytes(), providers=device)
    split_model.with_name("weights.bin").write_bytes(bytes(100))
    with pytest.raises(wgrt.InvalidGraph, match="cut short"):
        wgrt.InferenceSession(split_model, providers=device)
    split_model.with_name("weights.bin").unlink()
    with pytest.raises(wgrt.NoSuchFile, match=r"weights\.bin"):
        wgrt.InferenceSession(split_model, providers=device)


def test_external_data_outside_the_models_folder_is_refused(split_model, device):
    split_model.with_name("weights.bin").rename(split_model.parent.parent / "weights.bin")
    proto = onnx.load(split_model, load_external_data=False)
    next(e for e in proto.graph.initializer[0].external_data if e.key == "location").value = "../weights.bin"
    split_model.write_bytes(proto.SerializeToString())
    with pytest.raises(wgrt.InvalidGraph, match="outside the model's folder"):
        wgrt.InferenceSession(split_model, providers=device)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (MODEL[: len(MODEL) // 2], "cut short"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"\n<!DOCTYPE html><html>", "web page"),
        (b"\x14\0\0\0ORTM", r"\.ort format"),
    ],
    ids=["empty", "half", "pointer", "page", "ort"],
)
def test_a_file_that_is_not_a_model(content, message, tmp_path, device):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(wgrt.InvalidProtobuf, match=rf"bad\.onnx is not an ONNX model.*{message}"):
        wgrt.InferenceSession(tmp_path / "bad.onnx", providers=device)


def test_a_path_that_is_not_a_file(tmp_path, device):
    for path in (tmp_path, tmp_path / "missing.onnx"):
        with pytest.raises(FileNotFoundError, match="no model file"):
            wgrt.InferenceSession(path, providers=device)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(x, nowhere)", "'nowhere', which nothing produces"),
        ("y = Add(x, z) z = Neg(y)", "cycle"),
        ("y = Transpose<perm = [0, 0]>(x)", "Transpose node 'y'.*permutation"),
        ("y = Softmax<axis = 2>(x)", "Softmax node 'y'.*axis 2"),
        ("y = Softmax<axis = 0.5>(x)", "Softmax node 'y'.*axis must have the type int"),
        ("y = MatMul(x, x)", r"MatMul node 'y'.*\[2, 3\] and \[2, 3\]"),
        ("y = MatMul(x)", "MatMul node 'y' has the wrong inputs"),
    ],
)
def test_a_broken_graph_is_refused_at_load(nodes, message, device):
    with pytest.raises(wgrt.InvalidGraph, match=message):
        wgrt.InferenceSession(model(f"(float[2, 3] x) => (y) {{ {nodes} }}"), providers=device)


def test_every_unsupported_operator_is_reported_in_one_message(device):
    data = model(
        """(float[2] x, bool flag) => (y) {
            a = made.up.Frob(x)
            b = made.up.Frob(a)
            c = made.up.Twiddle(b)
            y = If(flag) <
                then_branch = yes () => (p) { p = made.up.Hidden(c) },
                else_branch = no () => (q) { q = Neg(c) }>
        }"""
    )
    with pytest.raises(wgrt.NotImplemented) as caught:
        wgrt.InferenceSession(data, providers=device)
    assert all(words in str(caught.value) for words in ("made.up.Frob", "1 more", "made.up.Twiddle", "made.up.Hidden"))
    assert "Neg" not in str(caught.value)
