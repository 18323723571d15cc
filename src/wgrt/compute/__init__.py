"""GPU compute in Python: tensors, kernels, routines and parallel primitives. See docs/compute.md."""

from wgrt.compute.kernel import Kernel
from wgrt.compute.operations import Operation, Order
from wgrt.compute.primitives import argsort, compact, histogram, merge, reduce, scan, sort, sort_by_key
from wgrt.compute.routines import Binding, Routine, Slot, routine
from wgrt.compute.snippets import CompileError, Snippet
from wgrt.compute.tensors import Tensor, run, tensor, wait, zeros

__all__ = [
    "Binding",
    "CompileError",
    "Kernel",
    "Operation",
    "Order",
    "Routine",
    "Slot",
    "Snippet",
    "Tensor",
    "argsort",
    "compact",
    "histogram",
    "merge",
    "reduce",
    "routine",
    "run",
    "scan",
    "sort",
    "sort_by_key",
    "tensor",
    "wait",
    "zeros",
]
