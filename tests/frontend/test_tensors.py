"""Element types, and tensors read in place."""

import numpy as np
import onnx
import pytest
from helpers import model, normal

from wgrt.frontend.loader import load
from wgrt.frontend.tensors import dtype_of, type_name


@pytest.mark.parametrize(("name", "code"), onnx.TensorProto.DataType.items()[1:])
def test_a_type_has_the_name_that_onnx_gives_it(name, code):
    assert type_name(dtype_of(code)) == f"tensor({name.lower()})"


def test_large_tensors_are_views_of_the_file_wherever_they_lie():
    w, inner = normal(40, 24), normal(30, 11)
    text = """(bool flag) => (y) { y = If(flag) <
        then_branch = yes () => (p) { p = Constant<value = float {1}>() },
        else_branch = no () => (q) { q = Neg(w) }> }"""
    proto = onnx.load_from_string(model(text, w=w))
    proto.graph.node[0].attribute[0].g.node[0].attribute[0].t.CopyFrom(onnx.numpy_helper.from_array(inner))
    proto.graph.initializer[0].data_location = onnx.TensorProto.DEFAULT  # as `onnx.load` leaves it
    loaded = load(proto.SerializeToString())
    branch = loaded.body.operations[0].attributes["then_branch"]
    for node, expected in (loaded.body.initializers["w"], w), (branch.operations[0].attributes["value"], inner):
        np.testing.assert_array_equal(node.array, expected)
        assert np.shares_memory(node.array, loaded.source.data)
