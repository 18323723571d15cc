"""The scan template, at the edges of its tiles and of its variants."""

import numpy as np
import pytest
from helpers import assert_close, kernels_run, model

import wgrt
from wgrt.frontend import registry
from wgrt.frontend.ops.ordering import running

ONNX_TYPES = {"float32": "float", "float16": "float16", "int32": "int32", "int64": "int64", "uint8": "uint8"}
ACCUMULATE = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


@pytest.fixture
def scanner(monkeypatch):
    """Sessions that scan the middle of three axes. No ONNX operator has a running minimum or maximum."""

    def make(op, dtype, providers, shape="A,N,B"):
        monkeypatch.setitem(registry.OPERATORS, ("", "Neg"), [])
        registry.op("Neg")(lambda x: running(op, x, 1).convert(x.dtype))
        tensor = f"{ONNX_TYPES[dtype]}[{shape}]"
        return wgrt.InferenceSession(model(f"({tensor} x) => ({tensor} y) {{ y = Neg(x) }}"), providers=providers)

    return make


def test_every_length_around_an_edge(scanner, every_device):
    session, rng = scanner("add", "int32", every_device), np.random.default_rng(0)
    lengths = [n + step for n in (1, 7, 32, 112, 448, 512, 1792, 4 * 1792) for step in (-1, 0, 1)]
    shapes = [(3, n, inner) for n in lengths for inner in (1, 9)] + [(257, 8, 1), (17, 40, 1), (2, 600, 3)]
    for shape in [*shapes, (520, 449, 16), (1, 13_000, 17), (1, 2_000_003, 1)]:
        x = rng.integers(-(2**31), 2**31, shape, np.int32)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.cumsum(1, np.int32), str(shape))


@pytest.mark.parametrize("op", ACCUMULATE)
@pytest.mark.parametrize("dtype", ["int64", "uint8"])
def test_integers_are_exact(scanner, both_drivers, op, dtype):
    session, rng, info = scanner(op, dtype, both_drivers, "2,N,1"), np.random.default_rng(1), np.iinfo(dtype)
    for length in (7169, 1281):
        x = rng.integers(info.min, info.max, (2, length, 1), dtype) | 1
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], ACCUMULATE[op].accumulate(x, 1, dtype))


def test_a_running_maximum_keeps_a_nan(scanner, both_drivers):
    x = np.random.default_rng(2).standard_normal((1, 3000, 1), np.float32)
    x[0, :5], x[0, 2000] = -np.inf, np.nan
    (y,) = scanner("max", "float32", both_drivers, "1,3000,1").run(None, {"x": x})
    np.testing.assert_array_equal(y, np.maximum.accumulate(x, 1))


def test_float16_sums_in_float32(scanner, both_drivers):
    x = np.ones((1, 5001, 1), np.float16)
    (y,) = scanner("add", "float16", both_drivers, "1,5001,1").run(None, {"x": x})
    assert_close(y, x.cumsum(1, np.float32).astype(np.float16))


@pytest.mark.parametrize(("length", "launches"), [(10, 1), (7168, 1), (7169, 2)])
def test_only_long_rows_take_two_launches(scanner, device, length, launches):
    session = scanner("add", "float32", device, "1,N,1")
    assert len(kernels_run(session, {"x": np.ones((1, length, 1), np.float32)})) == launches
