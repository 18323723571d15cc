"""Operators that move or pick elements."""

import numpy as np
import pytest
from ops.nodes import Fixed, between, compare, integers, normal, pick

FAR = 2**63 - 1


@pytest.mark.parametrize("number", range(20))
def test_slice(device, rng, number):
    x = normal(rng, *between(rng, number % 5 > 0, 7, 3))
    axes = [int(k) - pick(rng, 0, 3) for k in rng.permutation(3)[: pick(rng, 1, 2, 3)]]
    steps = [pick(rng, 1, 1, 2, 3, -1, -2) for _ in axes]
    starts = [pick(rng, *between(rng, -8, 8, 4), FAR, -FAR) for _ in axes]
    ends = [pick(rng, *between(rng, -8, 8, 3), FAR if step > 0 else -FAR - 1) for step in steps]
    given = pick(rng, list, np.int64)
    compare(device, "Slice", x, given(starts), given(ends), axes, steps)


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pad(device, rng, mode, number):
    x = pick(rng, normal(rng, 5, 6, 7), integers(rng, "u1", 5, 6, 7), integers(rng, "i8", 5, 6, 7))
    pads = between(rng, -1 if number % 2 else 0, 2, 4)
    compare(device, "Pad", x, pick(rng, pads, np.int64(pads)), x.flat[0], pick(rng, [0, 1], [-1, 1]), mode=mode)


def case(op_type, *inputs, **options):
    return pytest.param(op_type, inputs, options, id=op_type)


X = np.random.default_rng(0).standard_normal((2, 4, 6)).astype("f4")
EMPTY = X[:, :0]


@pytest.mark.parametrize(
    ("op_type", "inputs", "options"),
    [
        case("Slice", X, opset=9, starts=[1, -4], ends=[100, -1], axes=[1, 2]),
        case("Pad", X, opset=7, pads=[0, 1, 2, 0, 2, -1], value=1.5),
        case("Pad", EMPTY, [0, 1, 0, 0, 1, 0]),
        case("Squeeze", X[:1, :, :1], opset=11, axes=[-1]),
        case("Squeeze", X[:1, :, :1]),
        case("Unsqueeze", X, opset=11, axes=[-1, 1]),
        case("Unsqueeze", X, np.int64([4, 0])),
        case("Split", X, opset=11, axis=-1, split=[1, 0, 5], outputs=3),
        case("Split", X, opset=13, axis=1, outputs=2),
        case("Split", X[..., :5], axis=2, num_outputs=3, outputs=3),
        case("Split", X, np.int64([3, 1]), axis=1, outputs=2),
        case("Reshape", X, [0, -1, 3]),
        case("Reshape", EMPTY, [-1, 3]),
        case("Reshape", X, np.int64([-1, 0, 2])),
        case("Flatten", X, axis=-1),
        case("Flatten", EMPTY, axis=3),
        case("Transpose", EMPTY),
        case("Expand", X[:, :1], np.int64([3, 1, 5, 1])),
        case("Expand", X[:, :1], [0, 1]),
        case("Tile", X, [2, 1, 3]),
        case("Tile", X, np.int64([1, 0, 2])),
        case("Concat", X, EMPTY, X, axis=1),
        case("Concat", EMPTY, EMPTY, axis=-1),
        case("Shape", X, start=-2, end=10),
        case("Size", EMPTY),
        case("DepthToSpace", X.reshape(1, 8, 2, 3), blocksize=2, mode="CRD"),
        case("SpaceToDepth", X[None], blocksize=2),
        case("CenterCropPad", X, [7, 3], axes=[1, 2]),
        case("Gather", X, np.int32([[-1, 2], [0, 0]]), axis=1),
        case("Gather", X, np.zeros((0, 2), "i8"), axis=-1),
        case("Gather", X, -1, axis=2),
        case("GatherElements", X, np.int64([[[-1, 2, 0]]]), axis=2),
        case("GatherND", X, np.int64([[[1], [-1]], [[0], [2]]]), batch_dims=1),
        case("OneHot", np.int64([[1, -1], [7, 0]]), 5, Fixed(np.float32([-1, 3])), axis=1),
        case("Trilu", X, np.int64(-1), upper=0),
        case("Trilu", EMPTY),
        case("ReverseSequence", X, np.int64([3, 1]), batch_axis=0, time_axis=1),
        case("EyeLike", X[0], k=1, dtype=6),
        case("ConstantOfShape", np.int64([2, 0, 3])),
        case("Range", np.int64(7), np.int64(-4), -3),
        case("Range", np.int32(7), np.int32(4), np.int32(1)),
        case("Range", np.float32(0.5), np.float32(3.5), np.float32(0.75)),
        case("Dropout", X, opset=7),
        case("Dropout", X, np.float32(0.5), np.bool_(False), outputs=2),
    ],
)
def test_node(device, op_type, inputs, options):
    compare(device, op_type, *inputs, **options)
