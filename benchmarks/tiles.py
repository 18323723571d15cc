"""Time candidate tiles over a spread of shapes. The rules that choose among them come from its output.

    python benchmarks/tiles.py [f32] [f16] [q4f16] [i8] [attention-f32] [attention-f16]

Prints microseconds of GPU time, a row for each tile and a column for each shape. `rule` is what wgrt chooses.
Every tile's results are compared with the rule's.
"""

import os
import sys
import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np
import onnx
from onnx import helper, numpy_helper

import wgrt
from wgrt.device.timing import collecting
from wgrt.kernels.attention import choose as attention
from wgrt.kernels.matmul import core, halves, integers, on_units, tiles

PRODUCTS = [  # rows, depth, columns
    *[(16, 384, 1152), (16, 1536, 384), (128, 768, 2304), (128, 768, 768), (128, 3072, 768), (512, 384, 384)],
    *[(512, 1536, 384), (512, 384, 1536), (1500, 1536, 384), (1500, 384, 1536), (4096, 384, 384), (4096, 768, 768)],
    *[(4096, 768, 3072), (4096, 3072, 768), (4096, 4096, 4096), (100352, 64, 256), (25600, 96, 48)],
]
CONVOLUTIONS = [  # batch, channels, edge, filters, kernel, stride
    *[(1, 64, 56, 64, 3, 1), (1, 256, 14, 256, 3, 1), (1, 512, 7, 512, 3, 1), (32, 64, 56, 64, 3, 1)],
    *[(32, 256, 14, 256, 3, 1), (32, 512, 7, 512, 3, 1), (32, 3, 224, 64, 7, 2), (1, 96, 160, 24, 3, 1)],
]
HEADS = [(12, 16, 32), (12, 128, 64), (48, 64, 32), (384, 128, 32), (192, 256, 64), (192, 197, 64), (6, 1500, 64)]
HEADS += [(32, 1024, 128)]  # heads in all, length, head size

os.environ["WGRT_CACHE"] = "off"  # a cached plan would hold the rule's tile
WARM_UP = 0.4  # seconds; the GPU lowers its clocks while shaders compile
F, H, U, Q, A = core.Tile, halves.Tile, on_units.Tile, integers.Tile, attention.core.Tile
M = attention.on_units.Tile
ON_UNITS = [M(64, 64), M(64, 32), M(32, 32), M(32, 64), M(128, 32), M(128, 64), M(16, 64)]
CANDIDATES = {
    "f32": [
        *[
            F(128, 128, 8, 8, 8),
            F(128, 128, 16, 8, 8),
            F(128, 128, 8, 16, 8),
            F(128, 64, 8, 8, 8),
            F(128, 64, 16, 8, 8),
        ],
        *[F(64, 128, 16, 8, 8), F(64, 64, 16, 8, 8), F(64, 64, 16, 8, 4), F(64, 64, 32, 8, 8, 2), F(64, 64, 16, 4, 4)],
        *[F(128, 16, 16, 4, 4), F(128, 32, 16, 8, 4), F(64, 32, 32, 8, 4, 2), F(32, 64, 32, 8, 4, 4)],
        *[F(32, 32, 32, 4, 4, 4), F(32, 32, 64, 4, 4, 4), F(32, 32, 64, 8, 4, 8), F(16, 32, 128, 4, 4, 8)],
        *[F(16, 16, 128, 4, 4, 16), H(128, 128, 32, 2, 4), H(128, 128, 32, 2, 8), H(128, 64, 32, 4, 2)],
        *[H(64, 128, 32, 2, 4), H(64, 64, 64, 2, 4)],
    ],
    "f16": [
        *[U(128, 128, 32, 2, 2), U(128, 128, 32, 2, 4), U(128, 128, 64, 2, 4), U(128, 256, 32, 2, 4)],
        *[U(256, 128, 32, 4, 2), U(128, 64, 64, 2, 2), U(64, 64, 32, 2, 2), U(64, 64, 128, 2, 2, 2)],
        *[U(64, 32, 128, 2, 1, 4), U(32, 64, 128, 1, 2, 4), U(32, 32, 128, 1, 1, 4), U(32, 32, 256, 1, 1, 8)],
    ],
    "i8": [
        *[F(128, 64, 8, 8, 8), F(64, 64, 16, 8, 4), F(32, 32, 32, 4, 4, 4), Q(128, 256, 32, 2, 4)],
        *[Q(128, 128, 64, 2, 4), Q(128, 128, 32, 2, 4), Q(128, 64, 64, 4, 2), Q(64, 64, 128, 2, 2, 2)],
    ],
    "attention-f32": [
        *[A(64, 32, 8, 4), A(64, 32, 8, 8), A(32, 32, 8, 4), A(32, 32, 8, 2), A(32, 64, 8, 4), A(32, 64, 16, 4)],
        *[A(48, 64, 16, 6), A(64, 16, 4, 4), A(16, 64, 16, 2), A(16, 32, 8, 2), A(16, 32, 8, 1)],
        *ON_UNITS,
    ],
    "attention-f16": ON_UNITS,
}
CANDIDATES["q4f16"] = CANDIDATES["f16"]


def build(family):
    """One model that holds every shape of a family, its inputs, and the name of each shape."""
    dtype, rng = {"16": np.float16, "32": np.float32, "i8": np.int8}[family[-2:]], np.random.default_rng(0)
    suffix = "Integer" * (family == "i8")
    nodes, feeds, weights, labels = [], {}, {}, []

    def draw(table, shape, scale=1.0):
        name = f"t{len(feeds) + len(weights)}"
        table[name] = (rng.standard_normal(shape, np.float32) * (20 if suffix else scale)).astype(dtype)
        return name

    def add(op, inputs, shape=None, **attributes):
        labels.extend(["x".join(map(str, shape))] if shape else [])
        nodes.append(helper.make_node(op, inputs, [labels[-1] if shape else f"n{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    for shape in HEADS if family.startswith("attention") else []:
        keys = add("Transpose", [draw(feeds, shape)], perm=[0, 2, 1])
        scores = add("MatMul", [draw(feeds, shape, 0.2), keys])
        add("MatMul", [add("Softmax", [scores]), draw(feeds, shape)], shape)
    for m, k, n in [] if labels else PRODUCTS:
        if family.startswith("q4"):
            weights[codes := f"codes{len(nodes)}"] = rng.integers(0, 256, (n, k // 32, 16), np.uint8)
            operands = [draw(feeds, (m, k)), codes, draw(weights, (n, k // 32), 0.01)]
            add("MatMulNBits", operands, (m, k, n), domain="com.microsoft", K=k, N=n, block_size=32)
        else:
            add("MatMul" + suffix, [draw(feeds, (m, k)), draw(weights, (k, n), 0.05)], (m, k, n))
    for shape in [] if family.startswith(("attention", "q4")) else CONVOLUTIONS:
        batch, channels, edge, filters, kernel, stride = shape
        operands = [
            draw(feeds, (batch, channels, edge, edge)),
            draw(weights, (filters, channels, kernel, kernel), 0.05),
        ]
        add("Conv" + suffix, operands, shape, pads=[kernel // 2] * 4, strides=[stride] * 2)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    graph = helper.make_graph(
        nodes,
        family,
        [helper.make_tensor_value_info(name, kind, array.shape) for name, array in feeds.items()],
        [onnx.ValueInfoProto(name=label) for label in labels],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=opsets).SerializeToString(), feeds, labels


def forcing(tile):
    """Make the rules choose this tile wherever it fits."""
    if isinstance(tile, A | M):
        rule = attention.ladder_of

        def choose(kernel, caps):
            layout = attention.layout_of(kernel, tile, caps)
            return [(0, layout)] if layout else rule(kernel, caps)

        return patch.object(attention, "ladder_of", choose)
    return patch.object(tiles, "for_matmul", lambda kernel, caps: [(0, tile)]) if tile else nullcontext()


def sweep(family):
    model, feeds, labels = build(family)
    feeds = {name: wgrt.OrtValue.ortvalue_from_numpy(array, "webgpu") for name, array in feeds.items()}
    print(family, *labels)
    expected = None
    for tile in [None, *CANDIDATES[family]]:
        with forcing(tile):
            session = wgrt.InferenceSession(model)
        runs, start = [], time.perf_counter()
        while time.perf_counter() < start + WARM_UP:
            session._run([(label, True) for label in labels], feeds)
        for _ in range(5):
            with collecting() as timings:
                results = session._run([(label, True) for label in labels], feeds)
            tiled = [(x.dispatch.origins, x.seconds) for x in timings if x.dispatch.name != "map"]
            runs.append([sum(s for origins, s in tiled if any(repr(x) in o for o in origins)) for x in labels])
        samples = [result.read().reshape(-1)[::997].astype(np.float64) for result in results]
        expected = expected or samples
        error = max(np.linalg.norm(a - b) / np.linalg.norm(b) for a, b in zip(samples, expected))
        name = ",".join(map(str, vars(tile).values())) if tile else "rule"
        print(f"{name:20}", *(f"{1e6 * s:4.0f}" for s in np.min(runs, 0)), "" if error < 2e-3 else f"WRONG {error}")


if __name__ == "__main__":
    for name in sys.argv[1:] or CANDIDATES:
        sweep(name)
