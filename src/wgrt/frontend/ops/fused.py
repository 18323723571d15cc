"""The fused operators of ONNX Runtime's optimiser. They are taken apart again, and fused as any other graph is."""

from __future__ import annotations

from typing import Any

from wgrt.frontend.ops.activation import gelu, sigmoid
from wgrt.frontend.ops.conv import conv
from wgrt.frontend.ops.indexing import gather
from wgrt.frontend.ops.linear import gemm, transposed
from wgrt.frontend.ops.norm import group_norm, layer_norm, rms_norm
from wgrt.frontend.ops.pool import max_pool
from wgrt.frontend.registry import MICROSOFT, attributes_of, one_of, op, present, require, standard
from wgrt.frontend.value import Value, full, iota, matmul
from wgrt.ir import dtypes

_ACTIVATIONS = (
    *("Relu", "LeakyRelu", "ThresholdedRelu", "Elu", "Selu", "Clip", "Tanh"),
    *("Sigmoid", "HardSigmoid", "HardSwish", "Softplus", "Softsign"),
)


def plus(x: Value, *terms: Value | None) -> Value:
    return sum((term for term in terms if term is not None), x)


def _activate(x: Value, name: str, parameters: list[float]) -> Value:
    """The parameters are the attributes of the operator of this name, in order."""
    if not name:
        return x
    one_of("activation", name, _ACTIVATIONS)
    operator = standard(name, 10)
    return operator.lower(x, **dict(zip(list(operator.signature.parameters)[1:], parameters)))


@op("Gelu", "BiasGelu", domain=MICROSOFT)
def bias_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(plus(x, bias))


@op("FastGelu", domain=MICROSOFT)
def fast_gelu(x: Value, bias: Value | None = None) -> Value:
    return gelu(plus(x, bias), approximate="tanh")


@op("QuickGelu", domain=MICROSOFT)
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return x * sigmoid(x * alpha)


@op("GemmFastGelu", domain=MICROSOFT)
def gemm_fast_gelu(x: Value, w: Value, bias: Value | None = None) -> Value:
    return fast_gelu(matmul(x, w), bias)


@op("BiasSplitGelu", domain=MICROSOFT)
def bias_split_gelu(x: Value, bias: Value) -> Value:
    left, gate = (x + bias).chunks(-1, 2)
    return left * gelu(gate)


@op("BiasAdd", domain=MICROSOFT)
def bias_add(x: Value, bias: Value, skip: Value) -> Value:
    return x + bias + skip


@op("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    a, b = a.move(0, -2) if transBatchA else a, b.move(0, -2) if transBatchB else b
    return matmul(transposed(a, transA), transposed(b, transB)) * alpha


@op("FusedGemm", domain=MICROSOFT)
@attributes_of(gemm)
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attributes: Any,
) -> Value:
    given = [x for x in (activation_alpha, activation_beta, activation_gamma) if x is not None]
    return _activate(gemm(a, b, c, **attributes), activation, given)


@op("FusedConv", domain=MICROSOFT)
@attributes_of(conv)
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    skip: Value | None = None,
    *,
    activation: str = "",
    activation_params: list[float] | None = None,
    **geometry: Any,
) -> Value:
    return _activate(plus(conv(x, w, bias, **geometry), skip), activation, activation_params or [])


@op("NhwcConv", domain=MICROSOFT)
@attributes_of(conv)
def nhwc_conv(x: Value, w: Value, bias: Value | None = None, **geometry: Any) -> Value:
    return conv(x.move(-1, 1), w.move(-1, 1), bias, **geometry).move(1, -1)


@op("NhwcMaxPool", domain=MICROSOFT)
@attributes_of(max_pool)
def nhwc_max_pool(x: Value, **attributes: Any) -> Value:
    return max_pool(x.move(-1, 1), **attributes)[0].move(1, -1)


@op("SkipLayerNormalization", domain=MICROSOFT)
def skip_layer_norm(
    x: Value,
    skip: Value,
    scale: Value,
    shift: Value | None = None,
    bias: Value | None = None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(x, bias, skip)
    return [*layer_norm(total, scale, shift, epsilon=epsilon), total]


@op("SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_rms_norm(
    x: Value, skip: Value, scale: Value, bias: Value | None = None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x, bias, skip)
    y, factor = rms_norm(total, scale, epsilon=epsilon)
    return [y.convert(x.dtype), full(factor.shape, 0, factor.dtype), factor, total]


@op("GroupNorm", "SkipGroupNorm", domain=MICROSOFT)
def skip_group_norm(
    x: Value,
    scale: Value,
    shift: Value,
    skip: Value | None = None,
    bias: Value | None = None,
    *,
    activation: int,
    groups: int,
    channels_last: int = 1,
    epsilon: float = 1e-5,
) -> list[Value]:
    one_of("activation", activation, (0, 1))
    channels = -1 if channels_last else 1
    if skip is not None and skip.rank == 2:  # one value for each image and channel
        skip = skip.unsqueeze(*range(2, x.rank)).move(1, channels)
    total = plus(x, None if bias is None else bias.along(channels, x.rank), skip)
    y = group_norm(total.move(channels, 1), scale, shift, num_groups=groups, epsilon=epsilon, opset=21)
    y = y.move(1, channels)
    return [quick_gelu(y, alpha=1) if activation else y, total]


@op("EmbedLayerNormalization", domain=MICROSOFT)
def embed_layer_norm(
    ids: Value,
    segment_ids: Value | None = None,
    words: Value | None = None,
    places: Value | None = None,
    segments: Value | None = None,
    scale: Value | None = None,
    shift: Value | None = None,
    mask: Value | None = None,
    place_ids: Value | None = None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,
) -> list[Value]:
    require(ids.rank == 2, f"the ids have rank {ids.rank}, but need 2")
    total = gather(present(words, "word_embedding"), ids)
    total += gather(present(places, "position_embedding"), iota(ids.shape[1:], 0) if place_ids is None else place_ids)
    if segment_ids is not None:
        total += gather(present(segments, "segment_embedding"), segment_ids)
    lengths = full(ids.shape[:1], 0, dtypes.I32) if mask is None else mask.sum(1, keepdims=False)
    return [layer_norm(total, present(scale, "gamma"), shift, epsilon=epsilon)[0], lengths, total]
