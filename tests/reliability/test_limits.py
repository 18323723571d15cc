"""A small model cannot take much time or memory, and a long one costs in proportion to its length."""

import sys
import time
import tracemalloc
from itertools import pairwise

import numpy as np
import onnx
import pytest
from helpers import check, model, normal

import wgrt
from wgrt.engine.compiler import compile_model
from wgrt.frontend import loader, support
from wgrt.wgsl.capabilities import Capabilities

MILLIONS = np.array([10**6, 10**6])


def chain(step, length):
    """Nodes from `a` to `y`, each of which is `step` with `@` for the one before."""
    names = ["a", *(f"t{k}" for k in range(1, length)), "y"]
    return " ".join(f"{new} = {step.replace('@', old)}" for old, new in pairwise(names))


def functions(levels, calls):
    imports = '"" : 21, "m" : 1'
    text = f"<ir_version: 10, opset_import: [{imports}]> g (float[1] a) => (y) {{ y = m.f0(a) }}"
    for k in range(levels):
        nodes = chain(f"m.f{k + 1}(@)" if k + 1 < levels else "Sin(@)", calls)
        text += f'<domain: "m", opset_import: []> f{k} (a) => (y) {{ {nodes} }}'
    return onnx.parser.parse_model(text).SerializeToString()


def loops(levels):
    nodes = "y = Sin(a)"
    for _ in range(levels):
        nodes = f'y = Loop(n, "", a) <body = b (i, c, a) => (c, y) {{ {nodes} }}>'
    return model(f"(float[1] a) => (y) {{ {nodes} }}", n=16)


def declares_a_terabyte(kind):
    proto = onnx.load_from_string(model("() => (y) { y = Identity(w) }"))
    proto.graph.initializer.add(name="w", data_type=kind, dims=MILLIONS, raw_data=b"1234")
    return proto.SerializeToString()


def dims(count):
    return ", ".join("?" * count)


SHAPE = r"shape \[1000000, 1000000\]"
BOMBS = {
    "input": (model("(float[1000000, 1000000] x) => (y) { y = ReduceMax(x, k) }", k=[0]), SHAPE),
    "initializer": (declares_a_terabyte(onnx.TensorProto.FLOAT), SHAPE),
    "packed initializer": (declares_a_terabyte(onnx.TensorProto.INT4), SHAPE),
    "filled": (model("() => (y) { t = ConstantOfShape(s) y = ReduceSum(t) }", s=MILLIONS), SHAPE),
    "tiled": (model("() => (y) { y = Tile(w, s) }", w=[[1.0]], s=MILLIONS), SHAPE),
    "range": (model("() => (y) { y = Range(a, b, a) }", a=1, b=2**40), "2,147,483,647 for a dimension"),
    "window": (model("(float[1, 3, 2, 2] x) => (y) { y = LRN<size = 1099511627776>(x) }"), "reduction is over"),
    "folded shape": (
        model(
            "(float[1] x) => (y) { r = Range(a, b, a) m = ReduceMin(r) y = Reshape(x, m) }",
            a=1,
            b=2**31 - 1,
        ),
        "needed at load",
    ),
    "doubled weight": (model(f"() => (y) {{ {chain('Concat<axis = 0>(@, @)', 27)} }}", a=np.ones(100, "?")), "shape"),
    "doubled string": (model(f"() => (y) {{ {chain('StringConcat(@, @)', 29)} }}", a="ha"), "characters"),
    "squared size": (model(f"(float[N] x) => (y) {{ a = Shape(x) {chain('Mul(@, @)', 40)} }}"), "factors"),
    "multiplied sizes": (
        model(f"(float[{dims(30)}] x) => (y) {{ s = Shape(x) t = Add(s, one) y = ReduceProd(t) }}", one=1),
        "terms",
    ),
    "rank": (model(f"(float[{dims(33)}] x) => (y) {{ y = Neg(x) }}"), "rank 33"),
    "made rank": (model("(float x) => (y) { y = Unsqueeze(x, k) }", k=np.arange(60)), "rank 60"),
    "sequence": (model("(float[100000000] x) => (y) { y = SplitToSequence(x) }"), "20,000 steps"),
    "transform": (model("(float[1, 134217728, 1] x) => (y) { y = DFT(x) }"), "table of 134,217,728"),
    "mel": (model("() => (y) { y = MelWeightMatrix(n, n, n, f, f) }", n=10**5, f=np.float32(1)), "table of"),
    "functions": (functions(7, 8), "1,000,000 nodes"),
    "loops": (loops(8), "1,000,000 nodes"),
}


@pytest.mark.parametrize("name", BOMBS)
def test_a_small_model_that_would_be_huge_is_refused_quickly(name, both_drivers):
    data, cause = BOMBS[name]

    def refuse():
        with pytest.raises(wgrt.Error, match=cause):
            wgrt.InferenceSession(data, providers=both_drivers)

    start = time.thread_time()
    refuse()
    seconds = time.thread_time() - start
    tracemalloc.start()
    try:
        refuse()
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(data) < 1500, seconds < 2, peak < 500e6) == (True,) * 3


def test_functions_may_nest_to_the_limit_and_no_further(both_drivers):
    assert wgrt.InferenceSession(functions(64, 1), providers=both_drivers).run(None, {"a": [0]})[0] == 0
    with pytest.raises(wgrt.InvalidGraph, match="more than 64 deep"):
        wgrt.InferenceSession(functions(65, 1), providers=both_drivers)


def test_the_highest_rank_works_with_every_size_open(both_drivers):
    data = model(f"(float[{dims(32)}] x) => (y) {{ t = Neg(x) y = ReduceSum(t, k) }}", k=[0, 31])
    check(data, {"x": normal(2, *[1] * 28, 3, 1, 5)}, providers=both_drivers)


def test_a_constant_too_large_to_fold_is_computed_on_the_device(both_drivers):
    data = model(
        "(int32 x) => (y) { r = Range(a, b, a) m = ReduceMax(r) y = Add(x, m) }", a=np.int32(1), b=np.int32(5e6)
    )
    session = check(data, {"x": np.array(3, "i")}, providers=both_drivers)
    assert len(session._plans.replays[0].plan.stages[0].dispatches) > 1


def test_a_reduction_that_a_run_makes_too_long_to_count_is_refused(both_drivers):
    data = model("(float[N, 1] a, float[1, M] b) => (y) { t = Mul(a, b) y = ReduceMax(t) }")
    session = check(data, {"a": normal(3, 1), "b": normal(1, 4)}, providers=both_drivers)
    with pytest.raises(wgrt.OutOfMemory, match=r"over \[70000, 70000\] elements"):
        session.run(None, {"a": normal(70000, 1), "b": normal(1, 70000)})


def test_a_size_that_each_of_many_layers_changes(device):
    data = model(f"(float[N] a) => (y) {{ {chain('Slice(@, first, last)', 1500)} }}", first=[1], last=[2**62])
    check(data, {"a": normal(1600)}, {"a": normal(1400)}, providers=device)
    nested = " ".join(f"u{k} = Sub(c, t{k}) t{k + 1} = Min(u{k}, t0)" for k in range(1500))
    with pytest.raises(wgrt.NotImplemented, match="nests too deeply"):
        wgrt.InferenceSession(model(f"(float[N] x) => (t1500) {{ t0 = Shape(x) {nested} }}", c=99), providers=device)


def long_model(length):
    steps = ["MatMul(@, w)", "Add(@, a)", "Relu(@)", "Transpose(@)", "Neg(@)", "Transpose(@)", "Abs(@)", "Max(@, a)"]
    nodes = (f"t{k + 1} = {steps[k % 8].replace('@', f't{k}')}" for k in range(length))
    return model(f"(float[N, 8] a) => (t{length}) {{ t0 = Identity(a) {' '.join(nodes)} }}", w=-np.eye(8, dtype="f"))


def work_to_compile(data):
    """In lines of Python, which unlike seconds do not depend on what else the machine is doing."""
    lines = 0

    def count(*_):
        nonlocal lines
        lines += 1
        return count

    sys.settrace(count)
    try:
        support.check(read := loader.load(data))
        compile_model(read, Capabilities())
    finally:
        sys.settrace(None)
    return lines


def test_ten_times_the_nodes_take_about_ten_times_the_work():
    _, short, long = (work_to_compile(long_model(length)) for length in (80, 480, 4800))
    assert long < 12 * short


def test_a_chain_of_fifty_thousand_nodes_compiles_and_runs(device):
    x = np.abs(normal(3, 8))
    assert np.array_equal(wgrt.InferenceSession(long_model(50_000), providers=device).run(None, {"a": x})[0], x)
