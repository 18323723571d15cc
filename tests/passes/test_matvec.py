"""Products with very few rows share their kernel with the norm before them and the gate after them."""

import numpy as np
import pytest
from generate.models import feeds_for, grouped
from helpers import check, model, normal, templates_run

pytestmark = pytest.mark.usefixtures("checked_accesses")


def gated(rows, norm, columns=24, outputs="y", dtype=np.float32):
    return model(
        f"""({"float" if dtype == np.float32 else "float16"}[1, {rows}, 160] x) => ({outputs}) {{
            {norm}
            gate = MatMul(normal, first)
            up = MatMul(normal, second)
            sigmoid = Sigmoid(gate)
            swish = Mul(gate, sigmoid)
            y = Mul(swish, up)
        }}""",
        gain=normal(160, dtype=dtype),
        first=normal(160, columns, scale=0.1, dtype=dtype),
        second=normal(160, columns, scale=0.1, seed=1, dtype=dtype),
        two=dtype(2),
        epsilon=dtype(1e-5),
        last=[-1],
    )


FUSED = "normal = SimplifiedLayerNormalization(x, gain)"
SPELLED_OUT = """
    squares = Pow(x, two)
    mean = ReduceMean(squares, last)
    safe = Add(mean, epsilon)
    root = Sqrt(safe)
    unit = Div(x, root)
    normal = Mul(gain, unit)
"""


@pytest.mark.parametrize("norm", [FUSED, SPELLED_OUT], ids=["fused", "spelled out"])
@pytest.mark.parametrize("rows", [1, 4])
def test_norm_and_gate_share_a_kernel(norm, rows, both_drivers):
    feeds = {"x": normal(1, rows, 160) * np.float32([1, 30, 0, 0.01])[:rows, None]}
    assert templates_run(check(gated(rows, norm), feeds, providers=both_drivers), feeds) == ["columns"]


def test_the_sum_before_the_norm_may_exceed_float16(device):
    check(gated(1, FUSED, dtype=np.float16), {"x": normal(1, 1, 160, scale=15000, dtype=np.float16)}, providers=device)


@pytest.mark.parametrize(
    "form",
    [
        {"norm": FUSED, "columns": 7},
        {"norm": FUSED, "outputs": "y, normal, gate"},
        {"norm": "normal = LayerNormalization(x, gain)"},
        {"norm": "normal = Softmax(x)"},
        {"norm": "top = ReduceMax(x, last) normal = Div(top, x)"},
    ],
    ids=["odd columns", "parts are outputs", "layer norm", "softmax", "row as divisor"],
)
def test_near_misses_keep_their_values(form, device):
    check(gated(2, **form), {"x": normal(1, 2, 160)}, providers=device)


def test_dispatches_of_a_layer(device_named):
    """Four products, and attention with the rotation and the cache."""
    counts, device = [], device_named("dawn")
    for layers in 2, 3:
        feeds = feeds_for(grouped(layers), [5], past=6)
        counts.append(len(templates_run(check(grouped(layers), feeds, providers=device), feeds)))
    assert counts[1] - counts[0] <= 5
