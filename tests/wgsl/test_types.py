"""Every element type through loads, arithmetic and stores."""

import ml_dtypes
import numpy as np
import pytest
from helpers import check, model, normal
from onnx import TensorProto, helper

import wgrt

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64", "uint64"]
STORAGE = ["bool", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4", "float32", *INTEGERS]


def as_dtype(name):
    return np.dtype(getattr(ml_dtypes, name, name))


def code(name):
    return helper.np_dtype_to_tensor_dtype(as_dtype(name))


def onnx_name(name):
    return TensorProto.DataType.Name(code(name)).lower()


def any_values(name, *shape):
    """Values from all over the type's range."""
    rng = np.random.default_rng(shape)
    if name == "bool":
        return rng.random(shape) < 0.5
    if "float" in name:
        return normal(*shape, scale=20, dtype=as_dtype(name))
    info = ml_dtypes.iinfo(as_dtype(name))
    return rng.integers(info.min, info.max, shape, np.int64 if info.min else np.uint64, True).astype(as_dtype(name))


@pytest.mark.parametrize("name", STORAGE)
def test_tensors_may_end_and_join_inside_a_word(name, both_drivers):
    kind = onnx_name(name)
    data = model(
        f"""({kind}[R, C] x, {kind}[R, 8] wide) => ({kind}[C, R] turned, {kind}[R, ?] joined, {kind}[R, 8] flipped) {{
            turned = Transpose(x)
            joined = Concat<axis = 1>(x, wide, x)
            flipped = Slice(wide, last, before, zero, last)
        }}""",
        last=[-1],
        before=[-99],
        zero=[0],
    )
    session = wgrt.InferenceSession(data, providers=both_drivers)
    for rows, columns in [(37, 19), (1, 1), (1, 2), (3, 1), (3, 3), (2, 4), (5, 7)]:
        x, wide = any_values(name, rows, columns), any_values(name, rows, 8)
        expected = [x.T, np.concatenate([x, wide, x], 1), wide[::-1]]
        for got, want in zip(session.run(None, {"x": x, "wide": wide}), expected, strict=True):
            assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("kind", ["float16", "int8", "bool"])
def test_neighbouring_threads_may_store_into_one_word(kind, every_device):
    """Each row's maximum is stored by a thread of its own."""
    data = model(f"({kind}[R, 5] x) => ({kind}[R, 1] y) {{ y = ReduceMax(x, last) }}", last=[-1])
    session = wgrt.InferenceSession(data, providers=every_device)
    for rows in (1001, 1, 2, 3, 7):
        x = any_values(kind, rows, 5)
        np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.max(1, keepdims=True), strict=True)


def edge_pairs(name):
    info = np.iinfo(name)
    edges = [0, 1, 2, 7, -1, -2, -7, 2**15, 2**24 + 1, 2**31, -(2**31), 2**32 - 1, 2**32, 2**53 + 1, -(2**40) - 6]
    values = [v for v in [*edges, info.min, info.max] if info.min <= v <= info.max] + any_values(name, 12).tolist()
    pairs = [(a, b) for a in values for b in values if b != 0 and (a, b) != (info.min, -1)]
    return np.array(pairs, name).T.copy()


@pytest.mark.parametrize("name", INTEGERS)
def test_integer_arithmetic_is_exact_and_wraps(name, both_drivers):
    def truncated(a, b):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)

    meanings = {
        "Add": lambda a, b: a + b,
        "Sub": lambda a, b: a - b,
        "Mul": lambda a, b: a * b,
        "Div": truncated,
        "Mod": lambda a, b: a % b,
        "Mod<fmod = 1>": lambda a, b: a - b * truncated(a, b),
        "Max": max,
        "BitwiseXor": lambda a, b: a ^ b,
    }
    nodes = "\n".join(f"r{k} = {op}(a, b)" for k, op in enumerate(meanings))
    data = model(
        f"""({name}[N] a, {name}[N] b) => ({name}[?] all, bool[N] less, bool[N] same) {{
            {nodes}
            all = Concat<axis = 0>({", ".join(f"r{k}" for k in range(len(meanings)))})
            less = Less(a, b)
            same = Equal(a, b)
        }}"""
    )
    a, b = edge_pairs(name)
    results, less, same = wgrt.InferenceSession(data, providers=both_drivers).run(None, {"a": a, "b": b})
    for got, (op, meaning) in zip(results.reshape(len(meanings), -1), meanings.items()):
        want = np.array([meaning(x, y) % 2**64 for x, y in zip(a.tolist(), b.tolist())], np.uint64).astype(name)
        np.testing.assert_array_equal(got, want, err_msg=op, strict=True)
    np.testing.assert_array_equal(less, a < b)
    np.testing.assert_array_equal(same, a == b)


@pytest.mark.parametrize("source", ["int8", "uint32", "int32", "int64", "uint64"])
def test_integers_cast_to_every_type(source, both_drivers):
    targets = ["bool", "int8", "uint16", "int32", "int64", "uint64", "float32", "float16"]
    outputs = ", ".join(f"{onnx_name(to)}[N] to_{to}" for to in targets)
    nodes = "\n".join(f"to_{to} = Cast<to = {code(to)}>(x)" for to in targets)
    x = np.unique(edge_pairs(source))
    session = wgrt.InferenceSession(model(f"({source}[N] x) => ({outputs}) {{ {nodes} }}"), providers=both_drivers)
    for got, to in zip(session.run(None, {"x": x}), targets):
        with np.errstate(over="ignore"):
            np.testing.assert_array_equal(got, x.astype(to), err_msg=to, strict=True)


def test_floats_truncate_round_to_even_and_overflow(every_device):
    data = model(
        """(float[N] x) => (whole, long, flag, half, back, even) {
            whole = Cast<to = 6>(x)
            scaled = Mul(x, big)
            long = Cast<to = 7>(scaled)
            flag = Cast<to = 9>(x)
            half = Cast<to = 10>(x)
            back = Cast<to = 1>(half)
            even = Round(x)
        }""",
        big=np.float32(2**20),
    )
    x = np.float32([0, -0.0, 0.5, -0.99, 3.5, -4.5, 1.0004, 1.0006, 2049, 2051, 65519, 65520, -1e5, 2e9, 1e-3])
    with np.errstate(over="ignore"):
        half = x.astype("f2")
    expected = [x.astype("i4"), (x * 2**20).astype("i8"), x != 0, half, half.astype("f4"), np.rint(x)]
    for got, want in zip(wgrt.InferenceSession(data, providers=every_device).run(None, {"x": x}), expected):
        np.testing.assert_array_equal(got, want, strict=True)


def test_int64_sums_and_maxima_keep_every_bit(both_drivers):
    data = model(
        """(int64[R, C] x) => (int64[R, 1] across, int64[1, C] down) {
            across = ReduceSum(x, one)
            down = ReduceMax(x, zero)
        }""",
        zero=[0],
        one=[1],
    )
    session = wgrt.InferenceSession(data, providers=both_drivers)
    for shape in [(3, 301), (130, 2)]:
        x = any_values("int64", *shape) >> 10
        across, down = session.run(None, {"x": x})
        np.testing.assert_array_equal(across[:, 0], x.sum(1))
        np.testing.assert_array_equal(down[0], x.max(0))


def test_slices_may_end_at_the_limits_of_int64(device):
    data = model(
        """(float[N] x) => (float[?] tail, float[?] reversed) {
            tail = Slice(x, one, most)
            reversed = Slice(x, most, least, zero, back)
        }""",
        zero=[0],
        one=[1],
        back=[-3],
        most=[2**63 - 1],
        least=[-(2**63)],
    )
    check(data, *({"x": normal(n)} for n in (10, 1, 3)), providers=device)
