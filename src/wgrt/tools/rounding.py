"""Measure how far two results are apart, and how far rounding alone can move a model's results.

No one tolerance suits float32, float16 and int8, or a deep model and a shallow one. So the model is run again with
each float shaken by about as much as rounding changes it. Whatever then flips or grows would do so with rounding too.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from wgrt.ir import dtypes
from wgrt.tools.arrays import tensors

# In float32 it is dozens of roundings, since sums are long and a GPU's functions are less exact than the CPU's.
SHAKES = {"tensor(float)": (TensorProto.FLOAT, 4e-6), "tensor(float16)": (TensorProto.FLOAT16, 1e-3)}
MASKED = 1e4  # a value so large is usually a mask, and says nothing of the size of the others


def distance(got: Any, want: Any) -> np.ndarray:
    """The largest and the mean error, each element's as a share of its own size plus the tensor's usual size."""
    gots, wants = ([array for _, array in tensors("", value)] for value in (got, want))
    if [(x.dtype, x.shape) for x in gots] != [(x.dtype, x.shape) for x in wants]:
        return np.full(2, np.inf)
    errors = np.concatenate([np.zeros(0), *map(_errors, gots, wants)])
    return np.array([errors.max(), errors.mean()]) if errors.size else np.zeros(2)


def _errors(got: np.ndarray, want: np.ndarray) -> np.ndarray:
    unequal = np.ravel(got != want)
    if not dtypes.is_float(want.dtype):
        return unequal.astype(float)
    got, want = np.ravel(got).astype(float), np.ravel(want).astype(float)
    sizes = np.abs(want)
    usual = sizes[sizes < MASKED]
    with np.errstate(all="ignore"):
        errors = np.abs(got - want) / (sizes + (usual.mean() if usual.any() else 1))
    return np.where(unequal & ~(np.isnan(got) & np.isnan(want)), np.nan_to_num(errors, nan=np.inf, posinf=np.inf), 0)


def least_allowance(want: Any) -> float:
    """What the last step and the final rounding may add."""
    floats = [array.dtype for _, array in tensors("", want) if dtypes.is_float(array.dtype)]
    return max((max(1e-4, 2 * float(np.finfo(dtype).eps)) for dtype in floats), default=0)


def shake(model: onnx.ModelProto, types: Mapping[str, str], varying: set[str], trial: int) -> None:
    """Make each node read its floats with a small random error. Trials come in pairs, with opposite errors.

    What does not depend on the inputs' values stays exact, as it may be a shape. But an operator from int8 to int8
    rounds inside, and only its scales can shake that.
    """
    nodes: list[onnx.NodeProto] = []
    shaken: dict[str, str] = {}
    for node in model.graph.node:
        for position, name in enumerate(node.input):
            if types.get(name) in SHAKES and (name in varying or node.op_type.startswith(("QLinear", "QGemm"))):
                if name not in shaken:
                    nodes += _shaking(name, *SHAKES[types[name]], trial)
                    shaken[name] = nodes[-1].output[0]
                node.input[position] = shaken[name]
        nodes.append(node)
    graph = onnx.GraphProto(node=nodes)
    model.graph.ClearField("node")
    model.graph.MergeFrom(graph)


def _shaking(name: str, element_type: int, amount: float, trial: int) -> list[onnx.NodeProto]:
    """x * (1 + noise), but for whole numbers: masks and counts are exact.

    The noise is the low digits of log |x|, which takes only operators that ONNX Runtime has in every opset.
    """
    nodes: list[onnx.NodeProto] = []

    def step(op_type: str, *inputs: str | float, **attributes: Any) -> str:
        names = [
            x if isinstance(x, str) else step("Constant", value=numpy_helper.from_array(np.array(x, np.float32)))
            for x in inputs
        ]
        nodes.append(helper.make_node(op_type, names, [f"{name}#shaken{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    x = step("Cast", name, to=TensorProto.FLOAT)
    finite = step("Add", step("Reciprocal", step("Add", step("Abs", x), 1e-30)), 1e-30)
    digits = step("Mul", step("Log", finite), 1009 + 1000 * (trial // 2))
    noise = step("Mul", step("Sub", step("Sub", digits, step("Floor", digits)), 0.5), 2 * amount * (-1) ** trial)
    inexact = step("Cast", step("Less", step("Floor", x), x), to=TensorProto.FLOAT)
    step("Cast", step("Mul", x, step("Add", step("Mul", noise, inexact), 1)), to=element_type)
    return nodes
