"""A node that breaks its operator's rules is refused at load, by name."""

import numpy as np
import pytest
from ops.nodes import Fixed, one_node, run

import wgrt

X, W = np.zeros((1, 4, 6, 6), "f4"), Fixed(np.zeros((4, 4, 3, 3), "f4"))
BYTES, ONE, TWICE = X.astype("u1"), Fixed(np.float32(1)), Fixed(np.float32([1, 1, 2, 2]))
REGIONS = np.zeros((2, 4), "f4"), np.zeros(2, "i8")


def case(op_type, *inputs, **attributes):
    return pytest.param(op_type, inputs, attributes, id="-".join([op_type, *attributes]))


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes"),
    [
        case("Conv", X, W, strides=[0, 1]),
        case("Conv", X, W, pads=[-1, 0, 0, 0]),
        case("Conv", X, W, dilations=[1]),
        case("Conv", X, W, group=0),
        case("Conv", X, W, auto_pad="SAME"),
        case("Conv", X, W, kernel_shape=[2, 2]),
        case("ConvTranspose", X, W, output_shape=[8]),
        case("ConvTranspose", X, W, output_padding=[-1, 0]),
        case("ConvInteger", BYTES, Fixed(W.array.astype("u1")), stride=[1, 1]),
        case("MaxPool", X, kernel_shape=[0, 2]),
        case("MaxPool", X, kernel_shape=[2, 2], ceil_mode=2),
        case("MaxPool", X, kernel_shape=[2, 2], storage_order=2),
        case("AveragePool", X, kernel_shape=[2, 2], padding=[1] * 4),
        case("AveragePool", X, kernel_shape=[2]),
        case("LpPool", X, kernel_shape=[2, 2], p=0),
        case("LRN", X, size=0),
        case("Softmax", X, axis=4),
        case("Concat", X, X, axis=-5),
        case("Transpose", X, perm=[0, 1, 1, 2]),
        case("ReduceSum", X, [4]),
        case("ArgMax", X, axis="0"),
        case("Split", X, num_outputs=3, outputs=2),
        case("Slice", X, [0], [1], [0], [0]),
        case("Slice", X, [0, 0], [1, 1], [0, -4]),
        case("Pad", X, [0] * 8, mode="mirror"),
        case("Pad", X, [0] * 6),
        case("DepthToSpace", X, blocksize=0),
        case("Resize", X, None, TWICE, mode="area"),
        case("Resize", X, None, TWICE, [1, 4, 2, 2]),
        case("Resize", X, None, Fixed(np.float32([2, 2])), axes=[2, 2]),
        case("Resize", X, None, Fixed(np.float32([1, 1, -2, 2]))),
        case("Cast", X, to=99),
        case("Cast", X, to=24, round_mode="even"),
        case("BitCast", X, to=10, opset=26),
        case("Mod", X, X, fmod=2),
        case("Add", X, BYTES),
        case("Gelu", X, approximate="fast"),
        case("Einsum", X, equation="abc->a"),
        case("Einsum", X, equation="abcd->aa"),
        case("Einsum", X, equation="abcd->e"),
        case("Einsum", X, equation="a..d->a"),
        case("GridSample", X, X[..., :2], mode="lanczos"),
        case("RoiAlign", X, *REGIONS, output_height=0),
        case("RoiAlign", X, *REGIONS, sampling_ratio=-1),
        case("DeformConv", X, W, X, offset_group=0),
        case("DFT", X, None, -1),
        case("STFT", X[0, ..., :1], 0, None, 4),
        case("QuantizeLinear", X, ONE, block_size=-1),
        case("QuantizeLinear", X, ONE, Fixed(np.int8(0)), output_dtype=2),
        case("QuantizeLinear", X, ONE, output_dtype=1),
        case("DequantizeLinear", BYTES, ONE, Fixed(np.int8(0))),
        case("Attention", X[0], X[0], X[0], opset=23),
        case("Attention", X, X, X, opset=25, left_window_size=-2),
        case("RotaryEmbedding", X, X[0], X[0], opset=23, rotary_embedding_dim=3),
        case("RandomUniform", shape=[2], dtype=6),
        case("SoftmaxCrossEntropyLoss", X[0, 0], np.zeros(6, "i8"), reduction="max"),
        case("NegativeLogLikelihoodLoss", X[0, 0], np.zeros(6, "i8"), reduction="max"),
        case("Swish", X, opset=24, beta=1.0),
        case("Swish", X, opset=24, alpha="1"),
        case("CenterCropPad", X),
        case("com.microsoft.FusedConv", X, W, activation="Add"),
        case("com.microsoft.MultiHeadAttention", X[0], X[0], X[0], num_heads=0),
        case("com.microsoft.QLinearAdd", BYTES, ONE),
        case("com.microsoft.EmbedLayerNormalization", BYTES[0, 0].astype("i4")),
    ],
)
def test_refused_at_load(device, op_type, inputs, attributes, symbolic):
    data, _ = one_node(op_type, *inputs, symbolic=symbolic, **attributes)
    with pytest.raises(wgrt.InvalidGraph, match=r"node 'y0'|element type"):
        wgrt.InferenceSession(data, providers=device)


@pytest.mark.parametrize(
    ("op_type", "inputs"),
    [
        ("RoiAlign", (X, REGIONS[0], np.int64([0, 1]))),
        ("NegativeLogLikelihoodLoss", (X[0, 0], np.full(6, 6))),
        ("com.microsoft.RotaryEmbedding", (X, np.int64([1]), X[0, 0, :, :3], X[0, 0, :, :3])),
    ],
)
def test_an_index_out_of_range_names_the_node(device, op_type, inputs):
    with pytest.raises(wgrt.InvalidArgument, match=f"{op_type.split('.')[-1]} node 'y0'"):
        run(device, op_type, *inputs)
