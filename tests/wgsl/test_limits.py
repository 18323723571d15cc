"""Work that is larger than one dispatch dimension, one binding or one bind group."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import check, context_of, model, normal

import wgrt
from wgrt.engine.supply import open_model
from wgrt.ir import views
from wgrt.wgsl import shader
from wgrt.wgsl.capabilities import Capabilities


def test_more_workgroups_than_one_dimension_holds(both_drivers):
    data = model("(float[R, 20] x) => (y) { y = ReduceSum(x, last) }", last=[-1])
    check(data, *({"x": normal(rows, 20)} for rows in (shader.MAX_GROUPS + 2, 3)), providers=both_drivers)


def test_every_template_folds_its_workgroups(device, monkeypatch):
    monkeypatch.setattr(shader, "MAX_GROUPS", 4)
    monkeypatch.setattr(shader, "FOLD", 3)
    data = model(
        """(float[B, 40, 24] x) => (negated, rows, columns, product, attended) {
            negated = Neg(x)
            rows = Softmax(x)
            columns = ReduceMax(x, zero)
            product = MatMul(x, w)
            keys = Transpose<perm = [0, 2, 1]>(x)
            scores = MatMul(x, keys)
            weights = Softmax(scores)
            attended = MatMul(weights, x)
        }""",
        zero=[0],
        w=normal(24, 12),
    )
    check(data, *({"x": normal(batch, 40, 24, scale=0.5)} for batch in (71, 1)), providers=device)


def test_a_tensor_above_the_default_binding_limit(device):
    data = model(
        """(int32[R, 4096] x, int64[3] at) => (y, picked) {
            y = Sub(x, column)
            picked = Gather(y, at)
        }""",
        column=np.arange(4096, dtype=np.int32),
    )
    x, at = np.arange(8200 * 4096, dtype=np.int32).reshape(-1, 4096), np.array([8191, 8192, -1])
    assert x.nbytes > context_of(device).caps.binding_bytes
    y, picked = wgrt.InferenceSession(data, providers=device).run(None, {"x": x, "at": at})
    assert (y == x[:, :1]).all()
    assert (picked == x[at, :1]).all()


@pytest.mark.parametrize("kind", ["float", "float16"])
def test_every_template_reads_and_writes_in_pages(kind, both_drivers, monkeypatch):
    dtype, context = np.dtype("f4" if kind == "float" else "f2"), context_of(both_drivers)
    monkeypatch.setattr(context, "caps", replace(context.caps, binding_bytes=1024 * dtype.itemsize, matrix=None))
    data = model(
        f"""({kind}[R, 36] x) => (turned, rows, columns, product) {{
            turned = Transpose(x)
            rows = Softmax(x)
            columns = ReduceMax(x, zero)
            product = MatMul(x, w)
        }}""",
        zero=[0],
        w=normal(36, 33, dtype=dtype),
    )
    check(data, *({"x": normal(rows, 36, dtype=dtype)} for rows in (5, 30, 56, 5)), providers=both_drivers)


def test_a_tensor_above_the_buffer_limit_is_refused_by_name(device):
    data = model("(float[N, 1] a, float[N] b) => (grid) { grid = Add(a, b) }")
    session = wgrt.InferenceSession(data, providers=device)
    with pytest.raises(wgrt.OutOfMemory, match=r"'grid'.*\[9000, 9000\]"):
        session.run(None, {"a": normal(9000, 1), "b": normal(9000)})
    assert session.run(None, {"a": [[1.0]], "b": [2.0]})[0] == 3


def test_more_tensors_than_a_shader_can_bind(both_drivers):
    names, parts = [f"x{k}" for k in range(37)], [f"p{k}" for k in range(19)]
    data = model(
        f"""({", ".join(f"float[N, 3] {name}" for name in names)}) => (joined, top, sums, {", ".join(parts)}) {{
            joined = Concat<axis = 1>({", ".join(names)})
            top = Max({", ".join(names)})
            total = Sum({", ".join(names)})
            sums = ReduceSum(total, last)
            {", ".join(parts)} = Split<axis = 1, num_outputs = {len(parts)}>(joined)
        }}""",
        last=[-1],
    )
    check(data, {name: normal(5, 3, seed=k) for k, name in enumerate(names)}, providers=both_drivers)


def test_a_very_long_chain_of_elementwise_nodes(device):
    steps = "\n".join(f"t{k + 1} = {('Sin', 'Neg', 'Abs')[k % 3]}(t{k})" for k in range(1500))
    check(model(f"(float[N] t0) => (t1500) {{ {steps} }}"), {"t0": normal(9)}, providers=device)


def test_rank_nine(both_drivers):
    data = model(
        """(float[2, 3, 2, A, 2, 3, 2, B, 2] x, float[3, 1, A, 1, 3, 1, B, 1] y) => (turned, summed) {
            product = Mul(x, y)
            turned = Transpose<perm = [8, 1, 6, 3, 4, 7, 2, 5, 0]>(product)
            summed = ReduceSum(product, even)
        }""",
        even=[0, 2, 4, 6, 8],
    )
    check(data, {"x": normal(2, 3, 2, 5, 2, 3, 2, 3, 2), "y": normal(3, 1, 5, 1, 3, 1, 3, 1)}, providers=both_drivers)


def test_checked_accesses_catch_a_view_that_leaves_its_source(device, checked_accesses, monkeypatch):
    narrow = views.narrow
    monkeypatch.setattr(views, "narrow", lambda source, axis, start, *rest: narrow(source, axis, start + 1, *rest))
    data = model("(float[N] x) => (y) { y = Slice(x, one, end) }", one=[1], end=[2**40])
    with pytest.raises(wgrt.Error, match="A shader left the tensor of input 'x'"):
        wgrt.InferenceSession(data, providers=device).run(None, {"x": normal(9)})


def test_a_node_that_is_stored_for_a_later_kernel_does_not_overfill_an_earlier_one(unchained):
    """Each kernel must leave a binding for the status word."""
    data = model(
        """(float[5] a, float[5] b, float[5] c) => (y, z) {
            d = Add(c, a)  e = Add(b, c)  f = Add(d, b)  g = Add(e, a)  h = Add(f, g)
            i = Add(g, h)  j = Add(g, e)  z = Add(h, j)  y = Add(i, b)
        }"""
    )
    (stage,) = open_model(data).plan(Capabilities(storage_buffers=5), None, {}).plan.stages
    assert max(len(dispatch.bindings) for dispatch in stage.dispatches) == 4
