"""`wgrt check` finds faults that are planted in wgrt, and blames nothing for rounding."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import model, normal

from wgrt.frontend import ops, registry  # noqa: F401 (fills the registry)
from wgrt.ir import graph
from wgrt.passes import pipeline
from wgrt.tools import peer


def layers(kind, count=6, special=None):
    """Writes deep.onnx. Its nodes are named by their results: product0, active0, x1, product1 and so on."""
    dtype, rng = np.float16 if kind == "float16" else np.float32, np.random.default_rng(0)
    lines, weights = [], {}
    for k in range(count):
        weight = rng.normal(0, 0.25, (32, 32))
        if kind == "int8":
            weights |= {f"w{k}": np.rint(weight * 100).astype("i1"), "step": np.float32(0.01)}
            lines += [
                f"q{k}, s{k}, z{k} = DynamicQuantizeLinear(x{k}) whole{k} = MatMulInteger(q{k}, w{k}, z{k})",
                f"real{k} = Cast<to = 1>(whole{k}) by{k} = Mul(s{k}, step) product{k} = Mul(real{k}, by{k})",
            ]
        else:
            weights[f"w{k}"] = weight.astype(dtype)
            lines.append(f"product{k} = MatMul(x{k}, w{k})")
        activation = "Softsign" if k == special else "Tanh"
        lines.append(f"active{k} = {activation}(product{k}) x{k + 1} = Add(x{k}, active{k})")
    element = "float16" if kind == "float16" else "float"
    text = f"({element}[n, 32] x0) => ({element}[n, 32] x{count}) {{ {' '.join(lines)} }}"
    Path("deep.onnx").write_bytes(model(text, **weights))
    return "check", "deep.onnx", "--dim", "n=512"


@pytest.fixture
def break_operator(monkeypatch):
    def plant(name, change):
        right = registry.find("", name, 21)
        wrong = replace(right, lower=lambda *inputs, **attributes: change(right.lower(*inputs, **attributes)))
        monkeypatch.setitem(registry.OPERATORS, ("", name), [wrong])

    return plant


@pytest.mark.parametrize("kind", ["float32", "float16", "int8"])
def test_rounding_is_not_blamed(kind, wgrt, break_operator):
    break_operator("Tanh", lambda y: y * (1 + 1e-6))  # as on some GPUs, and enough to flip a step of int8
    command = layers(kind, 12)
    done = wgrt(*command, "--json")
    assert (done.status, done.json["agrees"], done.json["first_difference"]) == (0, True, None)
    assert done.json["outputs"][0]["error"] > {"float32": 0, "float16": 2e-3, "int8": 2e-3}[kind]


@pytest.mark.parametrize(("kind", "fault"), [("float32", 1.002), ("float16", 1.1), ("int8", 1.02)])
def test_a_wrong_operator_is_named(kind, fault, wgrt, break_operator):
    break_operator("Softsign", lambda y: y * fault)
    done = wgrt(*layers(kind, 12, special=3), "--json")
    found = done.json["first_difference"]
    assert (done.status, found["node"], found["together_with"]) == (3, "Softsign node 'active3'", [])
    assert found["tensor"]["name"] == "active3"


def test_a_fault_that_needs_fusion_is_named_with_its_nodes(wgrt, monkeypatch):
    def wrongly(roots):
        """A pass that takes tanh(-x) for tanh(x)."""
        for node in graph.walk(roots):
            if getattr(node, "op", "") == "tanh" and getattr(node.args[0], "op", "") == "neg":
                right = graph.Map(node.shape, node.dtype, node.args[0].args, "tanh")
                roots = [graph.replace_node(root, node, right, frozenset()) for root in roots]
        return roots

    monkeypatch.setattr(pipeline, "merge_products", wrongly)
    steps = "a = Exp(x) b = Sin(a) c = Neg(b) d = Tanh(c) e = Add(d, x) y = Mul(e, e)"
    Path("fused.onnx").write_bytes(model(f"(float[n] x) => (float[n] y) {{ {steps} }}"))
    done = wgrt("check", "fused.onnx")
    assert done.status == 3
    assert "differs is Tanh node 'd'. It agrees when it is alone" in done.out and "from Neg node 'c' on" in done.out


@pytest.mark.parametrize(
    ("change", "says"), [(lambda y: (y - 9).log(), "inf"), (lambda y: y.max(0), "the CPU gives float32[512,32]")]
)
def test_a_nan_or_another_shape_differs(change, says, wgrt, break_operator):
    break_operator("Softsign", change)
    done = wgrt(*layers("float32", 3, special=1))
    assert done.status == 3 and "differs is Softsign node 'active1', even alone" in done.out and says in done.out


def test_a_tolerance_takes_the_place_of_rounding(wgrt):
    command = layers("float16", 2)
    assert [wgrt(*command, "--tolerance", limit).status for limit in (1e-5, 0.1)] == [3, 0]


def test_a_decision_that_rounding_flips_is_not_blamed(wgrt, break_operator):
    break_operator("Tanh", lambda y: y * (1 + 3e-7))
    steps = "a = Tanh(x) b = Mul(a, many) c = Floor(b) y = Cast<to = 7>(c)"
    Path("floor.onnx").write_bytes(model(f"(float[4096] x) => (int64[4096] y) {{ {steps} }}", many=np.float32(1e4)))
    report = wgrt("check", "floor.onnx", "--json").json
    assert report["agrees"] and report["outputs"][0]["mean_error"] > 0


def test_random_numbers_are_shared(wgrt, break_operator):
    steps = "noise = RandomNormalLike(x) sum = Add(x, noise) y = Softsign(sum)"
    Path("noisy.onnx").write_bytes(model(f"(float[n] x) => (float[n] y) {{ {steps} }}"))
    assert "CPU's random numbers for noise.\nwgrt agrees" in wgrt("check", "noisy.onnx").out
    break_operator("Softsign", lambda y: y * 1.01)
    assert "differs is Softsign node 'y'" in wgrt("check", "noisy.onnx").out


def test_external_data_behind_links_and_a_branch(wgrt, break_operator):
    steps = """a = MatMul(x, w) total = ReduceSumSquare<keepdims = 0>(a) some = Cast<to = 9>(total)
        b = If(some) <then_branch = t () => (float[2, 32] p) { p = Softsign(a) },
                      else_branch = e () => (float[2, 32] q) { q = Neg(a) }>
        y = MatMul(b, w)"""
    proto = onnx.load_from_string(model(f"(float[2, 32] x) => (float[2, 32] y) {{ {steps} }}", w=normal(32, 32)))
    onnx.save(proto, "blob.onnx", save_as_external_data=True, location="weights.bin")
    Path("snapshot").mkdir()
    for name in "blob.onnx", "weights.bin":
        Path("snapshot", name).symlink_to(Path(name).absolute())
    assert wgrt("check", "snapshot").status == 0
    assert "error" not in wgrt("bench", "snapshot", "--seconds", 0, "--json").json["engines"][1]
    break_operator("Softsign", lambda y: y * 1.01)
    assert "differs is If node 'b'" in wgrt("check", "snapshot").out


def test_without_onnx_runtime(wgrt, encoder, monkeypatch):
    monkeypatch.setattr(peer, "installed", lambda: False)
    done = wgrt("check", "model.onnx")
    assert (done.status, done.out) == (1, "") and "pip install onnxruntime" in done.err
    report = wgrt("bench", "model.onnx", "--seconds", 0, "--json").json
    assert ([engine["engine"] for engine in report["engines"]], report["speedup"]) == (["wgrt"], None)
