"""Elementwise functions, reductions, norms, products and transforms."""

import math

import numpy as np
import pytest
from helpers import assert_close, model
from ops.nodes import Fixed, between, compare, integers, normal, pick, run

import wgrt

SPECIAL = np.float32(
    [0, -0.0, 1, -1, 1e-20, -1e-20, 1e-4, 0.3, -0.3, 20, -20, 80, -89, 1e20, -1e20, np.inf, -np.inf, np.nan]
)
FUNCTIONS = {
    **{name: getattr(np, name.lower()) for name in ("Exp", "Expm1", "Log", "Log1p", "Sqrt", "Sinh", "Cosh", "Tanh")},
    **{f"A{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")},
    "Softplus": lambda x: np.logaddexp(x, 0),
    "Sign": np.sign,
}


@pytest.mark.parametrize("op_type", FUNCTIONS)
def test_relative_accuracy(both_drivers, rng, op_type):
    x = np.concatenate([SPECIAL, normal(rng, 502) * 10 ** rng.uniform(-3, 1, 502).astype("f4")])
    with np.errstate(all="ignore"):
        expected = FUNCTIONS[op_type](x.astype("f8")).astype("f4")
    np.testing.assert_allclose(run(both_drivers, op_type, x, opset=29)[0], expected, rtol=1e-5, atol=1e-37)


def test_power_of_special_values(both_drivers):
    x, y = np.meshgrid(*[np.float32([0, -0.0, 1, -1, 0.5, -2.5, 3, -3, 100, np.inf, -np.inf, np.nan])] * 2)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(run(both_drivers, "Pow", x, y)[0], np.power(x, y), rtol=1e-4, atol=1e-37)


ACTIVATIONS = ["Relu", "LeakyRelu", "ThresholdedRelu", "Sigmoid", "HardSigmoid", "HardSwish", "Elu", "Selu", "Celu"]


@pytest.mark.parametrize("op_type", [*ACTIVATIONS, "Softsign", "Shrink", "Gelu", "Mish", "Erf", "Tan"])
def test_activation(device, rng, op_type):
    compare(device, op_type, 3 * normal(rng, 7, 9), tolerance=3e-5)


@pytest.mark.parametrize("dtype", ["i1", "u1", "i2", "i4", "u4", "i8", "u8"])
def test_integer_arithmetic(device, rng, dtype):
    a, b = integers(rng, dtype, 5, 7), integers(rng, dtype, 7) // 5 | 1
    for op_type in ("Add", "Mul", "Div", "Mod", "Less", "BitwiseXor"):
        compare(device, op_type, a, b)


@pytest.mark.parametrize("opset", [11, 18])
@pytest.mark.parametrize("name", ["Sum", "Prod", "Max", "Min", "Mean", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"])
def test_reduce(device, rng, name, opset):
    x, axes = abs(normal(rng, *between(rng, 1, 5, 4))), pick(rng, None, [0], [-1], [1, 3], [2, 0, 1])
    listed = ([], {"axes": axes}) if opset == 11 else ([axes], {})
    compare(device, f"Reduce{name}", x, *listed[0], opset=opset, keepdims=pick(rng, 0, 1), **listed[1])
    if opset == 18 and name != "Mean":
        compare(device, f"Reduce{name}", x[:, :0], [1])


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_ties(device, rng, op_type):
    for last in (0, 1):
        compare(device, op_type, normal(rng, 3, 40, 5).round(), axis=1, select_last_index=last, keepdims=last)


@pytest.mark.parametrize("opset", [11, 13])
@pytest.mark.parametrize("op_type", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax(device, rng, op_type, opset):
    compare(device, op_type, 9 * normal(rng, 3, 4, 5), axis=1, opset=opset)
    compare(device, op_type, normal(rng, 3, 0, 5), axis=-1, opset=opset)


def test_log_cum_sum_exp(device, rng):
    x = 200 * normal(rng, 3, 70)
    for symbolic in (False, True):
        (y,) = run(device, "LogCumSumExp", x, axis=1, opset=29, symbolic=symbolic)
        assert_close(y, np.logaddexp.accumulate(x, 1))


def test_norms(device, rng):
    x, (scale, bias, mean, variance) = normal(rng, 2, 6, 3, 5), abs(normal(rng, 4, 6))
    compare(device, "InstanceNormalization", x, scale, bias)
    compare(device, "GroupNormalization", x, scale, bias, num_groups=3)
    compare(device, "BatchNormalization", x, scale, bias, mean, variance, opset=9)
    compare(device, "BatchNormalization", x, scale, bias, mean, variance, training_mode=1, outputs=3)
    compare(device, "LayerNormalization", x, normal(rng, 3, 5), normal(rng, 3, 5), axis=2, outputs=3)
    compare(device, "RMSNormalization", x, normal(rng, 5), opset=23)
    compare(device, "MeanVarianceNormalization", x)
    compare(device, "LpNormalization", x, axis=1, p=1)
    compare(device, "LRN", x, size=3, alpha=0.5)


def test_losses(device, rng):
    scores, labels, weights = normal(rng, 3, 5, 4), rng.integers(5, size=(3, 4)), abs(normal(rng, 5))
    compare(device, "SoftmaxCrossEntropyLoss", scores, labels, weights, ignore_index=2, outputs=2)
    compare(device, "NegativeLogLikelihoodLoss", scores, labels, reduction="none")


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 8), (2, 3, 7, 8)]),
        ("...ij,...jk", [(4, 1, 2, 3), (1, 5, 3, 6)]),
        ("ij,jk,kl->li", [(3, 4), (4, 5), (5, 2)]),
        ("bhwc,hkc->bhwk", [(2, 3, 4, 5), (3, 6, 5)]),
        ("iij,jk->ik", [(3, 3, 4), (4, 2)]),
        ("ij,kl->lj", [(2, 3), (4, 5)]),
        ("ij,ij->", [(3, 4), (3, 4)]),
        ("ij,ij->i", [(3, 1), (3, 4)]),
        ("i...->...", [(3, 1, 4)]),
        ("bA,a", [(2, 3), (4,)]),
        (",i->i", [(), (4,)]),
        ("ij,jk", [(3, 0), (0, 2)]),
    ],
)
def test_einsum(device, rng, equation, shapes):
    operands = [normal(rng, *shape) for shape in shapes]
    for symbolic in (False, True):
        (y,) = run(device, "Einsum", *operands, equation=equation, symbolic=symbolic)
        assert_close(y, np.einsum(equation, *operands))


@pytest.mark.parametrize("size", [1, 2, 5])
def test_det(device, rng, size):
    x = normal(rng, 4, size, size)
    x[0, 0, 0] = x[1, :, 0] = 0
    compare(device, "Det", x)


@pytest.mark.parametrize("length", [1, 12, 400, 1024, 1031, 3000])
def test_dft(device, rng, length):
    def transform(z, *inputs, **attributes):
        x = np.stack([z.real, z.imag], -1) if np.iscomplexobj(z) else z[..., None]
        return run(device, "DFT", x.astype("f4"), *inputs, **attributes)[0]

    def parts(z):
        return np.stack([z.real, z.imag], -1).astype("f4")

    z = normal(rng, length, 2) + 1j * normal(rng, length, 2)
    assert_close(transform(z, None, 0), parts(np.fft.fft(z, axis=0)))
    assert_close(transform(z.T, length + 2, inverse=1), parts(np.fft.ifft(z.T, length + 2)))
    half = np.fft.rfft(z.real.T)
    assert_close(transform(z.real.T, onesided=1, opset=17), parts(half))
    assert_close(transform(half, length, onesided=1, inverse=1), z.real.T[..., None])


@pytest.mark.parametrize(("length", "step"), [(20, 5), (1024, 256)])
def test_stft(device, rng, length, step):
    signal, window = normal(rng, 2, 5 * length + 3, 1), np.hanning(length).astype("f4")
    compare(device, "STFT", signal, step, Fixed(window), length, tolerance=1e-4)
    compare(device, "STFT", normal(rng, 1, 2 * length, 2), step, None, length, onesided=0, tolerance=1e-4)


def test_windows_and_mel_bands(device):
    for name in ("Hann", "Hamming", "Blackman"):
        compare(device, f"{name}Window", np.int64(33), periodic=0)
    compare(device, "MelWeightMatrix", 40, 512, 16000, Fixed(np.float32(20)), Fixed(np.float32(7600)))


def test_tf_idf(device, rng):
    pool = {"pool_int64s": [0, 2, 1, 2, 2, 0, 1, 1], "ngram_counts": [0, 2], "ngram_indexes": [4, 0, 2, 1, 3]}
    lengths = {"min_gram_length": 1, "max_gram_length": 2, "max_skip_count": 2}
    for mode in ("TF", "IDF", "TFIDF"):
        x, weights = rng.integers(3, size=(3, 6)), [0.5, 2.0, 3.0, 4.0, 5.0]
        compare(device, "TfIdfVectorizer", x, mode=mode, weights=weights, **pool, **lengths)


def test_the_phase_of_a_steady_frame_is_a_number_and_silence_stays_zero(device):
    data = model(
        "(float[2,40,1] x) => (float[2,?,11,2] y) { y = STFT(x, step, window) }",
        step=np.array(5),
        window=np.hanning(21)[:20].astype(np.float32),
    )
    signal = np.float32([0.37, 0])[:, None, None].repeat(40, 1)
    steady, silent = wgrt.InferenceSession(data, providers=device).run(None, {"x": signal})[0]
    assert np.isfinite(np.arctan(steady[..., 1] / steady[..., 0])).all()
    assert (steady[:, 0, 1] > 0).all()
    assert not silent.any()


def test_integers_to_the_power_of_floats_are_exact(both_drivers):
    x, exponents = np.int64([10, 11, 5, -3, 2, 7, 10]), np.float32([12, 7, 3, 5, 40, -1, 1.5])
    assert run(both_drivers, "Pow", x, exponents)[0].tolist() == [10**12, 11**7, 125, -243, 2**40, 0, 31]
    compare(both_drivers, "Pow", x, exponents.astype("f8"))


@pytest.mark.parametrize("dtype", ["i4", "i8"])
def test_the_square_root_of_an_integer_is_exact(both_drivers, rng, dtype):
    most = np.iinfo(dtype).max
    roots = np.concatenate([np.arange(1, 50), rng.integers(1, math.isqrt(most), 200), [math.isqrt(most)]])
    x = np.concatenate([roots**2, roots**2 - 1, [most]]).astype(dtype)
    assert run(both_drivers, "Pow", x, Fixed(np.float32(0.5)))[0].tolist() == list(map(math.isqrt, x.tolist()))


@pytest.mark.parametrize("name", ["Mean", "L2", "LogSum"])
def test_a_sum_of_integers_may_be_larger_than_their_type(device, name):
    compare(device, f"Reduce{name}", np.int32([[2**30] * 3, [50_000, 50_000, 1], [3, 4, 0]]), Fixed([1]))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_clip_without_a_bound_stops_at_the_largest_number(device, dtype):
    x, largest = np.array([1, np.inf, -np.inf], dtype), np.finfo(dtype).max
    assert run(device, "Clip", x, np.zeros((), dtype))[0].tolist() == [1, largest, 0]
    assert run(device, "Clip", x, None, np.zeros((), dtype))[0].tolist() == [0, 0, -largest]


def test_hardmax_of_an_empty_axis(device):
    compare(device, "Hardmax", np.zeros((2, 0), "f4"))
