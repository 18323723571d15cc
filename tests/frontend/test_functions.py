import numpy as np
import onnx
import pytest
from helpers import check

import wgrt

HEADER = '<ir_version: 10, opset_import: ["" : 21, "mine" : 1]>'
FUNCTION = '<domain: "mine", opset_import: ["" : 21, "mine" : 1]>'


def parse(*parts):
    return onnx.parser.parse_model("\n".join(parts)).SerializeToString()


def test_functions_nest_and_pass_on_their_attributes(device):
    data = parse(
        HEADER,
        "g (float[N] x) => (float[N] y, float[N] z) { y = mine.twice<slope = 0.5>(x) z = mine.leak(x) }",
        FUNCTION,
        "leak <slope: float = 0.25> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }",
        FUNCTION,
        "twice <slope> (a) => (b) { x = mine.leak<slope: float = @slope>(a) b = mine.leak(x) }",
    )
    x = np.float32([-8, 3])
    y, z = check(data, {"x": x}, providers=device).run(None, {"x": x})
    assert (y.tolist(), z.tolist()) == ([-1, 3], [-2, 3])


def test_a_function_that_calls_itself_is_refused(device):
    data = parse(HEADER, "g (float[2] x) => (y) { y = mine.f(x) }", FUNCTION, "f (a) => (b) { b = mine.f(a) }")
    with pytest.raises(wgrt.InvalidGraph, match="nest more than 64 deep"):
        wgrt.InferenceSession(data, providers=device)


def test_a_function_that_reads_what_it_was_not_given_is_refused(device):
    data = parse(HEADER, "g (float[2] x) => (y) { y = mine.f(x) }", FUNCTION, "f (a) => (b) { b = Add(a, x) }")
    with pytest.raises(wgrt.InvalidGraph, match="reads 'x', which nothing produces"):
        wgrt.InferenceSession(data, providers=device)


def test_a_required_input_that_the_caller_leaves_out_is_named(device):
    data = parse(HEADER, "g (float[2] x) => (y) { y = mine.f(x) }", FUNCTION, "f (a, c) => (b) { b = PRelu(a, c) }")
    with pytest.raises(wgrt.InvalidGraph, match=r"PRelu node.*slope"):
        wgrt.InferenceSession(data, providers=device)
