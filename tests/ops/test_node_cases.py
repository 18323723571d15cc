"""The node cases that the installed `onnx` generates, at their own tolerances."""

import warnings

import numpy as np
import onnx
import pytest
from onnx.backend.test.loader import load_model_tests
from onnx.backend.test.runner import Runner

from wgrt import backend

IMAGES = [
    "jpeg_rgb",
    "jpeg_grayscale",
    "jpeg_bgr",
    "jpeg2k_rgb",
    "bmp_rgb",
    "png_rgb",
    "tiff_rgb",
    "webp_rgb",
    "pnm_rgb",
]

# A case that is listed here must fail, so the list can only shrink.
KNOWN_FAILURES = {
    **{f"image_decoder_decode_{name}": "wgrt does not decode image files" for name in IMAGES},
    **{
        f"bernoulli{variant}{form}": "it expects the draws of NumPy's generator"
        for variant in ("", "_double", "_seed")
        for form in ("", "_expanded")
    },
    **{
        f"logsoftmax_small_log_probability_{dtype}_axis_{axis}_{form}": "the expanded graph rounds 1 + tiny to 1 itself"
        for dtype in ("float32", "float64")
        for axis in (0, 1, -1)
        for form in ("expanded", "expanded_ver18")
    },
    **dict.fromkeys(
        ["dft_inverse", "dft_inverse_opset19"], "it expects NumPy's rounding error of 1.9e-7 where the result is 0"
    ),
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "it counts taps beyond the padding, which ONNX Runtime does not, and wgrt follows that"
    ),
}
# These have no seed, so they pass now and then.
BY_CHANCE = {name for name in KNOWN_FAILURES if name.startswith("bernoulli") and "seed" not in name}


def element_types(case):
    return {value.type.tensor_type.elem_type for value in (*case.model.graph.input, *case.model.graph.output)}


def is_tensor_case(case):
    """All but sequences, optionals, training and ai.onnx.ml."""
    words = " ".join([case.name, *(node.domain for node in case.model.graph.node)])
    excluded = any(word in words for word in ("optional", "training", "ai.onnx.ml"))
    return not excluded and onnx.TensorProto.UNDEFINED not in element_types(case)


with warnings.catch_warnings(action="ignore"):
    CASES = {case.name.removeprefix("test_"): case for case in load_model_tests(kind="node") if is_tensor_case(case)}


def marked(name):
    failure = pytest.mark.xfail(reason=KNOWN_FAILURES.get(name, ""), strict=name not in BY_CHANCE)
    return pytest.param(name, marks=[failure] * (name in KNOWN_FAILURES))


def arrays(values):
    return [onnx.numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else np.asarray(x) for x in values]


@pytest.mark.parametrize("name", [marked(name) for name in sorted(CASES)])
def test_case(device, name):
    case = CASES[name]
    prepared = backend.prepare(case.model, providers=device)
    for inputs, outputs in case.data_sets:
        Runner.assert_similar_outputs(arrays(outputs), prepared.run(arrays(inputs)), case.rtol, case.atol)


def test_the_count():
    assert KNOWN_FAILURES.keys() <= CASES.keys()
    assert sum(onnx.TensorProto.STRING not in element_types(case) for case in CASES.values()) == 2149
