"""Element types, and tensors read in place."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from helpers import model, normal

from wgrt.frontend.loader import load
from wgrt.frontend.tensors import array_of, dtype_of, type_name


@pytest.mark.parametrize(("name", "code"), onnx.TensorProto.DataType.items()[1:])
def test_a_type_has_the_name_that_onnx_gives_it(name, code):
    assert type_name(dtype_of(code)) == f"tensor({name.lower()})"
    assert dtype_of(code) == onnx.helper.tensor_dtype_to_np_dtype(code)


@pytest.mark.parametrize("raw", [False, True])
@pytest.mark.parametrize("code", [*range(1, 8), *range(9, 14), 16])
def test_a_tensor_has_the_values_that_onnx_gives_it(code, raw):
    dtype = dtype_of(code)
    data = np.random.default_rng(code).integers(0, 2 if dtype == np.bool_ else 256, (5, 8 * dtype.itemsize), np.uint8)
    values = np.nan_to_num(data.view(dtype))
    tensor = onnx.helper.make_tensor("t", code, values.shape, values, raw)
    np.testing.assert_array_equal(array_of(tensor), onnx.numpy_helper.to_array(tensor), strict=True)
    tensor.dims[0] += 1
    with pytest.raises(ValueError):
        array_of(tensor)


def test_the_messages_are_those_of_an_onnx_that_is_imported_later():
    code = """if True:
        import sys
        from wgrt.frontend import protos
        assert "onnx" not in sys.modules
        import onnx
        assert onnx.onnx_ml_pb2.ModelProto is protos.ModelProto
        assert isinstance(protos.ModelProto().graph, onnx.GraphProto)"""
    subprocess.run([sys.executable, "-c", code], check=True)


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
