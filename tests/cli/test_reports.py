"""`wgrt bench`, `profile` and `explain`."""

import json
from pathlib import Path

import onnx
import pytest
from chromium import chromium
from helpers import model, normal

from wgrt.tools import peer

HOSTILE = "</script><img src=x onerror=alert(1)><!--{{ 7 * 7 }}"


@pytest.fixture
def layers(tmp_path):
    steps = "a = MatMul(x, w) b = Relu(a) c = MatMul(b, v) d = Softmax(c) y = MatMul(d, u)"
    weights = {"w": normal(64, 128), "v": normal(128, 32), "u": normal(32, 16)}
    proto = onnx.load_from_string(model(f"(float[rows, 64] x) => (float[rows, 16] y) {{ {steps} }}", **weights))
    proto.graph.node[1].name = HOSTILE
    onnx.save(proto, tmp_path / "layers.onnx")
    return "layers.onnx", "--dim", "rows=256"


def test_bench_gives_each_engine_or_why_it_failed(wgrt, layers, monkeypatch):
    monkeypatch.setattr(peer, "providers", lambda: [peer.CPU, "NoSuchExecutionProvider"])
    report = wgrt("bench", *layers, "--seconds", 0, "--json").json
    ours, cpu, broken = report["engines"]
    assert [x["engine"] for x in report["engines"]] == ["wgrt", "onnxruntime CPU", "onnxruntime NoSuch"]
    assert all(x["runs"] == 3 and 0 < x["min_ms"] <= x["median_ms"] <= x["p90_ms"] for x in (ours, cpu))
    assert report["speedup"] == cpu["median_ms"] / ours["median_ms"]
    assert "median_ms" not in broken and broken["error"]


def test_profile_adds_up(wgrt, layers):
    report = wgrt("profile", *layers, "--trace", "trace.json", "--json").json
    kernels, first = report["kernels"], report["kernels"][0]
    assert first["nodes"] == ["MatMul node 'a'", f"Relu node {HOSTILE!r}"]
    assert (first["flops"], first["bytes"]) == (2 * 256 * 64 * 128, 4 * (256 * 64 + 64 * 128 + 256 * 128))
    assert first["gflop_per_s"] == pytest.approx(first["flops"] / first["ms"] / 1e6)
    assert sum(x["count"] for x in report["totals"]) == len(kernels)
    assert sum(x["ms"] for x in report["totals"]) == pytest.approx(report["gpu_ms"])
    traced = [event["dur"] for event in json.loads(Path("trace.json").read_text()) if event["cat"] == "Node"]
    assert traced == pytest.approx([1e3 * kernel["ms"] for kernel in kernels], abs=1e-3)
    assert wgrt("profile", *layers, "--top", 2).out.partition("slowest kernels")[2].count("float32[256,") == 2


def test_the_timeline_in_chromium(wgrt, layers):
    kernels = wgrt("profile", *layers, "--html", "profile.html", "--json").json["kernels"]
    address, requests, troubles = Path("profile.html").absolute().as_uri(), [], []
    with chromium() as browser:
        page = browser.new_page()
        page.on("request", lambda request: requests.append(request.url))
        for event in "pageerror", "console", "dialog":
            page.on(event, lambda trouble: troubles.append(trouble))
        page.goto(address)
        bars, rows = page.locator(".bar"), page.locator("#kernels tbody tr:visible")
        assert bars.count() == rows.count() == len(kernels)
        places = [bar.bounding_box() for bar in bars.all()]
        scale = max(place["width"] for place in places) / max(kernel["ms"] for kernel in kernels)
        for place, kernel in zip(places, kernels):
            assert place["width"] == pytest.approx(scale * kernel["ms"], abs=1.1)
            later = kernel["start_ms"] - kernels[0]["start_ms"]
            assert place["x"] - places[0]["x"] == pytest.approx(scale * later, 0.02, 1)

        bars.first.dispatch_event("click")
        assert HOSTILE in page.inner_text("#facts") and "float32[256,128]" in page.inner_text("#facts")
        assert "@compute" in page.text_content("#shader") and page.locator("img").count() == 0

        page.click("#kernels th:text-is('ms')")
        slowest_first = sorted(range(len(kernels)), key=lambda k: -kernels[k]["ms"])
        assert rows.locator("td:first-child").all_inner_texts() == [str(k + 1) for k in slowest_first]

        page.fill("#filter", "relu")
        assert (rows.count(), page.locator(".bar:not(.dim)").count()) == (1, 1)

        width = page.locator("#track").bounding_box()["width"]
        page.fill("#zoom", "2")
        assert page.locator("#track").bounding_box()["width"] == pytest.approx(4 * width, 0.01)
    assert (requests, troubles) == ([address], [])


def test_a_bad_second_file_is_refused_before_the_first_is_written(wgrt, layers):
    done = wgrt("profile", *layers, "--html", "profile.html", "--trace", "layers.onnx")
    assert (done.status, Path("profile.html").exists()) == (1, False) and "must end in .json" in done.err


def test_explain_shows_fusion_and_memory(wgrt, layers):
    report = wgrt("explain", *layers, "--json").json
    ran = wgrt("profile", *layers, "--json").json["kernels"]
    (stage,) = report["stages"]
    keys = "name", "nodes", "inputs", "outputs", "flops"
    assert [[x[key] for key in keys] for x in stage["kernels"]] == [[x[key] for key in keys] for x in ran]
    assert (report["nodes"], report["kernels"], report["waits"], report["host_steps"]) == (5, len(ran), 1, [])
    memory = report["memory"]
    assert memory["weights"] == 4 * (64 * 128 + 128 * 32 + 32 * 16)
    assert memory["tensors"] == 4 * 256 * (64 + 128)  # the later tensors fit in the buffers of the first two
    assert memory["tensors"] < memory["unshared"] and memory["weights"] + memory["tensors"] <= memory["peak"]


def test_explain_shows_waits_and_host_steps(wgrt):
    steps = """a = Relu(x) where = NonZero(a) exact = Cast<to = 11>(where) root = Sqrt(exact)
        back = Cast<to = 1>(root) y = Neg(back)"""
    Path("host.onnx").write_bytes(model(f"(float[n] x) => (float[1, m] y) {{ {steps} }}"))
    arguments = "explain", "host.onnx", "-i", "x=[1, -1, 2, 3, 0]"
    report, text = wgrt(*arguments, "--json").json, wgrt(*arguments).out
    assert [stage["host"]["task"] for stage in report["stages"][:-1]] == ["read back", "compute on the host"]
    assert report["waits"] == 3 and report["stages"][-1]["kernels"][-1]["outputs"][0]["shape"] == [1, 3]
    assert "(host) wait, read back" in text and "NonZero node 'where': its values decide a shape" in text
