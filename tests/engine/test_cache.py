"""The disk cache: a hit gives the same plan, and nothing that befalls it changes a result."""

import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from helpers import assert_close, model, normal

import wgrt
from wgrt.engine import cache, compiler

WEIGHTS, X = normal(40, 24), normal(6, 40)
GRAPH = "(float[N, 40] x) => (y) { t = Transpose(w) u = Transpose(t) p = MatMul(x, u) y = Relu(p) }"
MODEL = model(GRAPH, w=WEIGHTS)
LOOP = """(float[N, 40] x) => (y) <int64 trips = {{{trips}}}, bool always = {{1}}> {{
    start = MatMul(x, w)
    y = Loop(trips, always, start) <body = trip (int64 k, bool going, float[N, 24] sum) => (still, more) {{
        still = Identity(going) p = MatMul(x, w) s = {step}(p) more = Add(sum, s) }}> }}"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("WGRT_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache" / "plans"


@pytest.fixture
def compiled(monkeypatch):
    """Gains an item each time that the compiler runs."""
    calls, plain = [], compiler.compile_model
    monkeypatch.setattr(compiler, "compile_model", lambda *args: calls.append(args) or plain(*args))
    return calls


def is_right(source, device, weights=WEIGHTS):
    assert_close(wgrt.InferenceSession(source, providers=device).run(None, {"x": X})[0], np.maximum(X @ weights, 0))


def test_a_second_session_compiles_nothing(both_drivers, compiled, folder):
    is_right(MODEL, both_drivers)
    is_right(MODEL, both_drivers)
    assert len(compiled) == 1
    assert all(WEIGHTS.tobytes()[:64] not in path.read_bytes() for path in folder.iterdir())


def test_the_shaders_of_the_last_first_run_are_compiled_at_load(fresh_device):
    compiled_by_runs = []
    for _ in range(2):
        session = wgrt.InferenceSession(MODEL, providers=fresh_device())
        before = session._context.pipelines.compiled
        session.run(None, {"x": X})
        compiled_by_runs.append(session._context.pipelines.compiled - before)
    assert compiled_by_runs == [1, 0]


def test_the_plan_is_read_ahead_though_the_note_that_it_is_deferred_is_newer(device, folder):
    data = model("(float[] x) => (y) { y = Neg(x) }")
    wgrt.InferenceSession(data, providers=device).run(None, {"x": X})
    for path in folder.iterdir():
        os.utime(path, (0, -path.name.count("-") + 5))
    ahead = wgrt.InferenceSession(data, providers=device)._plans.supply._ahead
    assert [type(entry) for entry in ahead.values()] == [tuple]


def test_other_capabilities_get_their_own_plan(device_named, compiled):
    is_right(MODEL, device_named("dawn"))
    is_right(MODEL, device_named("wgpu-core"))
    assert len(compiled) == 2


@pytest.mark.parametrize("raw", [True, False])
def test_a_plan_that_a_run_needed_serves_other_shapes_and_shares_the_weights(raw, device, compiled):
    proto = onnx.load_from_string(model("(float[N, 40] x, float[M, 24] b) => (y) { p = MatMul(x, w) y = Add(p, b) }"))
    proto.graph.initializer.append(onnx.helper.make_tensor("w", onnx.TensorProto.FLOAT, WEIGHTS.shape, WEIGHTS, raw))
    data = proto.SerializeToString()
    for rows in (6, 5):
        session = wgrt.InferenceSession(data, providers=device)
        for b in (normal(rows, 24), normal(1, 24)):
            assert_close(session.run(None, {"x": X[:rows], "b": b})[0], X[:rows] @ WEIGHTS + b)
        assert len(session._plans.replays) == 2 and len(session._plans._weights) == 1
    assert len(compiled) == 2


def test_a_miss_after_a_hit_shares_the_weights(device):
    data = model("(float[N, 40] x, float[M, 24] b) => (y) { p = MatMul(x, w) y = Add(p, b) }", w=WEIGHTS)
    wgrt.InferenceSession(data, providers=device)
    session = wgrt.InferenceSession(data, providers=device)
    assert_close(session.run(None, {"x": X, "b": WEIGHTS[:1]})[0], X @ WEIGHTS + WEIGHTS[:1])
    assert len(session._plans.replays) == 2 and len(session._plans._weights) == 1


@pytest.mark.parametrize(
    "graph",
    [
        "(float[N, 40] x) => (y) { r = Relu(x) i = NonZero(r) y = Cast<to = 1>(i) }",
        "(float[N, 40] x) => (y) { d = Cast<to = 11>(x) e = Exp(d) y = Cast<to = 1>(e) }",
        "(float[N, 40] x) => (y) { h = Cast<to = 16>(x) y = Cast<to = 1>(h) }",
        "(float[N, 40] x) => (y) <int64 axis = {0}> { c = CumSum(w, axis) y = MatMul(x, c) }",
        LOOP.format(trips=20, step="Sin"),
    ],
    ids=["data-dependent", "float64", "bfloat16", "computed weight", "loop"],
)
def test_each_kind_of_plan_is_kept(graph, device, compiled):
    data = model(graph, w=WEIGHTS)
    (first,) = wgrt.InferenceSession(data, providers=device).run(None, {"x": X})
    compiled.clear()
    np.testing.assert_array_equal(wgrt.InferenceSession(data, providers=device).run(None, {"x": X})[0], first)
    assert not compiled


def test_each_loop_of_a_model_gets_its_own_plans(device, compiled):
    proto, second = (onnx.load_from_string(model(LOOP.format(trips=20, step=x), w=WEIGHTS)) for x in ("Sin", "Cos"))
    proto.graph.node[1].output[0] = second.graph.node[1].input[2] = "middle"
    proto.graph.node.append(second.graph.node[1])
    product = X @ WEIGHTS
    for _ in range(2):
        compiled.clear()
        (y,) = wgrt.InferenceSession(proto.SerializeToString(), providers=device).run(None, {"x": X})
        assert_close(y, product + 20 * (np.sin(product) + np.cos(product)))
    assert not compiled


def test_packed_weights_are_not_copied(device, folder):
    packed = np.random.default_rng(0).integers(0, 256, (512, 16, 16), np.uint8)
    product = "com.microsoft.MatMulNBits<K = 512, N = 512, block_size = 32>(x, w, scales)"
    data = model(f"(float[1, 512] x) => (y) {{ y = {product} }}", w=packed, scales=normal(512, 16))
    runs = [wgrt.InferenceSession(data, providers=device).run(None, {"x": normal(1, 512)}) for _ in range(2)]
    np.testing.assert_array_equal(*runs)
    assert len(sizes := [path.stat().st_size for path in folder.iterdir()]) == 3 and max(sizes) < packed.nbytes / 3


@pytest.mark.parametrize("external", [False, True])
def test_weights_replaced_under_the_same_name_size_and_time(external, tmp_path, both_drivers):
    path = tmp_path / "model.onnx"
    graph = "(float[N, 40] x) => (y) { v = Mul(w, scale) p = MatMul(x, v) y = Relu(p) }"
    for scale in (2, 3):  # a scalar is written into the shader
        (tmp_path / "weights").unlink(missing_ok=True)
        proto = onnx.load_from_string(model(graph, w=WEIGHTS + scale, scale=np.float32(scale)))
        onnx.save(proto, path, save_as_external_data=external, location="weights", size_threshold=0)
        for file in tmp_path.iterdir():
            os.utime(file, (0, 0))
        is_right(path, both_drivers, (WEIGHTS + scale) * scale)


def test_damaged_entries(both_drivers, folder):
    is_right(MODEL, both_drivers)
    sound, rng = {path: path.read_bytes() for path in folder.iterdir()}, random.Random(0)
    for trial in range(60):
        for path, data in sound.items():
            at = rng.randrange(len(data))
            flipped = data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]
            path.write_bytes([flipped, flipped, data[:at], rng.choice(list(sound.values()))][trial % 4])
        is_right(MODEL, both_drivers)


@pytest.mark.parametrize("method", [8, 12, 14])
def test_an_entry_that_claims_to_be_compressed(method, device, folder):
    is_right(MODEL, device)
    for path in folder.iterdir():
        data = bytearray(path.read_bytes())
        data[data.index(b"PK\1\2") + 10] = method
        path.write_bytes(data)
    is_right(MODEL, device)


def test_an_entry_of_another_model_under_this_name(device, folder):
    is_right(model(GRAPH.replace("Relu(p)", "Abs(p)"), w=np.zeros_like(WEIGHTS)), device, 0 * WEIGHTS)
    others = {path.name.partition("-")[2]: path.read_bytes() for path in folder.iterdir()}
    is_right(MODEL, device)
    for path in folder.iterdir():
        path.write_bytes(others[path.name.partition("-")[2]])
    is_right(MODEL, device)


def test_a_cache_that_cannot_be_written(both_drivers, folder, compiled):
    folder.parent.write_text("a file, where even root cannot make a folder")
    is_right(MODEL, both_drivers)
    is_right(MODEL, both_drivers)
    assert len(compiled) == 2


def test_writers_at_the_same_time_under_eviction(both_drivers, folder, monkeypatch):
    monkeypatch.setattr(cache, "MAX_ENTRIES", 3)
    models = [(model(GRAPH, w=WEIGHTS + k), both_drivers, WEIGHTS + k) for k in range(3)]
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda arguments: is_right(*arguments), models * 8))
    assert 1 <= len(list(folder.iterdir())) <= 3


def test_its_bytes_are_bounded(device, folder, monkeypatch):
    is_right(MODEL, device)
    one = sum(path.stat().st_size for path in folder.iterdir())
    monkeypatch.setattr(cache, "MAX_BYTES", 2 * one + 100)
    for k in range(1, 5):
        is_right(model(GRAPH, w=WEIGHTS + k), device, WEIGHTS + k)
    assert one < sum(path.stat().st_size for path in folder.iterdir()) <= cache.MAX_BYTES


def test_a_cold_start_does_not_import_onnx_nor_a_warm_one_the_compiler(tmp_path):
    (tmp_path / "model.onnx").write_bytes(MODEL)
    code = """if True:
        import sys, numpy, wgrt
        session = wgrt.InferenceSession(sys.argv[1])
        assert session.get_inputs()[0].type == "tensor(float)"
        session.run(None, {"x": numpy.ones((3, 40), "f4")})
        print(*sorted({"onnx", "ml_dtypes", "jinja2", "wgrt.engine.compiler"} & sys.modules.keys()))"""
    command = [sys.executable, "-c", code, tmp_path / "model.onnx"]
    cold, warm = (subprocess.run(command, capture_output=True, text=True, check=True).stdout for _ in range(2))
    assert (cold, warm) == ("jinja2 wgrt.engine.compiler\n", "\n")
