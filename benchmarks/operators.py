"""Each family of operators alone, small and large, beside ONNX Runtime's WebGPU provider and the memory's ceiling.

    python benchmarks/operators.py [WORD ...]

Only the cases whose names hold one of the words run. The inputs and outputs stay on the device. A run lasts until
the device has finished. The ceiling is the time in which a plain copy moves the bytes of the inputs and outputs.
Outputs are checked against the CPU provider.
"""

import multiprocessing
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from functools import cache, lru_cache, partial

import numpy as np
import onnx
from onnx import helper, numpy_helper

import wgrt
from wgrt.device.timing import collecting
from wgrt.tools import peer
from wgrt.tools.bench import repeat, timed

TOO_LONG = 5  # seconds of a run, which is then not repeated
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


def plain(op, *shapes, constant=(), **attributes):
    """Normal inputs of these shapes. A tuple among the constants is the shape of a normal weight."""
    return lambda: (
        op,
        1,
        attributes,
        [normal(*shape) for shape in shapes],
        [normal(*x, scale=0.1) if isinstance(x, tuple) else np.asarray(x) for x in constant],
    )


IMAGES, SQUARE, DOUBLE = (8, 64, 128, 128), (2896, 2896), np.float32([1, 1, 2, 2])
COPY = "Neg 2^25"
CASES = {
    COPY: plain("Neg", (1 << 25,)),
    "Add, small": plain("Add", (7, 33), (33,)),
    "Transpose, small": plain("Transpose", (33, 65)),
    "ReduceSum, small": plain("ReduceSum", (33, 65)),
    "Softmax, small": plain("Softmax", (7, 1000)),
    "MaxPool, small": plain("MaxPool", (1, 8, 28, 28), kernel_shape=[2, 2]),
    "Conv, small": plain("Conv", (1, 8, 28, 28), constant=[(16, 8, 3, 3)]),
    "MatMul, small": plain("MatMul", (7, 65), (65, 33)),
    "Add, odd rows": plain("Add", (2897, 2897), (2897,)),
    "Transpose of a matrix": plain("Transpose", SQUARE),
    "Transpose to channels last": plain("Transpose", IMAGES, perm=[0, 2, 3, 1]),
    "Concat of odd rows": plain("Concat", (2048, 2047), (2048, 2049), axis=1),
    "Pad, reflect": plain("Pad", IMAGES, constant=[[0, 0, 1, 1] * 2], mode="reflect"),
    "Gather of columns": plain("Gather", SQUARE, constant=[rng.permutation(2896)], axis=1),
    "ReduceSum of all": plain("ReduceSum", SQUARE),
    "ReduceSum of columns": plain("ReduceSum", SQUARE, constant=[[0]]),
    "ReduceMax of rows of 20": plain("ReduceMax", (400_000, 20), constant=[[1]]),
    "ArgMax of 8 rows": plain("ArgMax", (8, 2**20), axis=1),
    "ArgMax of channels": plain("ArgMax", IMAGES, axis=1),
    "Softmax of rows of 197": plain("Softmax", (40_000, 197)),
    "Softmax of rows of 50257": plain("Softmax", (160, 50257)),
    "Softmax of channels": plain("Softmax", IMAGES, axis=1),
    "InstanceNormalization": plain("InstanceNormalization", IMAGES, constant=[(64,), (64,)]),
    "GroupNormalization": plain("GroupNormalization", IMAGES, constant=[(64,), (64,)], num_groups=8),
    "MaxPool 3x3": plain("MaxPool", IMAGES, kernel_shape=[3, 3], pads=[1] * 4),
    "AveragePool 2x2": plain("AveragePool", IMAGES, kernel_shape=[2, 2], strides=[2, 2]),
    "Resize, linear": plain("Resize", (2, 64, 128, 128), constant=[np.float32([]), DOUBLE], mode="linear"),
    "Conv 3x3": plain("Conv", IMAGES, constant=[(64, 64, 3, 3)], pads=[1] * 4),
    "Conv 3x3 in 16 groups": plain("Conv", IMAGES, constant=[(64, 4, 3, 3)], pads=[1] * 4, group=16),
    "Conv 3x3 to 3 filters": plain("Conv", IMAGES, constant=[(3, 64, 3, 3)], pads=[1] * 4),
    "Conv 7x7, depthwise": plain("Conv", IMAGES, constant=[(64, 1, 7, 7)], pads=[3] * 4, group=64),
    "Conv 31, depthwise": plain("Conv", (8, 512, 2048), constant=[(512, 1, 31)], pads=[15] * 2, group=512),
    "ConvTranspose 4x4": plain("ConvTranspose", (2, 64, 128, 128), constant=[(64, 64, 4, 4)], strides=[2, 2]),
    "MatMul, odd": plain("MatMul", (2001, 2003), (2003, 2005)),
    "MatMul, long and thin": plain("MatMul", (32, 100_000), (100_000, 32)),
    "MatMul of many 3x3": plain("MatMul", (500_000, 3, 3), (500_000, 3, 3)),
    "MatMul, tall and thin": plain("MatMul", (200_003, 24), (24, 7)),
    "MatMul, batched": plain("MatMul", (96, 197, 65), (96, 65, 197)),
    "Gemm, right transposed": plain("Gemm", (2048, 2048), (2048, 2048), transB=1),
    "Gemm, left transposed": plain("Gemm", (2048, 2048), (2048, 2048), transA=1),
    "Gemm of one row, transposed": plain("Gemm", (1, 2048), (4096, 2048), transB=1),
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


@lru_cache(maxsize=1)
def opened(name, engine):
    """A function that makes a run and waits for it, with the inputs and outputs on the device."""
    data, feeds = build(*CASES[name]())
    ort = wgrt if engine == "wgrt" else peer.runtime()
    session = wgrt.InferenceSession(data) if engine == "wgrt" else peer.open_session(data, engine)
    binding = session.io_binding()

    def placed(array):
        host = ort.OrtValue.ortvalue_from_numpy(array)
        device = session.create_ortvalue_from_shape_and_type(list(array.shape), array.dtype.type, "webgpu")
        ort.copy_tensors([host], [device])
        return host, device

    inputs, (word, fence) = {key: placed(array)[1] for key, array in feeds.items()}, placed(np.zeros(4, np.float32))
    for key, value in inputs.items():
        binding.bind_ortvalue_input(key, value)
    for output in session.get_outputs():
        binding.bind_output(output.name, "webgpu")

    def run():
        session.run_with_iobinding(binding)
        if engine != "wgrt":  # it returns before the work is done
            ort.copy_tensors([fence], [word])

    first, _ = timed(run)
    return run, first, binding, data, feeds, inputs


def run_seconds(name, engine):
    run, first, *_ = opened(name, engine)
    return first if first > TOO_LONG else statistics.median(repeat(run, 0.1))


def kernel_seconds(name):
    run, *_ = opened(name, "wgrt")
    found = []
    for _ in range(3):
        with collecting() as timings:
            run()
        found.append(sum(x.seconds for x in timings))
    return min(found)


@cache
def seconds_per_byte():
    run_seconds(COPY, "wgrt")  # the GPU's clocks rise
    return kernel_seconds(COPY) / (8 << 25)


def agree(got, want):
    if got.shape != want.shape:
        return False
    if want.dtype.kind != "f":
        return np.array_equal(got, want)
    return np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)


def get_ready(name):
    opened(name, peer.WEBGPU)


def report(name, rival):
    """The rival has a process of its own, since it brings its own copy of a driver."""
    ready = rival.submit(get_ready, name)
    per_byte = seconds_per_byte()
    _, _, binding, data, feeds, _ = opened(name, "wgrt")
    got = binding.copy_outputs_to_cpu()
    right = all(map(agree, got, peer.open_session(data).run(None, feeds)))
    ceiling = sum(array.nbytes for array in (*feeds.values(), *got)) * per_byte
    theirs = np.nan if ready.exception() else rival.submit(run_seconds, name, peer.WEBGPU).result()
    times = theirs, run_seconds(name, "wgrt"), kernel_seconds(name), ceiling
    print(f"| {name}{'' if right else ' (WRONG)'} |", *(f"{1e3 * x:.3f} |" for x in times), flush=True)
    return right


if __name__ == "__main__":
    print("| case | their run (ms) | our run (ms) | our kernels (ms) | ceiling (ms) |\n| --- |" + " ---: |" * 4)
    chosen = [name for name in CASES if any(word in name for word in sys.argv[1:] or [""])]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        sys.exit(sum(not report(name, pool) for name in chosen))
