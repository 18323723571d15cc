"""Write a 4-bit model with the shape of a 7B Llama and drawn weights, laid out as onnxruntime-genai exports it.

    python benchmarks/make_llama.py OUT_DIR [--layers N]

The graph goes to OUT_DIR/llama7b-q4f16.onnx and the weights, 3.7 GB at 32 layers, to a file beside it. Every matrix is
cut from one block of random bytes at a place of its own, so writing takes little time and memory.
"""

import argparse
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

NAME = "llama7b-q4f16.onnx"
HIDDEN, INNER, HEADS, HEAD, VOCABULARY, CONTEXT, BLOCK = 4096, 11008, 32, 128, 32000, 8192, 32
EPSILON = 1e-5
CODE_DEVIATION = 4.3  # Of a code less its zero point.
PAGE = 4096


class Writer:
    """Collects a graph's nodes and streams its weights to an open file."""

    def __init__(self, file):
        self.file, self.nodes, self.weights = file, [], []
        self.rng = np.random.default_rng(0)
        # Codes of 1 to 15 centre on the zero point, 8. The pool's odd length keeps rows from repeating.
        low, high = self.rng.integers(1, 16, (2, (1 << 23) + 9), np.uint8)
        self.codes = low | high << 4
        self.spread = self.rng.uniform(0.5, 1.5, (1 << 20) + 7).astype(np.float32)

    def pieces(self, pool, count):
        """`count` items of the pool, going round from a random place."""
        start = int(self.rng.integers(len(pool)))
        while count:
            piece = pool[start : start + count]
            yield piece
            start, count = 0, count - len(piece)

    def external(self, name, kind, shape, pieces):
        self.file.write(bytes(-self.file.tell() % PAGE))
        offset = self.file.tell()
        length = sum(self.file.write(piece.data) for piece in pieces)
        tensor = TensorProto(name=name, data_type=kind, dims=shape, data_location=TensorProto.EXTERNAL)
        for key, value in ("location", Path(self.file.name).name), ("offset", offset), ("length", length):
            tensor.external_data.add(key=key, value=str(value))
        self.weights.append(tensor)
        return name

    def half(self, name, array):
        return self.external(name, TensorProto.FLOAT16, array.shape, [array.astype(np.float16)])

    def integers(self, name, value):
        return self.node("Constant", name, [], value=numpy_helper.from_array(np.array(value, np.int64)))

    def node(self, op, name, inputs, outputs=None, **attributes):
        outputs = outputs or [f"{name}/output_0"]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0]

    def matrix(self, name, k, n):
        """The codes and scales of a matrix that keeps its input's size."""
        blocks, scale = k // BLOCK, 1 / (CODE_DEVIATION * k**0.5)
        codes = self.pieces(self.codes, n * k // 2)
        scales = ((piece * scale).astype(np.float16) for piece in self.pieces(self.spread, n * blocks))
        return [
            self.external(f"{name}.MatMul.weight_Q4", TensorProto.UINT8, [n, blocks, BLOCK // 2], codes),
            self.external(f"{name}.MatMul.weight_scales", TensorProto.FLOAT16, [n, blocks], scales),
        ]

    def project(self, name, x, k, n, matrix=None, outputs=None):
        inputs = [x, *(matrix or self.matrix(name, k, n))]
        settings = {"K": k, "N": n, "accuracy_level": 4, "bits": 4, "block_size": BLOCK}
        return self.node("MatMulNBits", name, inputs, outputs, domain="com.microsoft", **settings)

    def gain(self, name):
        return self.half(f"{name}.weight", self.rng.uniform(0.8, 1.2, HIDDEN))

    def skip_norm(self, name, residual, x, last=False):
        """The normalised sum and the sum itself."""
        outputs = [f"{name}/output_0", "", "", f"{name}/output_3"]
        inputs = [residual, x, self.gain(name)]
        kept = outputs[:1] if last else outputs
        self.node("SkipSimplifiedLayerNormalization", name, inputs, kept, domain="com.microsoft", epsilon=EPSILON)
        return outputs[0], outputs[3]


def lengths(w):
    """Each sequence's last position and the mask's width, as GroupQueryAttention takes them."""
    one = w.integers("ones", [1])
    count = w.node("ReduceSum", "mask.count", ["attention_mask", one], keepdims=0)
    last = w.node("Sub", "mask.last", [count, one])
    shape = w.node("Shape", "mask.shape", ["attention_mask"])
    width = w.node("Gather", "mask.width", [shape, w.integers("one", 1)], axis=0)
    return [w.node("Cast", f"{x}/Cast", [x], to=TensorProto.INT32) for x in (last, width)]


def attention(w, layer, x, shared):
    name = f"model.layers.{layer}.attn"
    packed = w.project(f"{name}.qkv_proj", x, HIDDEN, 3 * HIDDEN)
    mixed = w.node(
        "GroupQueryAttention",
        name,
        [packed, "", "", f"past_key_values.{layer}.key", f"past_key_values.{layer}.value", *shared],
        [f"{name}/output_0", f"present.{layer}.key", f"present.{layer}.value"],
        domain="com.microsoft",
        num_heads=HEADS,
        kv_num_heads=HEADS,
        scale=HEAD**-0.5,
        local_window_size=-1,
        softcap=0.0,
        do_rotary=1,
        rotary_interleaved=0,
    )
    return w.project(f"{name}.o_proj", mixed, HIDDEN, HIDDEN)


def feed_forward(w, layer, x):
    name = f"model.layers.{layer}.mlp"
    gate = w.project(f"{name}.gate_proj", x, HIDDEN, INNER)
    up = w.project(f"{name}.up_proj", x, HIDDEN, INNER)
    active = w.node("Mul", f"{name}.act_fn.Mul", [gate, w.node("Sigmoid", f"{name}.act_fn.Sigmoid", [gate])])
    return w.project(f"{name}.down_proj", w.node("Mul", f"{name}.Mul", [active, up]), INNER, HIDDEN)


def decoder(w, layers):
    angles = np.outer(np.arange(CONTEXT), 10000.0 ** (-np.arange(0, HEAD, 2) / HEAD))
    shared = [*lengths(w), w.half("cos_cache", np.cos(angles)), w.half("sin_cache", np.sin(angles))]
    codes, scales = head = w.matrix("lm_head", HIDDEN, VOCABULARY)
    table = w.node("Reshape", "model.embed_tokens.table", [codes, w.integers("table_shape", [VOCABULARY, HIDDEN // 2])])
    settings = {"domain": "com.microsoft", "bits": 4, "block_size": BLOCK, "gather_axis": 0, "quantize_axis": 1}
    residual = w.node("GatherBlockQuantized", "model.embed_tokens", [table, "input_ids", scales], **settings)
    name = "model.layers.0.input_layernorm"
    x = w.node("SimplifiedLayerNormalization", name, [residual, w.gain(name)], epsilon=EPSILON, axis=-1, stash_type=1)
    for layer in range(layers):
        name = f"model.layers.{layer}.post_attention_layernorm"
        x, residual = w.skip_norm(name, residual, attention(w, layer, x, shared))
        last = layer == layers - 1
        name = f"model.layers.{layer + 1}.{'final_norm' if last else 'input'}_layernorm"
        x, residual = w.skip_norm(name, residual, feed_forward(w, layer, x), last)
    w.project("lm_head", x, HIDDEN, VOCABULARY, head, ["logits"])


def cache(prefix, length, layers):
    shape = ["batch_size", HEADS, length, HEAD]
    names = [f"{prefix}.{layer}.{part}" for part in ("key", "value") for layer in range(layers)]
    return [helper.make_tensor_value_info(name, TensorProto.FLOAT16, shape) for name in names]


def write(folder, layers):
    folder.mkdir(parents=True, exist_ok=True)
    with open(folder / f"{NAME}.data", "wb") as file:
        w = Writer(file)
        decoder(w, layers)
    inputs = [
        helper.make_tensor_value_info("input_ids", TensorProto.INT64, ["batch_size", "sequence_length"]),
        helper.make_tensor_value_info("attention_mask", TensorProto.INT64, ["batch_size", "total_sequence_length"]),
        *cache("past_key_values", "past_sequence_length", layers),
    ]
    outputs = [
        helper.make_tensor_value_info("logits", TensorProto.FLOAT16, ["batch_size", "sequence_length", VOCABULARY]),
        *cache("present", "total_sequence_length", layers),
    ]
    graph = helper.make_graph(w.nodes, "llama", inputs, outputs, w.weights)
    opsets = [helper.make_opsetid("", 22), helper.make_opsetid("com.microsoft", 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=10), folder / NAME)
    return folder / NAME


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, metavar="OUT_DIR")
    parser.add_argument("--layers", type=int, default=32)
    arguments = parser.parse_args()
    print(write(arguments.folder, arguments.layers))
