"""Fourier transforms, as matrix products. The last axis of a signal holds a real part and maybe an imaginary one."""

from __future__ import annotations

import math

import numpy as np

from wgrt import errors
from wgrt.frontend import fetch
from wgrt.frontend.ops.window import Window
from wgrt.frontend.registry import op, require
from wgrt.frontend.tensors import dtype_of
from wgrt.frontend.value import Value, constant, matmul, where
from wgrt.ir import guards
from wgrt.ir.guards import ShapeError, pin
from wgrt.ir.limits import MAX_FOLDED

MAX_DIRECT = 512  # the longest transform that is one product; a longer one is made of shorter ones


def _roots(steps: np.ndarray, length: int) -> np.ndarray:
    """`exp(2 pi i steps / length)`. The angle is reduced in integers, and quarter turns come out exact."""
    quarters, rest = np.divmod(4 * (steps % length), length)
    return np.exp(0.5j * np.pi * rest / length) * np.array([1, 1j, -1, -1j])[quarters]


def _check_table(elements: int) -> None:
    if elements > MAX_FOLDED:
        raise errors.NotImplemented(f"it needs a table of {elements:,} elements, and the limit is {MAX_FOLDED:,}")


def _pairs(z: np.ndarray, like: Value) -> Value:
    return constant(np.stack([z.real, z.imag], -1), like.dtype)


def _times(x: Value, z: np.ndarray) -> Value:
    product = x.narrow(-1, 0, 1) * _pairs(z, x)
    return product if x.shape[-1] == 1 else product + x.narrow(-1, 1, 1) * _pairs(1j * z, x)


def _transform(x: Value, length: int, bins: int, sign: int) -> Value:
    """The first `bins` terms of the transform of `[..., count, parts]`, taken as zero from `count` to `length`."""
    *batch, count, parts = x.shape
    if length <= MAX_DIRECT:
        roots = _roots(sign * np.outer(np.arange(pin(count)), np.arange(bins)), length)
        matrix = _pairs(roots[:, None] * np.array([[1], [1j]])[: pin(parts)], x).reshape(count * parts, 2 * bins)
        return matmul(x.reshape(*batch, count * parts), matrix).reshape(*batch, bins, 2)
    short = max(k for k in range(1, math.isqrt(length) + 1) if length % k == 0)
    if short == 1:
        return _prime_transform(x.fit(-2, length), length, bins, sign)
    long = length // short  # Cooley and Tukey: transform the columns of a table, twist it, and transform its rows
    columns = _transform(x.fit(-2, length).reshape(*batch, short, long, parts).move(-3, -2), short, short, sign)
    twisted = _times(columns, _roots(sign * np.outer(np.arange(long), np.arange(short)), length))
    rows = _transform(twisted.move(-3, -2), long, -(-bins // short), sign)
    return rows.move(-3, -2).reshape(*batch, rows.shape[-2] * short, 2).narrow(-2, 0, bins)


def _prime_transform(x: Value, length: int, bins: int, sign: int) -> Value:
    """Bluestein: a convolution with a chirp, which transforms of a power of two carry out."""
    padded = 1 << (2 * length - 2).bit_length()
    chirp = _roots(sign * np.arange(length) ** 2, 2 * length)
    response = np.fft.fft(np.concatenate([chirp, np.zeros(padded - 2 * length + 1), chirp[:0:-1]]).conj()) / padded
    spectrum = _transform(_times(x, chirp), padded, padded, -1)
    return _times(_transform(_times(spectrum, response), padded, bins, 1), chirp[:bins])


def _fourier(x: Value, length: int, inverse: int, onesided: int) -> Value:
    """Along the last axis but one."""
    parts, half = pin(x.shape[-1]), length // 2 + 1
    if length < 1 or parts not in ((1, 2) if not onesided else (2,) if inverse else (1,)):
        raise ShapeError(f"it cannot make a transform of length {length} from numbers with {parts} parts")
    _check_table(length)
    count = min(pin(x.shape[-2]), half if inverse and onesided else length)
    signal = x.narrow(-2, 0, count).narrow(-1, 0, parts).wide()
    if not inverse:
        return _transform(signal, length, half if onesided else length, -1).convert(x.dtype)
    if onesided:  # a bin stands for its mirror image too, unless it is its own
        signal = signal * constant(1 + (2 * np.arange(count)[:, None] % length > 0), signal.dtype)
    return (_transform(signal, length, length, 1).narrow(-1, 0, 1 if onesided else 2) / length).convert(x.dtype)


@op("DFT", since=17)
def dft_by_attribute(
    x: Value, length: Value | None = None, *, axis: int = 1, inverse: int = 0, onesided: int = 0
) -> Value:
    axis = x.axis(axis)
    require(axis < x.rank - 1, "the last axis holds the parts of a number, and cannot be transformed")
    whole = 2 * (x.shape[axis] - 1) if inverse and onesided else x.shape[axis]
    size = pin(whole) if length is None else fetch.scalar(fetch.ints(length), "dft_length")
    return _fourier(x.move(axis, -2), size, inverse, onesided).move(-2, axis)


@op("DFT", since=20)
def dft(
    x: Value, length: Value | None = None, axis: Value | None = None, *, inverse: int = 0, onesided: int = 0
) -> Value:
    along = -2 if axis is None else fetch.scalar(fetch.ints(axis), "axis")
    return dft_by_attribute(x, length, axis=along, inverse=inverse, onesided=onesided)


@op("STFT")
def stft(
    signal: Value, step: Value, window: Value | None = None, length: Value | None = None, *, onesided: int = 1
) -> Value:
    require(signal.rank in (2, 3), f"the signal has rank {signal.rank}, but needs 2 or 3")
    signal = signal.unsqueeze(2) if signal.rank == 2 else signal
    whole = signal.shape[1] if window is None else window.size
    size = pin(whole) if length is None else fetch.scalar(fetch.ints(length), "frame_length")
    frames = Window.of(signal.shape[1:2], [size], strides=fetch.ints(step)).slide(signal, 0)
    frames = frames if window is None else frames * window.reshape(size, 1)
    spectrum = _fourier(frames, size, 0, onesided and guards.same(signal.shape[2], 1))
    # Vocoders take a phase as atan(imaginary / real), plus pi if the imaginary part is above 0. They count on an FFT's
    # rounding to keep a steady frame from 0 / 0, and a negative real bin at +pi as in training. So sums that cancel
    # exactly get a positive trace of the frame, far below their rounding error.
    trace = abs(frames).max([2, 3]).convert(spectrum.dtype) * 1e-20
    return where(spectrum.equal(0), trace, spectrum)


@op("MelWeightMatrix")
def mel_weight_matrix(
    bands: Value, dft_length: Value, sample_rate: Value, lowest: Value, highest: Value, *, output_datatype: int = 1
) -> Value:
    given = (bands, dft_length, sample_rate, lowest, highest)
    count, length, rate, *hertz = (fetch.scalar(fetch.numbers(x), "each input") for x in given)
    require(min(count, *hertz) >= 0 and min(length, rate) > 0, "an input is negative or zero")
    _check_table(max(count, 1) * (length // 2 + 1))
    low, high = np.log1p(np.array(hertz) / 700)
    mels = np.linspace(low, high, count + 2, endpoint=False)
    edges = (length + 1) * 700 * np.expm1(mels) // rate
    start, peak, end, at = edges[:-2], edges[1:-1], edges[2:], np.arange(length // 2 + 1)[:, None]
    slopes = np.where(at < peak, (at - start) / np.maximum(peak - start, 1), (end - at) / np.maximum(end - peak, 1))
    return constant(np.where(at == peak, 1, slopes.clip(0)).astype(dtype_of(output_datatype)))
