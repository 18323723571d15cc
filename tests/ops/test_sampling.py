"""Resize, and the operators that read an image at given places."""

import numpy as np
import pytest
from ops.nodes import Fixed, between, compare, normal, pick

TRANSFORMS = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]


@pytest.mark.parametrize("number", range(2))
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("transform", [*TRANSFORMS, "tf_crop_and_resize"])
def test_resize(device, rng, transform, mode, number):
    x = normal(rng, 2, 3, *between(rng, 3, 9, 2))
    attributes = {"mode": mode, "coordinate_transformation_mode": transform}
    if mode == "nearest":
        attributes["nearest_mode"] = pick(rng, "round_prefer_floor", "round_prefer_ceil", "floor", "ceil")
    if mode == "cubic":
        attributes |= {"exclude_outside": pick(rng, 0, 1), "cubic_coeff_a": pick(rng, -0.75, -0.5)}
    roi = Fixed(np.float32([0, 0, 0.11, -0.23, 1, 1, 0.87, 1.19])) if transform == "tf_crop_and_resize" else None
    scales = Fixed(np.float32([1, 1, *(pick(rng, 0.5, 0.75, 1.5, 2, 3, 4) for _ in range(2))]))
    target = (
        (scales, None) if number else (None, [2, 3, *(max(n + pick(rng, -9, -2, -1, 1, 6), 1) for n in x.shape[2:])])
    )
    compare(device, "Resize", x, roi, *target, **attributes, tolerance=2e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_resize_against_aliasing(device, rng, mode):
    x = normal(rng, 1, 3, 23, 17)
    compare(device, "Resize", x, None, None, [1, 3, 7, 9], mode=mode, antialias=1, exclude_outside=1)
    compare(device, "Resize", x, None, None, [1, 3, 9, 30], mode=mode, antialias=1)


@pytest.mark.parametrize("policy", ["not_larger", "not_smaller"])
def test_resize_keeps_the_aspect_ratio(device, rng, policy):
    x = normal(rng, 1, 2, 6, 9)
    compare(device, "Resize", x, None, None, [10, 8], axes=[3, 2], mode="linear", keep_aspect_ratio_policy=policy)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_resize(device, rng, mode):
    x = normal(rng, 1, 2, 5, 8)
    compare(device, "Upsample", x, opset=7, mode=mode, scales=[1.0, 1.0, 2.0, 1.5])
    compare(device, "Upsample", x, Fixed(np.float32([1, 1, 3, 2])), opset=9, mode=mode)
    for scales in ([1, 1, 0.7, 0.75], [1, 1, 0.7, 1.5]):
        compare(device, "Resize", x, np.float32(scales), opset=10, mode=mode)


@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(("mode", "rank"), [("nearest", 2), ("linear", 2), ("cubic", 2), ("linear", 3)])
def test_grid_sample(device, rng, mode, rank, padding_mode):
    x, grid = normal(rng, 2, 3, *between(rng, 2, 7, rank)), 1.5 * normal(rng, 2, *between(rng, 2, 6, rank), rank)
    attributes = {"mode": mode, "padding_mode": padding_mode, "align_corners": pick(rng, 0, 1)}
    compare(device, "GridSample", x, grid, **attributes)


def test_affine_grid(device, rng):
    compare(device, "AffineGrid", normal(rng, 2, 2, 3), [2, 3, 5, 6], align_corners=1)
    compare(device, "AffineGrid", normal(rng, 2, 3, 4), [2, 1, 4, 5, 6])


def regions(rng, count):
    corners = rng.uniform(-4, 20, (count, 2))
    return np.hstack([corners, corners + rng.uniform(0.1, 18, (count, 2))]).astype("f4")


@pytest.mark.parametrize("sampling_ratio", [0, 2])
@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("opset", [10, 16])
def test_roi_align(device, rng, opset, mode, sampling_ratio):
    attributes = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "sampling_ratio": sampling_ratio}
    inputs = normal(rng, 2, 3, 11, 13), regions(rng, 9), rng.integers(2, size=9)
    compare(device, "RoiAlign", *inputs, opset=opset, mode=mode, **attributes)


def test_roi_align_of_no_regions(device, rng):
    compare(device, "RoiAlign", normal(rng, 1, 3, 5, 5), regions(rng, 0), np.zeros(0, "i8"))


def test_max_roi_pool(device, rng):
    rois = np.hstack([rng.integers(2, size=(12, 1)).astype("f4"), regions(rng, 12)])
    compare(device, "MaxRoiPool", normal(rng, 2, 3, 11, 13), rois, pooled_shape=[3, 4], spatial_scale=0.6)
