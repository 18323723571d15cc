"""Random small graphs give what ONNX Runtime's CPU provider gives, in each of three runs of one session.

For a long run, name the seeds: `WGRT_TEST_SEEDS=1000:5000 pytest tests/test_random_graphs.py`.
"""

import os
from dataclasses import replace

import numpy as np
import pytest
from helpers import context_of, is_software
from random_graphs import Graph, generate

import wgrt

SEEDS = range(*map(int, os.environ.get("WGRT_TEST_SEEDS", "0:120").split(":")))

# The error that is allowed, as a part of the largest float that a result was computed from.
TOLERANCE = {0: 0, float(np.finfo(np.float32).eps): 1e-5, float(np.finfo(np.float16).eps): 4e-3}


def compare(graph: Graph, providers) -> None:
    session = wgrt.InferenceSession(graph.model().SerializeToString(), providers=providers)
    for run, feeds in enumerate(graph.feeds()):
        for got, tensor in zip(session.run(None, feeds), graph.outputs, strict=True):
            want, where = tensor.arrays[run], f"{tensor.name} in run {run}"
            assert (got.dtype, got.shape) == (want.dtype, want.shape), where
            if tensor.precision:
                error = TOLERANCE[tensor.precision] * tensor.magnitude
                np.testing.assert_allclose(got.astype("f8"), want.astype("f8"), rtol=0, atol=error, err_msg=where)
            else:
                np.testing.assert_array_equal(got, want, err_msg=where)


def shrunk(graph: Graph, providers, kind: type[Exception]) -> Graph:
    """A part of the graph that fails in the same way, and has no smaller part that does."""
    for candidate in graph.smaller():
        try:
            compare(candidate, providers)
        except Exception as error:
            if type(error) is kind:
                return shrunk(candidate, providers, kind)
    return graph


@pytest.mark.parametrize("seed", SEEDS)
def test_random_graph(seed, device_named, request, monkeypatch):
    providers = device_named(("dawn", "wgpu", "dawn-core", "wgpu-core")[seed % 4])
    if is_software(providers):  # where a shader on matrix units can take a minute to compile
        monkeypatch.setattr(context_of(providers), "caps", replace(context_of(providers).caps, matrix=None))
    if seed % 3:
        request.getfixturevalue("checked_accesses")
    graph = generate(seed)
    try:
        compare(graph, providers)
    except Exception as error:
        error.add_note(f"The smallest part that fails:\n{shrunk(graph, providers, type(error))}")
        raise
