"""CausalConvWithState. ONNX defines it as a function too, but can write that only for a known number of channels."""

from __future__ import annotations

from wgrt.frontend.ops.activation import sigmoid
from wgrt.frontend.ops.conv import conv
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, concat, full
from wgrt.ir import guards
from wgrt.ir.guards import ShapeError, pin, show


@op("CausalConvWithState")
def causal_conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    past: Value | None = None,
    *,
    activation: str = "none",
    dilation: int = 1,
) -> list[Value]:
    one_of("activation", activation, ("none", "silu", "swish"))
    require(x.rank == w.rank == 3, f"the input has rank {x.rank} and the weights {w.rank}; both need 3")
    require(dilation > 0 and w.shape[2] != 0, "the dilation and the kernel's size must be at least 1")
    (batch, _, length), channels = x.shape, pin(w.shape[0])
    history = (pin(w.shape[2]) - 1) * dilation
    state = (batch, channels, history)
    past = full(state, 0, x.dtype) if past is None else past
    if past.rank != 3 or not all(map(guards.same, past.shape, state)):
        raise ShapeError(f"past_state has shape {show(*past.shape)}, but must have {show(*state)}")
    if x.size == 0:
        return [x, past]
    whole = concat([past.expand(*state), x], 2)
    y = conv(whole, w, bias, dilations=[dilation], group=channels)
    return [y if activation == "none" else y * sigmoid(y), whole.narrow(2, length, history)]
