"""The geometry that convolution and pooling share: a window that slides over the spatial axes, channels last."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from wgrt.frontend.registry import one_of, require
from wgrt.frontend.value import Operand, Value
from wgrt.ir import graph, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.guards import ShapeError, show
from wgrt.ir.symbolic import Dim, Shape

AUTO_PADS = ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")
SMALL = 16  # elements of a window


def per_axis(name: str, values: Sequence[int] | None, count: int, default: int) -> list[int]:
    """An attribute with one value for each spatial axis, none of them below the default."""
    require(not values or len(values) == count, f"{name} has {len(values or ())} values, but needs {count}")
    require(all(value >= default for value in values or ()), f"{name} is {values}, but must be at least {default}")
    return list(values or [default] * count)


def split_padding(total: Dim, auto_pad: str) -> Dim:
    """The part of the padding that goes in front."""
    return total // 2 if auto_pad == "SAME_UPPER" else total - total // 2


@dataclass(frozen=True)
class Window:
    kernel: Shape
    strides: Sequence[int]
    dilations: Sequence[int]
    before: Shape  # padding
    after: Shape
    result: Shape  # the number of places along each axis

    @staticmethod
    def of(
        spatial: Shape,
        kernel: Sequence[int],
        *,
        strides: Sequence[int] | None = None,
        dilations: Sequence[int] | None = None,
        pads: Sequence[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: int = 0,
    ) -> Window:
        one_of("auto_pad", auto_pad, AUTO_PADS)
        one_of("ceil_mode", ceil_mode, (0, 1))
        rank = len(spatial)
        require(
            rank > 0 and len(kernel) == rank, f"the kernel has {len(kernel)} axes, and the input {rank} spatial ones"
        )
        kernel = per_axis("kernel_shape", kernel, rank, 1)
        strides, dilations = per_axis("strides", strides, rank, 1), per_axis("dilations", dilations, rank, 1)
        pads = per_axis("pads", pads if auto_pad == "NOTSET" else None, 2 * rank, 0)
        before: list[Dim] = [*pads[:rank]]
        after: list[Dim] = [*pads[rank:]]
        result = []
        for k, (length, stride) in enumerate(zip(spatial, strides)):
            reach = (kernel[k] - 1) * dilations[k] + 1
            if auto_pad.startswith("SAME"):
                count = sym.ceildiv(length, stride)
                total = sym.maximum((count - 1) * stride + reach - length, 0)
                before[k] = split_padding(total, auto_pad)
                after[k] = total - before[k]
            else:
                room = length + before[k] + after[k] - reach
                if not guards.decide(room + (stride - 1) * ceil_mode):
                    raise ShapeError(f"a window of {list(kernel)} does not fit an input of {show(*spatial)}")
                count = (sym.ceildiv(room, stride) if ceil_mode else room // stride) + 1
                if ceil_mode:  # a window may hang over the edge, but not start beyond it
                    count = sym.minimum(count, sym.ceildiv(length + before[k], stride))
            result.append(guards.extent(count))
        return Window(tuple(kernel), strides, dilations, tuple(before), tuple(after), tuple(result))

    def sources(self, shape: Shape) -> list[Dim]:
        """In a tensor of `[batch, *result, *kernel, ...]`, the place in the input that each element comes from."""
        rank, own = len(self.kernel), graph.axes(shape)
        return [
            own[1 + k] * self.strides[k] + own[1 + rank + k] * self.dilations[k] - self.before[k] for k in range(rank)
        ]

    def slide(self, x: Value, fill: Operand) -> Value:
        """`[batch, *spatial, channels]` as a view of `[batch, *result, *kernel, channels]`."""
        shape = (x.shape[0], *self.result, *self.kernel, x.shape[-1])
        own = graph.axes(shape)
        return x.view(shape, [own[0], *self.sources(shape), own[-1]], fill)

    def by_channel(self, x: Value, fill: Operand) -> Value:
        """`slide`, for a sum within each channel. A small one is faster where its input lies than two copies are."""
        return self.slide(x if sym.proves(SMALL - sym.product(self.kernel)) else x.contiguous(), fill)

    @property
    def kernel_axes(self) -> range:
        return range(1 + len(self.kernel), 1 + 2 * len(self.kernel))


def channels_last(x: Value) -> Value:
    require(x.rank >= 3, f"the input has rank {x.rank}, but needs a batch, channels and a spatial axis")
    return x.move(1, -1)
