"""Convolutions and pools, which reach the matmul and window templates through views."""

import random

import numpy as np
import pytest
from helpers import check, kernels_run, model, normal

from wgrt.frontend.ops import window
from wgrt.kernels import columns

pytestmark = pytest.mark.usefixtures("checked_accesses", "unchained")


def convolution(weights, attributes, op="Conv", channels=None):
    spatial = ", ".join("DHW"[5 - weights.ndim :])
    return model(f"(float[N, {channels}, {spatial}] x) => (y) {{ y = {op}<{attributes}>(x, w) }}", w=weights)


@pytest.mark.parametrize("channels", [1, 2, 3, 4, 5, 6, 7, 8, 9, 33, 129])
def test_one_dimension_with_any_number_of_channels(channels, both_drivers):
    data = convolution(normal(128, channels, 3), "pads = [1, 1]", channels=channels)
    check(data, *({"x": normal(n, channels, w)} for n, w in [(2, 4), (1, 1), (3, 45)]), providers=both_drivers)


@pytest.mark.parametrize("seed", range(40))
def test_groups_strides_dilations_and_pads(seed, device_named):
    rng = random.Random(seed)
    rank, group, transposed = rng.choice([1, 2, 2, 2, 3]), rng.choice([1, 1, 2, 3, 8]), seed % 5 == 4
    depth, each = rng.choice([1, 2, 3, 4, 6, 16]), rng.choice([1, 2, 4, 5, 36])
    kernel, strides = rng.choices([1, 2, 3, 4], k=rank), rng.choices([1, 1, 2, 3], k=rank)
    attributes = f"group = {group}, strides = {strides}, "
    if rng.random() < 0.25:
        attributes += f'auto_pad = "SAME_{rng.choice(["UPPER", "LOWER"])}"'
    else:
        attributes += f"dilations = {rng.choices([1, 1, 2], k=rank)}, pads = {rng.choices([0, 1, 3], k=2 * rank)}"
    if transposed:
        attributes += f", output_padding = {[rng.randrange(stride) for stride in strides]}" * ("SAME" not in attributes)
    weights = normal(*((group * depth, each) if transposed else (group * each, depth)), *kernel)
    data = convolution(weights, attributes, "ConvTranspose" if transposed else "Conv", group * depth)
    runs = [{"x": normal(rng.randint(1, 3), group * depth, *rng.choices(range(7, 14), k=rank))} for _ in range(3)]
    check(data, *runs, providers=device_named(("dawn", "wgpu", "dawn-core", "wgpu-core")[seed % 4]))


@pytest.mark.parametrize(("channels", "multiplier", "size", "stride"), [(8, 1, 3, 1), (5, 1, 5, 2), (6, 2, 2, 1)])
def test_depthwise(channels, multiplier, size, stride, every_device, monkeypatch):
    monkeypatch.setattr(columns, "BUSY", 200)  # so that a small image takes the variant for large ones
    monkeypatch.setattr(window, "SMALL", 0)  # and has its channels last
    attributes = f"group = {channels}, strides = [{stride}, {stride}], pads = [{size // 2}, 2, 2, {size // 2}]"
    data = convolution(normal(channels * multiplier, 1, size, size), attributes, channels=channels)
    shapes = [(1, 2, 2), (3, 40, 2), *((2, 15, width) for width in range(20, 28))]
    runs = [{"x": normal(n, channels, h, w)} for n, h, w in shapes]
    session = check(data, *runs, providers=every_device)
    assert kernels_run(session, runs[0]) != kernels_run(session, runs[-1])


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape = [3, 2], strides = [2, 3], pads = [2, 0, 1, 1], ceil_mode = 1>",
        "MaxPool<kernel_shape = [2, 2], dilations = [2, 3]>",
        "AveragePool<kernel_shape = [2, 3], strides = [3, 2], pads = [1, 1, 1, 0], ceil_mode = 1>",
        "AveragePool<kernel_shape = [3, 3], strides = [2, 2], pads = [0, 2, 1, 1], count_include_pad = 1>",
        "AveragePool<kernel_shape = [9, 13], pads = [4, 6, 4, 6]>",
        "GlobalAveragePool",
    ],
)
def test_windows_that_hang_over_the_edge(node, both_drivers):
    """The input is negative, so padding would win a maximum if it counted."""
    data = model(f"(float[1, 4, H, W] x) => (y) {{ y = {node}(x) }}", opset=22)
    check(data, *({"x": -1 - abs(normal(1, 4, n, 13 - n))} for n in range(3, 10)), providers=both_drivers)


def test_float16_positions_beyond_what_float16_can_count(device):
    weights = np.float16([[[1, -2, 3, 1]], [[2, 0, -1, 1]]])
    data = model("(float16[1, 2, W] x) => (y) { y = ConvTranspose<strides = [2]>(x, w) }", w=weights)
    check(data, {"x": normal(1, 2, 2600, scale=3).round().astype(np.float16)}, providers=device)


@pytest.mark.parametrize(("depth", "each"), [(4, 4), (8, 8), (2, 3), (3, 1)])
def test_small_groups_are_sums(depth, each, every_device, monkeypatch):
    monkeypatch.setattr(columns, "BUSY", 200)
    data = convolution(normal(4 * each, depth, 3, 3), "group = 4, pads = [1, 1, 0, 2]", channels=4 * depth)
    runs = [{"x": normal(n, 4 * depth, h, w)} for n, h, w in [(1, 2, 1), (2, 13, 21)]]
    assert not any("matmul" in name for name in kernels_run(check(data, *runs, providers=every_device), runs[-1]))


@pytest.mark.parametrize(
    "node",
    [
        "MaxPool<kernel_shape = [3, 3], pads = [1, 1, 1, 1]>(x)",
        "AveragePool<kernel_shape = [2, 4], strides = [2, 2]>(x)",
        "Conv<group = 6, dilations = [1, 2], pads = [1, 2, 1, 2]>(x, w)",
    ],
)
def test_a_small_window_reads_channels_first_where_they_lie(node, every_device):
    data = model(f"(float[N, 6, H, W] x) => (y) {{ y = {node} }}", w=normal(6, 1, 3, 3))
    runs = [{"x": normal(n, 6, h, w)} for n, h, w in [(1, 2, 4), (2, 13, 21)]]
    assert len(kernels_run(check(data, *runs, providers=every_device), runs[-1])) == 1
