"""Choose how to sort: in workgroup memory if a row fits, by selection if few of its keys are wanted, else by radix."""

from __future__ import annotations

from functools import partial

from wgrt.ir.kernel import Kernel
from wgrt.ir.sort import ArgSort, Sort
from wgrt.kernels import registry, variants
from wgrt.kernels.sort import bitonic, radix
from wgrt.wgsl.shader import Launch, Target


@registry.template(ArgSort)
@registry.template(Sort)
def launches(kernel: Kernel, target: Target) -> list[Launch]:
    node = kernel.root
    assert isinstance(node, ArgSort)
    length, count = node.args[0].shape[1], node.shape[1]
    longest = bitonic.longest_row(node, target.caps)
    spans = [min(longest, 1 << (length - 1).bit_length())] if isinstance(length, int) else [32, 256, 1024, longest]
    whole = [(span - length, partial(bitonic.whole_rows, kernel, node, target, span)) for span in spans]
    few = [(bitonic.MAX_SELECTED - count, partial(bitonic.selection, kernel, node, target))] * (count != length)
    short = sum(span <= bitonic.SELECTION_TILE for span in spans)
    otherwise = variants.OTHERWISE, partial(radix.launches, kernel, node, target)
    return variants.first_that_holds([*whole[:short], *few, *whole[short:], otherwise])
