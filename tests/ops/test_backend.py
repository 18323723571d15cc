"""`wgrt.backend`."""

import numpy as np
import onnx
import pytest
from helpers import model

import wgrt
from wgrt import backend

DATA = model("(float[n] a, float[n] b) => (float[n] sum, float[n] rest) { sum = Add(a, b)  rest = Sub(a, b) }")
A, B = np.float32([1, 2]), np.float32([10, 20])


def test_inputs_and_outputs_by_position_or_name(device):
    prepared = backend.prepare(onnx.load_from_string(DATA), providers=device)
    assert prepared.run([A, B])[0].tolist() == [11, 22]
    assert prepared.run({"b": A, "a": B})["rest"].tolist() == [9, 18]
    assert backend.run_model(DATA, (A, B), providers=device).rest.tolist() == [-9, -18]
    with pytest.raises(wgrt.InvalidArgument, match="There are 1 inputs"):
        prepared.run(A)


def test_run_node(device):
    node = onnx.helper.make_node("Clip", ["x", "", "high"], ["y"])
    assert backend.run_node(node, [B, np.float32(15)], providers=device)[0].tolist() == [10, 15]
    node = onnx.helper.make_node("Clip", ["x"], ["y"], max=12.0)
    assert backend.run_node(node, [B], opset_version=7, providers=device)[0].tolist() == [10, 12]


def test_what_is_supported():
    assert backend.supports_device("CPU") and not backend.supports_device("CUDA:0")
    assert backend.is_compatible(DATA)
    assert not backend.is_compatible(model("(float[2] x) => (float[2] y) { y = com.microsoft.Unheard(x) }"))
