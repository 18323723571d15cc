"""Convolution, as a matrix product with a view of the input's windows, or for small groups as a sum over it."""

from __future__ import annotations

from wgrt.frontend import fetch
from wgrt.frontend.ops.shape import as_shape
from wgrt.frontend.ops.window import AUTO_PADS, Window, channels_last, per_axis, split_padding
from wgrt.frontend.registry import one_of, op, require
from wgrt.frontend.value import Value, with_dim
from wgrt.ir import build, dtypes, graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, pin, show

FEW_FILTERS = 8  # in a group, up to which a tile of a product would be mostly idle


def _convolve(x: Value, w: Value, window: Window, groups: int) -> Value:
    """`[batch, *spatial, channels]` and `[filters, channels / groups, *kernel]` give `[batch, *result, filters]`."""
    filters, depth = w.shape[:2]
    each = filters // groups
    if depth == 1 and groups > 1:
        windows = window.by_channel(x if each == 1 else x.repeat(-1, each).contiguous(), 0)
        total = (windows * w.squeeze(1).move(0, -1)).sum(window.kernel_axes, keepdims=False)
        return total.convert(x.dtype)
    if groups > 1 and dtypes.is_float(x.dtype) and sym.proves(FEW_FILTERS - sym.maximum(each, depth)):
        windows = window.slide(x.contiguous(), 0)
        windows = windows.reshape(*windows.shape[:-1], groups, depth).move(-1, -2).repeat(-1, each)
        total = (windows * w.move(1, -1).move(0, -1)).sum([*window.kernel_axes, -2], keepdims=False)
        return total.convert(x.dtype)
    if groups == 1 and isinstance(depth, int) and depth % 4 and depth > 1 and sym.product(window.kernel) != 1:
        x, w = x.pad(-1, 0, -depth % 4), w.pad(1, 0, -depth % 4)  # so that a pixel's channels load as vectors
        depth = w.shape[1]
    windows = window.slide(x.contiguous(), 0)
    rows, length = (x.shape[0], *window.result), sym.product(window.kernel) * depth
    if groups == 1:
        a, b = windows.reshape(*rows, length), w.move(1, -1).reshape(filters, length).move(0, 1)
        return Value(build.matmul(a.node, b.node))
    a = windows.reshape(*windows.shape[:-1], groups, depth).move(-2, 0).reshape(groups, *rows, length)
    b = w.move(1, -1).reshape(groups, each, length).move(1, 2)
    return Value(build.matmul(a.node, b.node)).move(0, -2).reshape(*rows, filters)


def checked_kernel(x: Value, w: Value, channels: sym.Dim, groups: int, kernel_shape: list[int] | None) -> list[int]:
    require(groups > 0, f"group is {groups}")
    require(dtypes.working(x.dtype) == dtypes.working(w.dtype), f"the input is {x.dtype}, and the weights {w.dtype}")
    if not guards.same(x.shape[1], channels) or pin(w.shape[0]) % groups:
        raise ShapeError(f"an input of {show(*x.shape)} does not fit weights of {show(*w.shape)} in {groups} groups")
    kernel = [pin(dim) for dim in w.shape[2:]]
    require(kernel_shape in (None, kernel), f"kernel_shape is {kernel_shape}, but the weights have {kernel}")
    return kernel


def _static(w: Value, x: Value) -> Value:
    require(w.rank == x.rank >= 3, f"the input has rank {x.rank} and the weights {w.rank}; both need 3 or more")
    return w.expand(*map(pin, w.shape))


@op("Conv")
def conv(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    w = _static(w, x)
    kernel = checked_kernel(x, w, w.shape[1] * group, group, kernel_shape)
    x = x.expand(*with_dim(x.shape, 1, w.shape[1] * group))
    window = Window.of(x.shape[2:], kernel, strides=strides, dilations=dilations, pads=pads, auto_pad=auto_pad)
    y = _convolve(channels_last(x), w, window, group)
    return (y if bias is None else y + bias.reshape(y.shape[-1])).move(-1, 1)


@op("ConvTranspose")
def conv_transpose(
    x: Value,
    w: Value,
    bias: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: list[int] | None = None,
    group: int = 1,
    kernel_shape: list[int] | None = None,
    output_padding: list[int] | None = None,
    output_shape: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Each phase of the stride is an ordinary convolution with every stride-th tap, so no zeros are multiplied."""
    one_of("auto_pad", auto_pad, AUTO_PADS)
    w = _static(w, x)
    kernel = checked_kernel(x, w, w.shape[0], group, kernel_shape)
    x, rank, spatial = x.expand(*with_dim(x.shape, 1, w.shape[0])), len(kernel), x.shape[2:]
    strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
    pads, extra = per_axis("pads", pads, 2 * rank, 0), per_axis("output_padding", output_padding, rank, 0)
    require(
        len(output_shape or spatial) in (rank, rank + 2), f"output_shape is {output_shape}, for {rank} spatial axes"
    )
    reach = [(size - 1) * dilation + 1 for size, dilation in zip(kernel, dilations)]
    taps = [-(-r // stride) for r, stride in zip(reach, strides)]

    depth, each = w.shape[0] // group, w.shape[1]
    for k, (dilation, stride) in enumerate(zip(dilations, strides)):
        axis = 2 + 2 * k  # becomes (tap, phase)
        spread = w.unsqueeze(axis + 1).pad(axis + 1, 0, dilation - 1)
        w = spread.reshape(*with_dim(w.shape, axis, kernel[k] * dilation)).narrow(axis, 0, reach[k])
        w = w.pad(axis, 0, taps[k] * stride - reach[k])
        w = w.reshape(*w.shape[:axis], taps[k], stride, *w.shape[axis + 1 :]).narrow(axis, taps[k] - 1, taps[k], -1)
    w = w.reshape(group, depth, *w.shape[1:])
    w = w.transpose(0, *range(4, w.rank, 2), 2, 1, *range(3, w.rank, 2))
    w = w.reshape(group * sym.product(strides) * each, depth, *taps)

    window = Window.of(spatial, taps, pads=[tap - 1 for tap in taps] * 2)
    y = _convolve(channels_last(x), w, window, group).reshape(x.shape[0], *window.result, group, *strides, each)
    y = y.transpose(0, *(axis for k in range(rank) for axis in (1 + k, 2 + rank + k)), 1 + rank, -1)
    y = y.reshape(x.shape[0], *(count * stride for count, stride in zip(window.result, strides)), group * each)

    shape, starts = [], []
    for k, length in enumerate(spatial):
        whole = (length - 1) * strides[k] + reach[k] + extra[k]
        wanted: sym.Dim = whole - (pads[k] + pads[rank + k]) * (auto_pad == "NOTSET")
        start: sym.Dim = pads[k] * (auto_pad == "NOTSET")
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[k - rank] if output_shape else sym.minimum(length * strides[k], whole)
            start = split_padding(sym.maximum(whole - wanted, 0), auto_pad)
        if not guards.decide(wanted - 1):
            raise ShapeError(f"an input of {show(*x.shape)} is too small for the pads {pads}")
        shape.append(guards.extent(wanted))
        starts.append(start)
    cropped = (y.shape[0], *shape, y.shape[-1])
    if cropped != y.shape or any(start != 0 for start in starts):
        y = y.view(cropped, [at + start for at, start in zip(graph.axes(cropped), (0, *starts, 0))], fill=0)
    return (y if bias is None else y + bias.reshape(y.shape[-1])).move(-1, 1)


@op("Col2Im")
def col2im(
    x: Value,
    image_shape: Value,
    block_shape: Value,
    *,
    dilations: list[int] | None = None,
    pads: list[int] | None = None,
    strides: list[int] | None = None,
) -> Value:
    """Each pixel sums over the taps of the kernel. A tap counts if a window starts just that far before it."""
    require(x.rank == 3, f"the input has rank {x.rank}, but needs 3")
    image = as_shape(fetch.dims(image_shape))
    window = Window.of(image, fetch.ints(block_shape), strides=strides, dilations=dilations, pads=pads)
    rank, lead = len(image), (x.shape[0], guards.extent(x.shape[1] // sym.product(window.kernel)))
    blocks = x.reshape(*lead, *window.kernel, *window.result, *[1] * rank)  # a remainder must lie in an axis of 1
    shape = (*lead, *window.kernel, *image)
    own = graph.axes(shape)
    starts = [own[2 + rank + k] + window.before[k] - own[2 + k] * window.dilations[k] for k in range(rank)]
    steps = list(zip(starts, window.strides))
    index = [*own[: 2 + rank], *(at // stride for at, stride in steps), *(at % stride for at, stride in steps)]
    return blocks.view(shape, index, fill=0).sum(range(2, 2 + rank), keepdims=False).convert(x.dtype)
