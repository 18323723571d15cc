"""Products of 8-bit values are exact, and run on packed dot products."""

from itertools import product

import numpy as np
import pytest
from helpers import assert_close, model, reference

import wgrt

pytestmark = pytest.mark.usefixtures("checked_accesses")

TYPES = list(product(["uint8", "int8"], repeat=2))


def draw(kind, *shape, seed=0):
    """Half of the values are the type's extremes, where a wrong offset overflows."""
    rng, info = np.random.default_rng([seed, *shape]), np.iinfo(kind)
    return np.asarray(rng.integers(info.min - 128, info.max + 128, shape).clip(info.min, info.max), kind)


def is_packed(session):
    dispatches = (d for stage in session._plans.replays[0].plan.stages for d in stage.dispatches)
    return any("dot4I8Packed" in d.source for d in dispatches)


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize("zeros", ["none", "stored", "fed", "by row and column"])
def test_matmul(left, right, zeros, device):
    shapes = ((18, 1), (13,)) if zeros == "by row and column" else ((), ())
    b, za, zb = draw(right, 37, 13), draw(left, *shapes[0], seed=1), draw(right, *shapes[1], seed=2)
    fed = {"za": za, "zb": zb} if zeros == "fed" else {}
    declared = f", {left} za, {right} zb" if fed else ""
    data = model(
        f"({left}[M, 37] a{declared}) => (y) {{ y = MatMulInteger(a, b{', za, zb' * (zeros != 'none')}) }}",
        b=b,
        **({} if fed or zeros == "none" else {"za": za.reshape(za.shape[:1]), "zb": zb}),
    )
    session = wgrt.InferenceSession(data, providers=device)
    for rows in (18,) if za.ndim else (1, 18):
        a, used = draw(left, rows, 37), zeros != "none"
        want = (a.astype("i4") - za * used) @ (b.astype("i4") - zb * used)
        assert_close(session.run(None, {"a": a, **fed})[0], want)
    assert is_packed(session)


def test_batches_of_fed_operands_with_a_symbolic_depth(every_device):
    za, zb = np.uint8(255), np.int8(-128)
    data = model("(uint8[2, M, K] a, int8[2, K, N] b) => (y) { y = MatMulInteger(a, b, za, zb) }", za=za, zb=zb)
    session = wgrt.InferenceSession(data, providers=every_device)
    for m, k, n in (9, 130, 10), (2, 3, 5), (7, 1, 4):
        a, b = draw("uint8", 2, m, k), draw("int8", 2, k, n)
        assert_close(session.run(None, {"a": a, "b": b})[0], (a.astype("i4") - za) @ (b.astype("i4") - zb))
    assert is_packed(session)


@pytest.mark.parametrize(("left", "right"), TYPES)
@pytest.mark.parametrize(
    ("attributes", "channels", "by_channel"),
    [
        ("pads = [1, 2, 1, 0]", 6, False),
        ("pads = [2, 2, 2, 2], strides = [2, 1], dilations = [1, 2], group = 2", 3, True),
    ],
)
def test_convolution(left, right, attributes, channels, by_channel, device):
    x, w = draw(left, 2, 6, 7, 8), draw(right, 16, channels, 3, 3)
    zx, zw = draw(left, seed=3), draw(right, *[16] * by_channel, seed=4)
    data = model(f"({left}[2, 6, 7, 8] x) => (y) {{ y = ConvInteger<{attributes}>(x, w, zx, zw) }}", w=w, zx=zx, zw=zw)
    session = wgrt.InferenceSession(data, providers=device)
    # These sums stay below 2**24, so float32 holds them exactly.
    exact = model(f"(float[2, 6, 7, 8] x) => (y) {{ y = Conv<{attributes}>(x, w) }}", w=(w.T.astype("f4") - zw).T)
    (want,) = reference(exact).run(None, {"x": x.astype("f4") - zx})
    assert_close(session.run(None, {"x": x})[0], want.astype("i4"))
    assert is_packed(session)


def test_a_dynamically_quantised_product(device):
    data = model(
        """(float[M, 64] x) => (y) {
            a, scale, za = DynamicQuantizeLinear(x)
            y = MatMulInteger(a, b, za, zb)
        }""",
        b=draw("uint8", 64, 16),
        zb=np.uint8(7),
    )
    session, feeds = wgrt.InferenceSession(data, providers=device), {"x": draw("uint8", 9, 64).astype("f4") - 40}
    assert_close(session.run(None, feeds)[0], reference(data).run(None, feeds)[0])
    assert is_packed(session)


def test_a_difference_too_wide_for_a_byte_is_not_packed(device):
    b = draw("int8", 16, 8)
    data = model(
        """(uint8[M, 16] a) => (y) {
            wide = Cast<to = 6>(a)
            shifted = Sub(wide, zero)
            right = Cast<to = 6>(b)
            y = MatMul(shifted, right)
        }""",
        b=b,
        zero=np.int32(1000),
    )
    session, a = wgrt.InferenceSession(data, providers=device), draw("uint8", 9, 16)
    assert_close(session.run(None, {"a": a})[0], (a.astype("i4") - 1000) @ b.astype("i4"))
    assert not is_packed(session)
