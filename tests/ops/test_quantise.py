"""Casts and quantisation, which must be exact."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator
from ops.nodes import Fixed, compare, integers, normal, one_node, pick, run

from wgrt.frontend.ops.packed import FORMATS

SMALL_FLOATS = ["FLOAT16", "BFLOAT16", "FLOAT8E4M3FN", "FLOAT8E4M3FNUZ", "FLOAT8E5M2", "FLOAT8E5M2FNUZ"]
SMALL_FLOATS += ["FLOAT6E2M3", "FLOAT6E3M2", "FLOAT4E2M1"]


@pytest.mark.parametrize("name", SMALL_FLOATS)
def test_every_value_and_every_tie_of_a_small_float(both_drivers, name):
    code = getattr(TensorProto, name)
    dtype = np.dtype(helper.tensor_dtype_to_np_dtype(code))
    values = np.arange(2 ** ml_dtypes.finfo(dtype).bits).astype(f"u{dtype.itemsize}").view(dtype)
    with np.errstate(all="ignore"):
        exact = values.astype("f4")
        np.testing.assert_array_equal(run(both_drivers, "Cast", values, to=TensorProto.FLOAT)[0], exact)
        ordered = np.unique(exact[np.isfinite(exact) & (abs(exact) > 1e-30)])
        ties = ordered[:-1] / 2 + ordered[1:] / 2
        x = np.concatenate([ordered, ties, np.nextafter(ties, 0)])
        (y,) = run(both_drivers, "Cast", x, to=code, saturate=0)
        np.testing.assert_array_equal(y.astype("f4"), x.astype(dtype).astype("f4"))


@pytest.mark.parametrize("round_mode", ["up", "down", "nearest"])
def test_cast_to_a_power_of_two(both_drivers, rng, round_mode):
    x = np.float32([0, 1, 1.5, 2**-126, 2**127, 3e38, np.nan, *np.exp(rng.uniform(-80, 80, 100))])
    for saturate in (0, 1):
        (y,) = run(
            both_drivers, "Cast", x, to=TensorProto.FLOAT8E8M0, round_mode=round_mode, saturate=saturate, opset=24
        )
        np.testing.assert_array_equal(y.view("u1"), numpy_helper.to_float8e8m0(x, saturate, round_mode).view("u1"))


@pytest.mark.parametrize(("source", "target"), [("f4", "i4"), ("u4", "f4"), ("f2", "u2"), ("i2", "f2"), ("i1", "u1")])
def test_bit_cast(both_drivers, rng, source, target):
    x = (100 * abs(normal(rng, 3, 7))).astype(source)
    (y,) = run(both_drivers, "BitCast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(target)), opset=26)
    assert (y.dtype, y.tobytes()) == (np.dtype(target), x.tobytes())


def test_a_quotient_near_a_tie_rounds_as_on_the_cpu(every_device, rng):
    scale = np.exp(rng.uniform(-20, 20, 256)).astype("f4")
    ties = (rng.integers(-32000, 32000, (200, 256)).astype("f4") + 0.5) * scale
    x = (ties.view("i4") + rng.integers(-2, 3, ties.shape, "i4")).view("f4")
    (y,) = run(every_device, "QuantizeLinear", x, scale, np.zeros(256, "i2"))
    np.testing.assert_array_equal(y, np.rint(x / scale).astype("i2"))


@pytest.mark.parametrize("dtype", ["u1", "i1", "u2", "i2"])
@pytest.mark.parametrize(("shape", "block_size"), [((), 0), ((10,), 0), ((3, 3, 5), 4)])
def test_quantise_and_back(device, rng, dtype, shape, block_size):
    scale, zero = np.asarray(abs(normal(rng, *shape)) / 50 + np.float32(1e-3)), integers(rng, dtype, *shape)
    compare(device, "QuantizeLinear", normal(rng, 3, 10, 5), scale, zero, block_size=block_size)
    compare(
        device, "DequantizeLinear", integers(rng, dtype, 3, 10, 5), Fixed(scale), Fixed(zero), block_size=block_size
    )


def test_dynamic_quantise(device, rng):
    x = normal(rng, 30, 70)
    for values in (x, abs(x), -abs(x), 0 * x):
        compare(device, "DynamicQuantizeLinear", values, outputs=3, tolerance=1e-9)


def scale_of(rng, *shape):
    return Fixed(rng.uniform(0.01, 0.02, shape).astype("f4"))


@pytest.mark.parametrize("columns", [(), (9,)])
def test_integer_products(both_drivers, rng, columns):
    a, b = integers(rng, "u1", 2, 5, 700), integers(rng, "u1", 700, 9)
    a_zero, b_zero = integers(rng, "u1"), Fixed(integers(rng, "u1", *columns))
    compare(both_drivers, "MatMulInteger", a, Fixed(b), a_zero, b_zero)
    left, right = (a, scale_of(rng), a_zero), (b, scale_of(rng, *columns), b_zero)
    compare(both_drivers, "QLinearMatMul", *left, *right, Fixed(np.float32(13.7)), np.uint8(120))


@pytest.mark.parametrize("group", [1, 2, 6])
def test_integer_convolutions(device, rng, group):
    x, w = integers(rng, "u1", 2, 6, 7, 8), integers(rng, "u1", 6, 6 // group, 3, 3)
    x_zero, w_zero = Fixed(integers(rng, "u1")), Fixed(integers(rng, "u1"))
    attributes = {"group": group, "pads": [1, 0, 2, 1], "strides": [pick(rng, 1, 2), 1]}
    compare(device, "ConvInteger", x, Fixed(w), x_zero, w_zero, **attributes)
    inputs = x, scale_of(rng), x_zero, Fixed(w), scale_of(rng, 6), w_zero, Fixed(np.float32(0.9)), Fixed(np.uint8(99))
    compare(device, "QLinearConv", *inputs, Fixed(integers(rng, "i2", 6).astype("i4")), **attributes)


@pytest.mark.parametrize("name", FORMATS)
def test_packed_blocks(device, rng, name):
    elements, fields, _ = FORMATS[name]
    blocks = integers(rng, "u1", 6, sum(fields))
    data, _ = one_node("DequantizePacked", blocks.ravel(), opset=29, format=f"gguf:{name}", shape=[3, 2 * elements])
    with np.errstate(all="ignore"):
        (expected,) = ReferenceEvaluator(data).run(None, {"x0": blocks.ravel()})
    (y,) = run(device, "DequantizePacked", blocks.ravel(), opset=29, format=f"gguf:{name}", shape=[3, 2 * elements])
    np.testing.assert_allclose(y, expected, rtol=1e-6, atol=1e-36)
