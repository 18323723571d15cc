"""A sample of the node cases that `onnx` generates, in Chromium. WGRT_WEB_CASES=1 takes them all."""

import os
import zlib

import pytest
from onnx.backend.test.runner import Runner
from ops.test_node_cases import CASES, KNOWN_FAILURES, arrays

import wgrt

EVERY = int(os.environ.get("WGRT_WEB_CASES", 48))
SAMPLE = [name for name in sorted(CASES) if name not in KNOWN_FAILURES and zlib.crc32(name.encode()) % EVERY == 0]


@pytest.mark.parametrize("name", SAMPLE)
def test_case(site, device, name):
    case = CASES[name]
    data = case.model.SerializeToString()
    (inputs, outputs), *_ = case.data_sets
    feeds = dict(zip((value.name for value in case.model.graph.input), arrays(inputs)))
    try:
        folder = site.export(data, samples=[feeds], max_plans=1)
    except wgrt.errors.NotImplemented:
        # Only a model that has work for NumPy, or types that no GPU has, may be refused.
        session = wgrt.InferenceSession(data, providers=device)
        session.run(None, feeds)
        in_numpy = any("NumPy" in step for step in session.get_host_steps())
        assert in_numpy or any(x.dtype.name in ("float64", "object") for x in arrays([*inputs, *outputs]))
        return
    (got,) = site.run(folder, feeds).outputs
    assert not isinstance(got, str), got
    Runner.assert_similar_outputs(arrays(outputs), list(got.values()), case.rtol, case.atol)
