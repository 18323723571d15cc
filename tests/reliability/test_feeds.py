"""Inputs as people have them."""

import numpy as np
import pytest
from helpers import model, reference

import wgrt

TYPES = {"float": "f4", "float16": "f2", "double": "f8", "int64": "i8", "int16": "i2", "uint8": "u1", "bool": "?"}


def forms(x):
    """The same values, held in other ways."""
    wide = np.zeros((2 * len(x), 3 * x.shape[1]), x.dtype)
    wide[::2, ::-3] = x
    return {
        "strided": wide[::2, ::-3],
        "Fortran": np.asfortranarray(x),
        "read-only and unaligned": np.frombuffer(b"\0" + x.tobytes(), x.dtype, offset=1).reshape(x.shape),
        "big-endian": x.astype(x.dtype.newbyteorder(">")),
        "subclass": np.ma.array(x),
        **({"list": x.tolist(), "list of rows": list(x), "tuples": tuple(map(tuple, x.tolist()))} if len(x) else {}),
    }


@pytest.mark.parametrize("name", TYPES)
def test_any_form_of_an_array_or_a_scalar_gives_the_result_of_a_clean_one(name, both_drivers):
    op = "Xor" if name == "bool" else "Add"
    data = model(f"({name}[R, C] x, {name} s) => (y) {{ y = {op}(x, s) }}")
    session, one = wgrt.InferenceSession(data, providers=both_drivers), np.ones((), TYPES[name])
    for shape in [(3, 5), (0, 5), (3, 0), (1, 1), (9, 7500)]:
        x = np.random.default_rng(0).integers(0, 2 if name == "bool" else 100, shape).astype(TYPES[name])
        want = x ^ one if name == "bool" else x + one
        for form, feed in forms(x).items():
            np.testing.assert_array_equal(session.run(None, {"x": feed, "s": one})[0], want, form, strict=True)
    for scalar in (one[()], one.item(), one.astype(one.dtype.newbyteorder(">")), one.reshape(1)):
        np.testing.assert_array_equal(session.run(None, {"x": x, "s": scalar})[0], want, strict=True)


def test_any_form_of_strings(both_drivers):
    data = model("(string[N] x) => (y) { y = StringConcat(x, x) }")
    session, words = wgrt.InferenceSession(data, providers=both_drivers), ["é", "", "12"]
    encoded = [word.encode() for word in words]
    arrays = [np.array(words, kind) for kind in (object, str, ">U9", np.dtypes.StringDType())]
    for feed in (words, encoded, np.array(encoded), np.array(["é", "", 12], object), *arrays):
        assert session.run(None, {"x": feed})[0].tolist() == ["éé", "", "1212"]


class Elsewhere:
    def __array__(self, dtype=None, copy=None):
        raise TypeError("it is on another device")


WRONG = {
    "float64": np.ones(2),
    "float16": np.ones(2, "f2"),
    "int32": np.ones(2, "i4"),
    "complex64": np.ones(2, "c8"),
    "object": np.ones(2, object),
    "U1": np.array(["a"]),
    "a dict": {"a": 1.0},
    "a bytes": b"abcd",
    "not 'complex'": [1j],
    "another device": Elsewhere(),
    r"shape \[1, 2\]": np.ones((1, 2), "f"),
}


def test_what_onnx_runtime_refuses_is_refused_and_the_session_goes_on(both_drivers):
    data = model("(float[N] x) => (y) { y = Neg(x) }")
    session, truth = wgrt.InferenceSession(data, providers=both_drivers), reference(data)
    for cause, feed in WRONG.items():
        with pytest.raises(Exception, match=r"(?i)input|array|type"):
            truth.run(None, {"x": feed})
        with pytest.raises(wgrt.InvalidArgument, match=f"'x'.*{cause}"):
            session.run(None, {"x": feed})
        assert session.run(None, {"x": [2]})[0] == [-2]
    with pytest.raises(wgrt.InvalidArgument, match="must be a dict of arrays by name, not a ndarray"):
        session.run(None, np.ones(2, "f"))


def test_a_run_that_fails_at_any_stage_leaves_the_session_working(both_drivers):
    data = model(
        """(float[N] x, int64[M] ids, int64[2] shape, string scale) => (y) {
            rows = Gather(x, ids)
            grid = Reshape(rows, shape)
            number = Cast<to = 1>(scale)
            y = Mul(grid, number)
        }"""
    )
    session = wgrt.InferenceSession(data, providers=both_drivers)
    good = {"x": [1, 2, 3], "ids": [2, 0], "shape": [2, 1], "scale": "2"}
    for changes, cause in [({"ids": [3, 0]}, "Gather"), ({"shape": [3, 3]}, "Reshape"), ({"scale": "two"}, "Cast")] * 2:
        with pytest.raises(wgrt.InvalidArgument, match=cause):
            session.run(None, good | changes)
        assert session.run(None, good)[0].tolist() == [[6], [2]]
