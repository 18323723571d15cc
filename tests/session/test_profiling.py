"""Profiles, traces and shader dumps."""

import gc
import json
import logging
import threading
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_close, context_of, kernels_run, model, normal, python, reference

import wgrt
from wgrt import compute
from wgrt.device import timing
from wgrt.device.recorder import Recorder
from wgrt.session import profiling

LAYER = model(
    "(float[N, 64] x) => (float[N, 32] y) { a = MatMul(x, w) b = Relu(a) y = Softmax(b) }", w=normal(64, 32, scale=0.1)
)
FEEDS = {"x": normal(40, 64)}


pytestmark = pytest.mark.usefixtures("unchained")


@pytest.fixture(params=["dawn", "wgpu"])
def timed_device(request, device_named):
    return device_named(request.param)


def profiled(session, feeds):
    with wgrt.profile() as profile:
        outputs = session.run(None, feeds)
    return profile, outputs


def tracing(providers, prefix):
    options = wgrt.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(prefix)
    return wgrt.InferenceSession(LAYER, options, providers)


@pytest.mark.parametrize("inside_passes", [True, False])
def test_each_kernel_has_its_nodes_tensors_and_time(inside_passes, timed_device, monkeypatch):
    stamped, plain = [], Recorder.stamped_pass
    monkeypatch.setattr(Recorder, "stamped_pass", lambda *args: stamped.append(plain(*args)))
    if not inside_passes:
        monkeypatch.setattr(timing, "_INSIDE_PASSES", set())
    allowed = bool(timing._INSIDE_PASSES & context_of(timed_device).device.adapter.features)
    session = wgrt.InferenceSession(LAYER, providers=timed_device)
    profile, (y,) = profiled(session, FEEDS)
    assert_close(y, reference(LAYER).run(None, FEEDS)[0])
    assert bool(stamped) == allowed

    (run,), kernels = profile.spans, profile.kernels
    assert [kernel.name for kernel in kernels] == kernels_run(session, FEEDS)
    assert {node for kernel in kernels for node in kernel.nodes} == {
        "MatMul node 'a'",
        "Relu node 'b'",
        "Softmax node 'y'",
    }
    product = kernels[0]
    assert list(map(str, product.inputs + product.outputs)) == ["float32[40, 64]", "float32[64, 32]", "float32[40, 32]"]
    assert (product.flops, product.nbytes) == (2 * 40 * 64 * 32, 4 * (40 * 64 + 64 * 32 + 40 * 32))
    assert product.flops_per_second * product.seconds == pytest.approx(product.flops)
    assert product.bytes_per_second * product.seconds == pytest.approx(product.nbytes)
    moments = [run.start, *(t for k in kernels for t in (k.start, k.start + k.seconds)), run.start + run.seconds]
    assert all(earlier <= later + 1e-9 for earlier, later in pairwise(moments))


def test_a_lookup_costs_its_rows_and_not_its_table(device_named):
    graph = "(int64[N] i, float[1000, 16] table) => (y) { a = Neg(table) y = Gather(a, i) }"
    session = wgrt.InferenceSession(model(graph), providers=device_named("dawn"))
    for rows in (3, 7):
        (kernel,) = profiled(session, {"i": np.arange(rows), "table": normal(1000, 16)})[0].kernels
        assert kernel.nbytes == rows * (8 + 2 * 16 * 4)
        assert rows * 16 <= kernel.flops < 1000


def test_nothing_is_timed_outside_a_block_or_on_other_threads(device_named, monkeypatch):
    session = wgrt.InferenceSession(LAYER, providers=device_named("dawn"))
    with wgrt.profile() as outer:
        inner, _ = profiled(session, FEEDS)
        session.run(None, FEEDS)
        monkeypatch.setattr(timing, "_timed", lambda *_: pytest.fail("a run was timed"))
        other = threading.Thread(target=session.run, args=(None, FEEDS))
        other.start()
        other.join()
    session.run(None, FEEDS)
    assert (len(outer.spans), len(outer.kernels)) == (2, 2 * len(inner.kernels))


def test_more_kernels_than_one_query_set_holds(device_named, monkeypatch):
    session = wgrt.InferenceSession(LAYER, providers=device_named("dawn"))
    monkeypatch.setattr(timing, "_CALLS_PER_SET", 1)
    assert [kernel.name for kernel in profiled(session, FEEDS)[0].kernels] == kernels_run(session, FEEDS)


def test_a_full_profile_stops_growing_and_says_so(device_named, monkeypatch, caplog):
    monkeypatch.setattr(profiling, "MAX_RECORDS", 3)
    session = wgrt.InferenceSession(LAYER, providers=device_named("dawn"))
    with wgrt.profile() as profile:
        for _ in range(5):
            session.run(None, FEEDS)
    assert (len(profile.spans), len(profile.kernels)) == (3, 3)
    assert "the profile is full" in caplog.text


def test_compute_is_profiled_too(device_named):
    x = compute.tensor(normal(5000), device_named("dawn")[0][1]["device_id"])
    with wgrt.profile() as once:
        compute.scan(x)
    with wgrt.profile() as thrice:
        totals = [compute.scan(x) for _ in range(3)]
    assert_close(np.asarray(totals[-1]), np.cumsum(normal(5000)), 1e-4)
    assert [kernel.name for kernel in thrice.kernels] == 3 * [kernel.name for kernel in once.kernels] != []
    assert sum(kernel.nbytes for kernel in once.kernels) >= 2 * 4 * 5000
    assert len(json.loads(json.dumps(thrice.trace()))) == len(thrice.kernels)


def test_the_trace_has_the_form_of_onnx_runtimes(device_named, tmp_path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "trace")
    sessions = onnxruntime.InferenceSession(LAYER, options), tracing(device_named("dawn"), tmp_path / "trace")
    found = []
    for session in sessions:
        session.run(None, FEEDS)
        name = session.end_profiling()
        session.run(None, FEEDS)
        assert session.end_profiling() == ""
        found.append((name, json.loads(Path(name).read_text())))
    (their_name, theirs), (our_name, ours) = found
    digits = str.maketrans("0123456789", "0" * 10)
    assert our_name != their_name and our_name.translate(digits) == their_name.translate(digits)
    assert {tuple(event) for event in ours} == {tuple(event) for event in theirs}
    assert [x["name"] for x in ours if x["cat"] == "Session"] == ["session_initialization", "model_run"]
    their_last, our_last = ([x for x in events if x["cat"] == "Node"][-1] for events in (theirs, ours))
    assert our_last["name"].endswith("_kernel_time")
    assert our_last["args"]["op_name"].split("+")[-1] == their_last["args"]["op_name"] == "Softmax"
    for key in ("input_type_shape", "output_type_shape", "output_size"):
        assert our_last["args"][key] == their_last["args"][key]
    assert abs(sessions[1].get_profiling_start_time_ns() - sessions[0].get_profiling_start_time_ns()) < 3600e9


def test_sessions_that_are_dropped_each_write_their_own_trace(device_named, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    traces = [profiling.Trace("same") for _ in range(20)]  # several in one millisecond
    session = tracing(device_named("dawn"), "same")
    session.run(None, FEEDS)
    monkeypatch.chdir(tmp_path.parent)
    del traces, session
    gc.collect()
    events = sorted(len(json.loads(path.read_text())) for path in tmp_path.iterdir())
    assert events[:20] == [0] * 20 and events[20] > 2


def test_a_trace_is_written_at_exit(tmp_path):
    (tmp_path / "model.onnx").write_bytes(LAYER)
    result = python(f"""
        import wgrt
        options = wgrt.SessionOptions()
        options.enable_profiling, options.profile_file_prefix = True, {str(tmp_path / "exit")!r}
        session = wgrt.InferenceSession({str(tmp_path / "model.onnx")!r}, options)
    """)
    (path,) = tmp_path.glob("exit*.json")
    assert [event["name"] for event in json.loads(path.read_text())] == ["session_initialization"], result.stderr


def test_what_cannot_be_profiled_says_why(device, tmp_path):
    with pytest.raises(wgrt.InvalidArgument, match=r"profile cannot be written to .*missing"):
        tracing(device, tmp_path / "missing" / "trace")
    session = wgrt.InferenceSession(LAYER, providers=device)
    assert session.end_profiling() == ""
    with pytest.raises(wgrt.DeviceError, match="no timestamp queries"):
        profiled(session, FEEDS)
    assert_close(session.run(None, FEEDS)[0], reference(LAYER).run(None, FEEDS)[0])


def test_shaders_go_to_the_log_and_to_a_folder(fresh_device, tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("WGRT_SHADER_FOLDER", str(tmp_path / "new" / "shaders"))
    caplog.set_level(logging.DEBUG, "wgrt")
    profile, _ = profiled(wgrt.InferenceSession(LAYER, providers=fresh_device()), FEEDS)
    files = {path.read_text(): path.name for path in (tmp_path / "new" / "shaders").iterdir()}
    for kernel in profile.kernels:
        assert files[kernel.source].startswith(kernel.name.split()[0])
        assert f"compiling\n{kernel.source}" in caplog.messages


def test_a_trace_that_cannot_be_written_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"missing.trace\.json"):
        wgrt.Profile().save(tmp_path / "missing" / "trace.json")
