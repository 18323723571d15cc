"""Convolution and pooling over random geometries."""

import numpy as np
import pytest
from helpers import reference
from onnx.reference import ReferenceEvaluator
from ops.nodes import Fixed, between, compare, integers, normal, pick


def geometry(rng, rank, dilated=True, automatic=True):
    """Attributes, and a spatial shape that the window fits."""
    kernel, strides = between(rng, 1, 4, rank), between(rng, 1, 3, rank)
    attributes = {"kernel_shape": kernel, "strides": strides}
    auto_pad = pick(rng, *["NOTSET"] * 4, "VALID", "SAME_UPPER", "SAME_LOWER") if automatic else "NOTSET"
    dilations = between(rng, 1, 2, rank) if dilated and "SAME" not in auto_pad else [1] * rank
    if auto_pad == "NOTSET":
        attributes["pads"] = [int(rng.integers(size)) for size in kernel * 2]
    else:
        attributes |= {"auto_pad": auto_pad, "strides": list(map(min, strides, kernel))}
    if dilated:
        attributes["dilations"] = dilations
    return attributes, [(k - 1) * d + extra for k, d, extra in zip(kernel, dilations, between(rng, 1, 6, rank))]


@pytest.mark.parametrize("number", range(16))
def test_conv(device, rng, number):
    attributes, spatial = geometry(rng, pick(rng, 1, 2, 2, 3))
    group, depth, each = pick(rng, 1, 1, 2, 3, 8), pick(rng, 1, 2, 4, 6, 9), pick(rng, 1, 3, 8)
    x, w = (
        normal(rng, pick(rng, 1, 2), group * depth, *spatial),
        normal(rng, group * each, depth, *attributes["kernel_shape"]),
    )
    bias = pick(rng, None, Fixed(normal(rng, group * each)))
    compare(device, "Conv", x, pick(rng, w, Fixed(w)), bias, group=group, **attributes)


@pytest.mark.parametrize("number", range(16))
def test_conv_transpose(device, rng, number):
    rank = pick(rng, 1, 2, 2, 3)
    attributes, spatial = geometry(rng, rank)
    spatial = [length + 3 for length in spatial]
    if "pads" in attributes and rng.random() < 0.3:
        reaches = zip(spatial, attributes["strides"], attributes["kernel_shape"], attributes["dilations"])
        attributes["output_shape"] = [(n - 1) * s + (k - 1) * d + 1 - int(rng.integers(3)) for n, s, k, d in reaches]
    elif rng.random() < 0.5:
        attributes["output_padding"] = [int(rng.integers(stride)) for stride in attributes["strides"]]
    group, depth, each = pick(rng, 1, 1, 2, 3), pick(rng, 1, 2, 5), pick(rng, 1, 3, 4)
    x, w = (
        normal(rng, pick(rng, 1, 2), group * depth, *spatial),
        normal(rng, group * depth, each, *attributes["kernel_shape"]),
    )
    compare(device, "ConvTranspose", x, Fixed(w), Fixed(normal(rng, group * each)), group=group, **attributes)


@pytest.mark.parametrize("number", range(10))
@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_pool(device, rng, op_type, number):
    attributes, spatial = geometry(rng, pick(rng, 1, 2, 2, 3))
    x = normal(rng, pick(rng, 1, 2), pick(rng, 1, 3, 4), *spatial)
    attributes["ceil_mode"] = pick(rng, 0, 1) if "pads" in attributes else 0
    if op_type == "MaxPool":
        attributes |= {"outputs": pick(rng, 1, 2), "storage_order": pick(rng, 0, 1)}
        x = pick(rng, x, integers(rng, "i1", *x.shape) // 2)
    else:
        attributes |= {"p": pick(rng, 1, 2, 3)} if op_type == "LpPool" else {"count_include_pad": pick(rng, 0, 1)}
    compare(device, op_type, x, opset=22, **attributes)


@pytest.mark.parametrize("op_type", ["GlobalAveragePool", "GlobalMaxPool", "GlobalLpPool"])
def test_global_pool(device, rng, op_type):
    compare(device, op_type, normal(rng, 2, 3, 5, 7))


def test_an_empty_batch(device, rng):
    x = normal(rng, 0, 4, 6, 6)
    compare(device, "Conv", x, Fixed(normal(rng, 8, 4, 3, 3)))
    compare(device, "ConvTranspose", x, Fixed(normal(rng, 4, 8, 3, 3)), strides=[2, 2])
    compare(device, "MaxPool", x, kernel_shape=[2, 2], outputs=2)
    compare(device, "AveragePool", x, kernel_shape=[2, 2])


@pytest.mark.parametrize("number", range(5))
def test_col2im(device, rng, number):
    rank = pick(rng, 1, 2, 3)
    attributes, image = geometry(rng, rank, automatic=False)
    kernel, pads = attributes.pop("kernel_shape"), attributes["pads"]
    axes = zip(image, kernel, attributes["strides"], attributes["dilations"], pads, pads[rank:])
    blocks = np.prod([(n + before + after - (k - 1) * d - 1) // s + 1 for n, k, s, d, before, after in axes])
    x = normal(rng, 2, 3 * np.prod(kernel), blocks)
    compare(device, "Col2Im", x, image, kernel, **attributes, truth=reference if rank == 2 else ReferenceEvaluator)


@pytest.mark.parametrize("number", range(4))
def test_deform_conv(device, rng, number):
    attributes, spatial = geometry(rng, 2, automatic=False)
    kernel, pads = attributes["kernel_shape"], attributes["pads"]
    axes = zip(spatial, kernel, attributes["strides"], attributes["dilations"], pads, pads[2:])
    result = [(n + before + after - (k - 1) * d - 1) // s + 1 for n, k, s, d, before, after in axes]
    group, offset_group = pick(rng, 1, 2), pick(rng, 1, 3)
    x, w, taps = normal(rng, 2, 6, *spatial), normal(rng, 4, 6 // group, *kernel), offset_group * np.prod(kernel)
    rest = 2 * normal(rng, 2, 2 * taps, *result), normal(rng, 4), pick(rng, None, normal(rng, 2, taps, *result))
    compare(device, "DeformConv", x, Fixed(w), *rest, opset=22, group=group, offset_group=offset_group, **attributes)


@pytest.mark.parametrize(("kernel", "dilation", "length"), [(4, 1, 8), (3, 2, 1), (1, 3, 2), (3, 1, 0)])
@pytest.mark.parametrize("with_past", [False, True])
def test_causal_conv(device, rng, kernel, dilation, length, with_past):
    x, w, bias = normal(rng, 2, 3, length), normal(rng, 3, 1, kernel), normal(rng, 3)
    past = normal(rng, 2, 3, (kernel - 1) * dilation) if with_past else None
    options = {"dilation": dilation, "activation": pick(rng, "none", "silu"), "outputs": 2, "opset": 29}
    compare(device, "CausalConvWithState", x, w, bias, past, truth=ReferenceEvaluator, **options)
