"""GPU compute in Python: tensors, kernels, routines, parallel primitives and textures. See docs/compute.md."""

from wgrt.compute.kernel import Kernel
from wgrt.compute.primitives.functions import argsort, compact, histogram, merge, reduce, scan, sort, sort_by_key
from wgrt.compute.primitives.operations import Operation, Order
from wgrt.compute.routines import Binding, Routine, Slot, routine
from wgrt.compute.snippets import CompileError, Snippet
from wgrt.compute.tensors import Tensor, open_device, run, tensor, wait, zeros
from wgrt.compute.textures import Display, Texture, texture
from wgrt.engine.state import State

__all__ = [
    "Binding",
    "CompileError",
    "Display",
    "Kernel",
    "Operation",
    "Order",
    "Routine",
    "Slot",
    "Snippet",
    "State",
    "Tensor",
    "Texture",
    "argsort",
    "compact",
    "histogram",
    "merge",
    "open_device",
    "reduce",
    "routine",
    "run",
    "scan",
    "sort",
    "sort_by_key",
    "tensor",
    "texture",
    "wait",
    "zeros",
]
