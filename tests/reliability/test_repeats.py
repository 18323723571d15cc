"""Each tuned template gives the same bits every time. Only a real GPU can show a race, so there it runs 1,000 times.

The model compares its own result with the first one, and turns a difference into an index that is out of range. That
error stays on the device until a run waits, so the repeats follow each other with no pause. Two inputs take turns, so
that a store that is missed leaves a wrong value.
"""

import re
from dataclasses import dataclass, field

import numpy as np
import pytest
from helpers import context_of, is_software, kernels_run, model, normal
from onnx import helper

import wgrt
from wgrt.kernels.chain import join

COMPARE = """
    bits = BitCast<to = {word}>(y)
    same = Equal(bits, first)
    differs = Not(same)
    ones = Cast<to = 6>(differs)
    any = ReduceMax<keepdims = 0>(ones)
    verdict = Gather(single, any)
"""
ATTENTION = "t = Transpose<perm = [0, 1, 3, 2]>(k) s = MatMul(q, t) p = Softmax(s) y = MatMul(p, v)"


@dataclass
class Case:
    nodes: str
    kernel: str  # a pattern for the name of a dispatch that it must have
    shapes: dict  # a pair stands for a dimension on a software adapter and on a GPU
    dtype: str = "f4"
    weights: str = ""  # which of the tensors are constants
    others: dict = field(default_factory=dict)
    steps: int = 1  # the longest chain; one that took in the comparison could sum in another order


def product(kernel, rows, depth, columns, dtype="f4"):
    return Case("y = MatMul(a, w)", kernel, {"a": [rows, depth], "w": [depth, columns]}, dtype, "w")


def convolution(dtype):
    shapes = {"x": [(1, 8), (8, 64), (9, 56), (9, 56)], "w": [(8, 64), (8, 64), 3, 3]}
    return Case("y = Conv<pads = [1, 1, 1, 1]>(x, w)", "matmul", shapes, dtype, "w")


def attention(kernel, batch, queries, keys, dtype="f4"):
    shapes = {name: [batch, (2, 12), queries if name == "q" else keys, (16, 64)] for name in "qkv"}
    return Case(ATTENTION, kernel, shapes, dtype)


def reduction(kernel, rows, columns, axis):
    return Case("y = ReduceSum(x, axes)", kernel, {"x": [rows, columns]}, others={"axes": [axis]})


def top(kernel, rows, length, count):
    return Case("values, at = TopK(x, k) y = Cast<to = 1>(at)", kernel, {"x": [rows, length]}, others={"k": [count]})


CASES = {
    "matmul, large tiles": product("matmul", (40, 4096), (40, 256), (40, 2048)),
    "matmul, in chunks": product("matmul", (40, 1500), (40, 2500), (40, 400)),
    "matmul, sliced tiles": product("matmul", (20, 200), (300, 1000), (20, 390)),
    "matmul in float16, large tiles": product("matmul", (40, 4096), (40, 512), (40, 2048), "f2"),
    "matmul in float16, sliced tiles": product("matmul", (20, 500), (130, 1000), (20, 700), "f2"),
    "split-K": product("matmul.*(columns|windows)", (6, 96), (8200, 20000), (6, 96)),
    "convolution": convolution("f4"),
    "convolution in float16": convolution("f2"),
    "attention": attention("attention", (1, 8), (20, 200), (40, 200)),
    "attention, long": attention("attention", 1, (20, 1000), (70, 1000)),
    "attention in float16": attention("attention", (1, 8), (20, 300), (40, 300), "f2"),
    "decode attention": attention("attention decode", (1, 32), 1, (50, 200)),
    "decode attention in parts": attention("attention merge", (1, 4), 1, (1500, 4000)),
    "matvec": product("columns|rows", 1, (300, 4096), (70, 4096)),
    "matvec of 4 bits": Case(
        "y = com.microsoft.MatMulNBits<K = 1024, N = 2048, bits = 4, block_size = 32>(a, codes, scales)",
        "columns|rows",
        {"a": [1, 1024], "scales": [2048, 32]},
        weights="scales",
        others={"codes": np.random.default_rng(0).integers(0, 256, (2048, 32, 16), np.uint8)},
    ),
    "tall chain": Case(
        "a = MatMul(x, u) b = Softmax(a) y = MatMul(b, v)",
        "chain",
        {"x": [(140, 3000), 300], "u": [300, 24], "v": [24, 100]},
        weights="u v",
        steps=3,
    ),
    "flat chain": Case(
        "a = GlobalAveragePool(x) b = Conv(a, u) y = Conv(b, v)",
        "chain",
        {"x": [(2, 100), 48, 7, 7], "u": [12, 48, 1, 1], "v": [48, 12, 1, 1]},
        weights="u v",
        steps=3,
    ),
    "softmax": Case("y = Softmax(x)", "rows", {"x": [(5, 3000), 1000]}),
    "sum of rows": reduction("rows", (5, 30000), 100, 1),
    "sum of long rows": reduction("rows.*rows", (1, 16), (40_000, 400_000), 1),
    "sum of columns": reduction("columns", (90, 1000), (70, 8000), 0),
    "sum of long columns": reduction("(columns|windows).*columns", (5000, 50_000), (9, 130), 0),
    "scan": Case("y = CumSum(x, axis)", "scan", {"x": [(1, 2), (9000, 2_000_000)]}, others={"axis": 1}),
    "scan of rows": Case("y = CumSum(x, axis)", "scan", {"x": [(3, 4000), 500]}, others={"axis": 1}),
    "sort in workgroups": top("sort", (2, 2000), 200, 200),
    "selection": top("select", (1, 16), (5000, 50_000), 40),
    "radix sort": top("radix", (1, 16), 20_000, 20_000),
    "scatter": Case(
        """spread = Mul(where, scale) at = Cast<to = 7>(spread)
        y = ScatterElements<axis = 1, reduction = "add">(x, at, updates)""",
        "accumulate",
        {"x": [(2, 50), 2000], "where": [(2, 50), (300, 4000)], "updates": [(2, 50), (300, 4000)]},
        others={"scale": np.float32(200)},
    ),
    "recurrence": Case(
        "y = LSTM<hidden_size = 64>(x, w, r)",
        "recur",
        {"x": [(3, 12), (2, 300), 16], "w": [1, 256, 16], "r": [1, 256, 64]},
        weights="w r",
    ),
}


def declared(name, array):
    kind = helper.tensor_dtype_to_string(helper.np_dtype_to_tensor_dtype(array.dtype)).removeprefix("TensorProto.")
    return f"{kind.lower()}{list(array.shape)} {name}"


@pytest.fixture(params=["dawn", "wgpu-core"])
def providers(request, device_named):
    """With every feature and with none. A CPU's imitation of matrix units takes too long to compile."""
    slow = request.param == "dawn" and is_software(device_named("dawn"))
    return device_named("dawn-core" if slow else request.param)


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_every_time(name, providers, monkeypatch):
    monkeypatch.setattr(join, "MAX_STEPS", CASES[name].steps)
    case, on_gpu, context = CASES[name], not is_software(providers), context_of(providers)
    turns = [
        {
            tensor: normal(*(d if isinstance(d, int) else d[on_gpu] for d in shape), dtype=case.dtype, seed=seed + k)
            for k, (tensor, shape) in enumerate(case.shapes.items())
        }
        for seed in (0, 10)
    ]
    constants = case.others | {tensor: turns[0][tensor] for tensor in case.weights.split()}
    turns = [{tensor: x for tensor, x in turn.items() if tensor not in constants} for turn in turns]

    def opened(feeds, outputs, nodes):
        inputs = ", ".join(declared(*feed) for feed in feeds.items())
        data = model(f"({inputs}) => ({outputs}) {{ {nodes} }}", 26, single=np.float32([0]), **constants)
        return wgrt.InferenceSession(data, providers=providers)

    plain, word = opened(turns[0], "y", case.nodes), np.dtype(case.dtype.replace("f", "u"))
    kernels = " ".join(kernels_run(plain, turns[0]))
    assert re.search(case.kernel, kernels) and ("units" in kernels) == (
        case.dtype == "f2" and bool(context.caps.matrix)
    )
    for turn in turns:
        turn["first"] = plain.run(None, turn)[0].view(word)
    session = opened(turns[0], "y, verdict", case.nodes + COMPARE.format(word=helper.np_dtype_to_tensor_dtype(word)))

    def repeat(times):
        placed = [{n: wgrt.OrtValue._placed(x, context)._array for n, x in turn.items()} for turn in turns]
        for number in range(times):
            session._plans.run(placed[number % 2], {1: False} if number % 100 == 99 or number == times - 1 else {})

    repeat(1000 if on_gpu else 4)
    turns[0]["first"].flat[-1] ^= 1
    with pytest.raises(wgrt.InvalidArgument, match="'verdict'"):  # so one bit in an early run would have shown
        repeat(2)
