"""Set a tensor to one number, before a kernel that only adds to it or writes some of it."""

from __future__ import annotations

from wgrt.ir import dtypes
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim
from wgrt.kernels.elements import THREADS, ElementShader, scratch
from wgrt.wgsl import types
from wgrt.wgsl.shader import Launch, Target

FILL = """
let item = group * {{ threads }}u + t;
if (item < {{ size(vectors) }}) { {{ store }} }
"""


def fill(tensor: Node, value: Dim, target: Target) -> Launch:
    """Set every element of a tensor of 32-bit integers."""
    shader, vectors = ElementShader(target, ()), sym.ceildiv(tensor.size, 4)
    vector = f"{types.name(tensor.dtype, 4)}({types.name(tensor.dtype)}({shader.size(value)}))"
    store = shader.buffer(tensor, True).write("item", vector, lanes=4)
    return shader.launch("fill", FILL, sym.ceildiv(vectors, THREADS), vectors=vectors, store=store)


def cleared(tensor: Node, target: Target) -> list[Launch]:
    """What sets a tensor of any type to zero."""
    words = scratch("words", (sym.ceildiv(tensor.nbytes, 4),), dtypes.U32)
    return [fill(words, 0, target).rebound({words: tensor})] if tensor.size != 0 else []
