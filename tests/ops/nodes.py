"""Models of one node, made from arrays."""

from dataclasses import dataclass

import numpy as np
from helpers import assert_close, reference
from onnx import helper, numpy_helper

import wgrt


@dataclass
class Fixed:
    """An input that is stored in the model. A list or an int stands for one of int64."""

    array: object


def normal(rng, *shape, dtype="f4"):
    return np.asarray(rng.standard_normal(shape)).astype(dtype)


def integers(rng, dtype, *shape):
    return np.asarray(rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype, endpoint=True))


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def between(rng, low, high, count):
    return rng.integers(low, high + 1, count).tolist()


def one_node(op_type, *inputs, opset=21, outputs=1, symbolic=False, **attributes):
    """The bytes of the model, and its feeds. An input or an attribute that is None is left out."""
    domain, _, op_type = op_type.rpartition(".")
    feeds, stored, declared = {}, [], []
    for k, x in enumerate(inputs):
        if isinstance(x, np.ndarray | np.generic):
            feeds[f"x{k}"] = np.asarray(x)
            shape = [None] * x.ndim if symbolic else x.shape
            declared.append(helper.make_tensor_value_info(f"x{k}", helper.np_dtype_to_tensor_dtype(x.dtype), shape))
        elif x is not None:
            stored.append(
                numpy_helper.from_array(np.asarray(x.array) if isinstance(x, Fixed) else np.int64(x), f"x{k}")
            )
    names = ["" if x is None else f"x{k}" for k, x in enumerate(inputs)]
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    graph = helper.make_graph([node], "test", declared, list(map(helper.make_empty_tensor_value_info, results)), stored)
    imports = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(graph, opset_imports=imports, ir_version=10).SerializeToString(), feeds


def run(providers, op_type, *inputs, **options):
    data, feeds = one_node(op_type, *inputs, **options)
    return wgrt.InferenceSession(data, providers=providers).run(None, feeds)


def compare(providers, op_type, *inputs, tolerance=None, truth=reference, **options):
    """Check a node against the CPU provider, with static shapes and with symbolic ones."""
    data, feeds = one_node(op_type, *inputs, **options)
    expected = truth(data).run(None, feeds)
    for symbolic in (False, True):
        for got, want in zip(run(providers, op_type, *inputs, symbolic=symbolic, **options), expected, strict=True):
            try:
                assert_close(got, want, tolerance)
            except AssertionError as error:
                shown = [f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else x for x in inputs]
                error.add_note(f"{op_type} of {shown} with {options}, {symbolic=}")
                raise
