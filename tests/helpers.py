"""Build small models, and compare wgrt's answers with those of ONNX Runtime's CPU provider."""

import os
import re
import subprocess
import sys
from textwrap import dedent

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

import wgrt
from wgrt.device.context import context


def model(graph, opset=21, **initializers):
    """The bytes of a model, from `(inputs) => (outputs) { nodes }` in ONNX's text syntax."""
    domains = dict.fromkeys(re.findall(r"= *([a-z][a-z.]*)\.[A-Z]", graph))
    imports = f'"" : {opset}' + "".join(f', "{domain}" : 1' for domain in domains)
    proto = onnx.parser.parse_model(f"<ir_version: 10, opset_import: [{imports}]> test {graph}")
    proto.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), name) for name, v in initializers.items())
    return proto.SerializeToString()


def reference(data):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    return onnxruntime.InferenceSession(data, options, providers=["CPUExecutionProvider"])


def assert_close(got, want, tolerance=None):
    """Integers must be equal. Floats may differ by `tolerance` of each value plus as much of the largest."""
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if want.dtype.kind != "f":
        np.testing.assert_array_equal(got, want)
        return
    tolerance = tolerance or (2e-3 if want.dtype == np.float16 else 1e-5)
    largest = float(np.abs(want).max(where=np.isfinite(want), initial=0))
    np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol=tolerance, atol=tolerance * largest)


def check(data, *runs, providers, tolerance=None):
    """Run each dict of feeds on one session, compare every output, and give the session."""
    session, truth = wgrt.InferenceSession(data, providers=providers), reference(data)
    results = [session.run(None, feeds) for feeds in runs]
    for feeds, outputs in zip(runs, results):
        for got, want in zip(outputs, truth.run(None, feeds), strict=True):
            assert_close(got, want, tolerance)
    return session


def kernels_run(session, feeds):
    """The names of the dispatches of one run."""
    session.run(None, feeds)
    stages = session._plans.replays[0]._stages
    return [
        stage.stage.dispatches[k].name for stage in stages for k, _, _ in next(reversed(stage._sized.values())).active
    ]


def templates_run(session, feeds):
    """The same, each cut to its first word: the template without its tile."""
    return [name.split()[0] for name in kernels_run(session, feeds)]


def normal(*shape, dtype=np.float32, scale=1.0, seed=0):
    """Random numbers that depend only on the arguments."""
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * scale).astype(dtype)


def context_of(providers):
    return context(providers[0][1]["device_id"])


def is_software(providers):
    return context_of(providers).device.adapter.info["adapter_type"] == "CPU"


def python(code, **environment):
    """Run a program in a process of its own, with these variables added to its environment."""
    path = os.pathsep.join(filter(None, [os.path.dirname(__file__), os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path} | environment
    return subprocess.run([sys.executable, "-c", dedent(code)], env=variables, capture_output=True, text=True)
