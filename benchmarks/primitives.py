"""The operators that scan, sort, scatter or recur, beside ONNX Runtime's CPU provider. Outputs are checked.

    python benchmarks/primitives.py [WORD ...]

Only the cases whose names hold one of the words run. A call includes the transfers to and from the host; the kernels'
time does not.
"""

import statistics
import sys
import time
from collections import Counter
from functools import partial

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

import wgrt

rng = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return rng.standard_normal(shape, np.float32) * np.float32(scale)


def whole(high, *shape):
    return rng.integers(0, high, shape, np.int32)


# A case gives an operator, its number of outputs, its attributes, its fed inputs, and the constant ones after them.


def cumsum(axis, *shape):
    return "CumSum", 1, {}, [(whole(3, *shape) - 1).astype(np.float32)], [np.array(axis)]


def top_k(k, *shape):
    return "TopK", 2, {}, [normal(*shape)], [np.array([k])]


def non_zero(*shape):
    return "NonZero", 1, {}, [whole(10, *shape) == 0], []


def unique(length):
    return "Unique", 4, {}, [whole(length // 16, length).astype(np.int64)], []


def scatter_rows(reduction, slots, count, width):
    rows = rng.permutation(slots)[:count, None]
    return "ScatterND", 1, {"reduction": reduction}, [normal(slots, width), rows, normal(count, width)], []


def scatter_sums(slots, count):
    return "ScatterElements", 1, {"reduction": "add"}, [normal(slots), whole(slots, count), normal(count)], []


def suppress(classes, count):
    corner = rng.uniform(0, 600, (1, count, 2))
    boxes = np.concatenate([corner, corner + rng.uniform(20, 120, corner.shape)], 2).astype(np.float32)
    limits = [np.array([100]), np.float32([0.5]), np.float32([1.5])]
    return "NonMaxSuppression", 1, {}, [boxes, normal(1, classes, count)], limits


def recurrent(op, steps, batch, units):
    weights = [normal(2, {"GRU": 3, "LSTM": 4}[op] * units, units, scale=units**-0.5) for _ in range(2)]
    return op, 2, {"hidden_size": units, "direction": "bidirectional"}, [normal(steps, batch, units)], weights


CASES = {
    "CumSum 1000": partial(cumsum, 0, 1000),
    "CumSum 2^24": partial(cumsum, 0, 2**24),
    "CumSum 4096x4096, rows": partial(cumsum, 1, 4096, 4096),
    "CumSum 4096x4096, columns": partial(cumsum, 0, 4096, 4096),
    "TopK 8 of 4096x64": partial(top_k, 8, 4096, 64),
    "TopK 50 of 150000": partial(top_k, 50, 1, 150_000),
    "TopK 10 of 64x100000": partial(top_k, 10, 64, 100_000),
    "TopK all of 250x4000": partial(top_k, 4000, 250, 4000),
    "TopK all of 2^21": partial(top_k, 2**21, 1, 2**21),
    "NonZero 100": partial(non_zero, 1, 100),
    "NonZero 4096x4096": partial(non_zero, 4096, 4096),
    "Unique 2^18": partial(unique, 2**18),
    "ScatterND 16 rows in 100x64": partial(scatter_rows, "none", 100, 16, 64),
    "ScatterND 8192 rows in 32768x512": partial(scatter_rows, "none", 32768, 8192, 512),
    "ScatterND add 8192 rows in 32768x512": partial(scatter_rows, "add", 32768, 8192, 512),
    "ScatterElements add 2^21 in 2^20": partial(scatter_sums, 2**20, 2**21),
    "ScatterElements add 2^20 in 16": partial(scatter_sums, 16, 2**20),
    "NonMaxSuppression 1x300": partial(suppress, 1, 300),
    "NonMaxSuppression 80x8400": partial(suppress, 80, 8400),
    "LSTM 1 step of 1x128": partial(recurrent, "LSTM", 1, 1, 128),
    "LSTM 500 steps of 1x256": partial(recurrent, "LSTM", 500, 1, 256),
    "LSTM 100 steps of 64x256": partial(recurrent, "LSTM", 100, 64, 256),
    "GRU 500 steps of 8x128": partial(recurrent, "GRU", 500, 8, 128),
}


def build(op, outputs, attributes, fed, constant):
    """The bytes of a model of one node, and its feeds."""
    feeds = {f"x{k}": x for k, x in enumerate(fed)}
    weights = [numpy_helper.from_array(x, f"w{k}") for k, x in enumerate(constant)]
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(op, [*feeds, *(weight.name for weight in weights)], results, **attributes)
    inputs = [
        helper.make_tensor_value_info(n, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for n, x in feeds.items()
    ]
    graph = helper.make_graph([node], op, inputs, list(map(helper.make_empty_tensor_value_info, results)), weights)
    proto = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])
    return onnx.shape_inference.infer_shapes(proto).SerializeToString(), feeds


def timed(session, feeds):
    """The outputs, and the median seconds of the calls after the first."""
    outputs, calls = session.run(None, feeds), []
    while sum(calls) < 0.05:
        start = time.perf_counter()
        session.run(None, feeds)
        calls.append(time.perf_counter() - start)
    return outputs, statistics.median(calls)


def agree(got, want):
    if got.shape != want.shape:
        return False
    return np.array_equal(got, want) or (want.dtype.kind == "f" and np.allclose(got, want, rtol=1e-5, atol=1e-5))


def report(name):
    data, feeds = build(*CASES[name]())
    session = wgrt.InferenceSession(data)
    got, ours = timed(session, feeds)
    want, theirs = timed(onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"]), feeds)
    timings, kernels = [], Counter()
    session._run([(output.name, True) for output in session.get_outputs()], feeds, timings)
    for dispatch, seconds in timings:
        kernels[dispatch.name] += seconds
    right = all(map(agree, got, want))
    slowest = ", ".join(f"{kernel} {1e3 * seconds:.3f}" for kernel, seconds in kernels.most_common(3))
    print(
        f"{name:37}{'ok' if right else 'WRONG':>6}{1e3 * theirs:10.3f}{1e3 * ours:10.3f}"
        f"{1e3 * kernels.total():10.3f}{len(timings):4}  {slowest}",
        flush=True,
    )
    return right


if __name__ == "__main__":
    print(f"{'milliseconds':43}{'CPU':>10}{'call':>10}{'kernels':>10}{'n':>4}  slowest")
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    sys.exit(sum(not report(name) for name in chosen))
