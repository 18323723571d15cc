"""The operators of ONNX Runtime's optimiser and quantiser: alone, and in the models that those tools write."""

import numpy as np
import onnx
import onnxruntime
import pytest
from helpers import assert_close, check, model
from onnxruntime import quantization
from ops.nodes import Fixed, compare, integers, normal, run

MS = "com.microsoft."


def test_activations(device, rng):
    x, bias = 3 * normal(rng, 2, 5, 8), Fixed(normal(rng, 8))
    compare(device, MS + "Gelu", x)
    compare(device, MS + "BiasGelu", x, bias)
    compare(device, MS + "FastGelu", x, bias)
    compare(device, MS + "QuickGelu", x, alpha=1.3)


@pytest.mark.parametrize("flags", ["0000", "1100", "0110", "1011"])
def test_fused_matmul(device, rng, flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], map(int, flags)))
    compare(device, MS + "FusedMatMul", *normal(rng, 2, 3, 3, 3, 3), alpha=0.5, **attributes)


def test_fused_gemm(device, rng):
    inputs = normal(rng, 5, 4), Fixed(normal(rng, 6, 4)), Fixed(normal(rng, 6))
    compare(device, MS + "FusedGemm", *inputs, transB=1, activation="LeakyRelu", activation_alpha=0.3)
    compare(device, MS + "FusedGemm", *inputs, transB=1, activation="Selu", activation_alpha=0.3, activation_gamma=2.0)


@pytest.mark.parametrize(
    ("name", "parameters"), [("Relu", None), ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4]), ("LeakyRelu", [0.2])]
)
def test_fused_conv(device, rng, name, parameters):
    inputs = normal(rng, 1, 4, 5, 5), Fixed(normal(rng, 6, 4, 3, 3)), Fixed(normal(rng, 6)), normal(rng, 1, 6, 5, 5)
    compare(device, MS + "FusedConv", *inputs, pads=[1] * 4, activation=name, activation_params=parameters)


def test_skip_norms(device, rng):
    (x, skip), (scale, shift, bias) = normal(rng, 2, 2, 5, 12), map(Fixed, normal(rng, 3, 12))
    compare(device, MS + "SkipLayerNormalization", x, skip, scale, shift, bias, outputs=4)
    compare(device, MS + "SkipLayerNormalization", x, skip[0], scale)
    compare(device, MS + "SkipSimplifiedLayerNormalization", x, skip, scale, bias, outputs=4)


def test_embed_layer_norm(device, rng):
    ids, segment_ids, places = (rng.integers(n, size=(2, 5), dtype="i4") for n in (30, 2, 9))
    words, positions, segments = (Fixed(normal(rng, n, 8)) for n in (30, 9, 2))
    norm, mask = list(map(Fixed, normal(rng, 2, 8))), np.int32(np.arange(5) < [[3], [5]])
    compare(
        device, MS + "EmbedLayerNormalization", ids, segment_ids, words, positions, segments, *norm, mask, outputs=3
    )
    compare(device, MS + "EmbedLayerNormalization", ids, None, words, positions, None, *norm, None, places, outputs=2)
    tables = [Fixed(integers(rng, "u1", *shape)) for shape in ((30, 8), (9, 8), (2, 8), (8,), (8,))]
    scales, zeros = map(Fixed, rng.uniform(0.01, 0.02, 5).astype("f4")), map(Fixed, integers(rng, "u1", 5))
    compare(device, MS + "QEmbedLayerNormalization", ids, segment_ids, *tables, mask, *scales, *zeros, outputs=2)


def test_operators_that_the_cpu_provider_lacks(device, rng):
    x, (scale, shift, bias), skip = normal(rng, 2, 3, 5, 6), normal(rng, 3, 6), normal(rng, 2, 6)
    total = x + bias + skip[:, None, None]
    groups = total.reshape(2, 15, 3, 2)
    y = ((groups - groups.mean((1, 3), keepdims=True)) / np.sqrt(groups.var((1, 3), keepdims=True) + 1e-5)).reshape(
        x.shape
    )
    y = y * scale + shift
    (got,) = run(
        device, MS + "GroupNorm", np.moveaxis(total, 3, 1), scale, shift, groups=3, activation=0, channels_last=0
    )
    assert_close(got, np.moveaxis(y, 3, 1))
    got, summed = run(device, MS + "SkipGroupNorm", x, scale, shift, skip, bias, groups=3, activation=1, outputs=2)
    assert_close(got, y / (1 + np.exp(-y)))
    assert_close(summed, total)
    left, gate = np.split(x[0] + bias, 2, -1)
    assert_close(run(device, MS + "BiasSplitGelu", x[0], bias)[0], left * run(device, "Gelu", gate)[0])


def parameters(rng, dtype, low=0.02):
    return Fixed(np.float32(rng.uniform(low, 2 * low))), Fixed(integers(rng, dtype))


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_qlinear(device, rng, dtype):
    a, b = ((integers(rng, dtype, *shape), *parameters(rng, dtype)) for shape in ((2, 3, 5, 4), (2, 3, 5, 4)))
    result, unit = (
        parameters(rng, dtype, 0.05),
        (Fixed(np.float32(1 / 256)), Fixed(np.dtype(dtype).type(np.iinfo(dtype).min))),
    )
    compare(device, MS + "QLinearAdd", *a, *b, *result)
    compare(device, MS + "QLinearMul", *a, *b, *result)
    compare(device, MS + "QLinearSigmoid", *a, *unit)
    compare(device, MS + "QLinearLeakyRelu", *a, *result, alpha=0.2)
    compare(device, MS + "QLinearWhere", a[0] > b[0], *a, *b, *result)
    compare(device, MS + "QLinearConcat", *result, *a, *b, *a, axis=1)
    for last in (0, 1):
        compare(device, MS + "QLinearGlobalAveragePool", *a, *result, channels_last=last)
        compare(device, MS + "QLinearAveragePool", *a, *result, kernel_shape=[3, 2], pads=[1] * 4, channels_last=last)
    compare(device, MS + "NhwcMaxPool", a[0], kernel_shape=[2, 2], strides=[1, 2])


@pytest.mark.parametrize("opset", [11, 13])
def test_qlinear_softmax(device, rng, opset):
    graph = f"(uint8[2,5,3] x) => (uint8[2,5,3] y) {{ y = {MS}QLinearSoftmax<axis=1, opset={opset}>(x, s, z, t, z) }}"
    data = model(graph, s=np.float32(0.02), t=np.float32(1 / 256), z=np.uint8(0))
    check(data, {"x": integers(rng, "u1", 2, 5, 3)}, providers=device)


@pytest.mark.parametrize("columns", [(), (6,)])
def test_quantised_products(device, rng, columns):
    a, (a_scale, a_zero), b = integers(rng, "u1", 5, 40), parameters(rng, "u1"), Fixed(integers(rng, "u1", 40, 6))
    b_scale, b_zero = Fixed(rng.uniform(0.01, 0.02, columns).astype("f4")), Fixed(integers(rng, "u1", *columns))
    bias = Fixed(normal(rng, 6))
    compare(device, MS + "MatMulIntegerToFloat", a, b, a_scale, b_scale, a_zero, b_zero, bias)
    compare(device, MS + "DynamicQuantizeMatMul", normal(rng, 2, 5, 40), b, b_scale, b_zero, bias)
    inputs = a.T.copy(), a_scale, a_zero, b, b_scale, b_zero, Fixed(integers(rng, "i2", 6).astype("i4"))
    compare(device, MS + "QGemm", *inputs, transA=1, alpha=0.5)
    compare(device, MS + "QGemm", *inputs, *parameters(rng, "u1", 1), transA=1)


ENCODER = """(float[batch,6,16] x) => (float[batch,6,16] y) {
    q = MatMul(x, wq)  k = MatMul(x, wk)  v = MatMul(x, wv)
    kt = Transpose<perm=[0,2,1]>(k)  s = MatMul(q, kt)  scaled = Div(s, four)  p = Softmax(scaled)  mixed = MatMul(p, v)
    o = MatMul(mixed, wo)  ob = Add(o, bias)  skip = Add(ob, x)  n = LayerNormalization(skip, gamma, beta)
    h = MatMul(n, wh)  hb = Add(h, bias)
    d = Div(hb, root)  e = Erf(d)  e1 = Add(e, one)  m = Mul(hb, e1)  g = Mul(m, half)
    gate = Sigmoid(g)  y = Mul(g, gate)
}"""
# Means are over odd counts, so that a quantised one is never a tie that the order of its sum decides.
VISION = """(float[batch,3,15,15] x) => (float[batch,5] y) {
    c = Conv<pads=[1,1,1,1]>(x, w1, b1)  r = Relu(c)
    d = Conv<pads=[1,1,1,1], group=8>(r, w2, b1)  l = LeakyRelu(d)  a = Add(l, r)
    gate = Sigmoid(a)  m = Mul(a, gate)
    p = MaxPool<kernel_shape=[3,3], strides=[3,3]>(m)  q = AveragePool<kernel_shape=[3,3], strides=[3,3]>(m)
    j = Concat<axis=1>(p, q)  g = GlobalAveragePool(j)  f = Flatten(g)  s = Gemm<transB=1>(f, w3, b3)  y = Tanh(s)
}"""


@pytest.fixture(params=["encoder", "vision"])
def network(request, rng, tmp_path):
    """The path of a model, and its feeds."""
    if request.param == "encoder":
        shapes = dict.fromkeys(["wq", "wk", "wv", "wo", "wh"], (16, 16)) | dict.fromkeys(
            ["bias", "gamma", "beta"], (16,)
        )
        numbers = {"four": 4, "root": 2**0.5, "one": 1, "half": 0.5}
        graph, x = ENCODER, normal(rng, 2, 6, 16)
    else:
        shapes, numbers = {"w1": (8, 3, 3, 3), "b1": (8,), "w2": (8, 1, 3, 3), "w3": (5, 16), "b3": (5,)}, {}
        graph, x = VISION, normal(rng, 2, 3, 15, 15)
    weights = {name: normal(rng, *shape) / 4 for name, shape in shapes.items()}
    path = tmp_path / "model.onnx"
    path.write_bytes(model(graph, opset=17, **weights, **{name: np.float32(n) for name, n in numbers.items()}))
    return path, {"x": x}


def optimised(path):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = str(path.with_name("optimised.onnx"))
    onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    return path.with_name("optimised.onnx")


def test_an_optimised_model(device, network):
    path, feeds = network
    path = optimised(path)
    assert sum(node.domain == "com.microsoft" for node in onnx.load(path).graph.node) >= 3
    check(path.read_bytes(), feeds, providers=device)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self, feeds):
        self._feeds = iter([feeds])

    def get_next(self):
        return next(self._feeds, None)


@pytest.mark.parametrize("style", ["dynamic", "QOperator", "QDQ"])
def test_a_quantised_model(device, network, style):
    path, feeds = network
    quantised, unsigned = path.with_name("quantised.onnx"), quantization.QuantType.QUInt8
    if style == "dynamic":
        quantization.quantize_dynamic(path, quantised, weight_type=unsigned)
    else:
        options = {
            "quant_format": quantization.QuantFormat[style],
            "activation_type": unsigned,
            "weight_type": unsigned,
        }
        quantization.quantize_static(path, quantised, Calibration(feeds), per_channel=style == "QDQ", **options)
    check(quantised.read_bytes(), feeds, providers=device)
    check(optimised(quantised).read_bytes(), feeds, providers=device)
