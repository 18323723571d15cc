"""Keys of any type as unsigned integers that sort the same way."""

from __future__ import annotations

import numpy as np

from wgrt.ir import dtypes
from wgrt.ir.graph import Node
from wgrt.ir.sort import ArgSort
from wgrt.kernels.elements import ElementShader
from wgrt.kernels.hooks import render
from wgrt.wgsl import types

KEY = """
#if kind == "f"
let bits = {{ encoded }};
let size = bits & {{ half - 1 }}u;
let key = select(select({{ half }}u + size, {{ half }}u - size, bits >= {{ half }}u), {{ 2 * half - 1 }}u, is_nan(x));
#elif mask
let key = {{ "x" if wide else "u32(x)" }} & {{ mask }};
#elif wide
let key = x ^ vec2u(0u, {{ half // 2**32 if signed else 0 }}u);
#else
let key = u32(x) + {{ half if signed else 0 }}u;
#endif
return {{ "~key" if descending else "key" }};
"""


def key_type(node: Node) -> np.dtype:
    return dtypes.U64 if types.is_wide(node.args[0].dtype) else dtypes.U32


def key_bits(node: ArgSort) -> int:
    """How many of a key's low bits can differ."""
    dtype = node.args[0].dtype
    if node.bits is not None:
        return max(node.bits, 1)
    return 32 if dtypes.is_float(dtype) and dtypes.bits(dtype) != 16 else dtypes.bits(dtype)


def define_key(shader: ElementShader, node: ArgSort, with_load: bool = True) -> None:
    """Define `key_of(x)`, and `key_at(row, place)`, which takes its `x` from `load(row, place)`."""
    dtype, bits = node.args[0].dtype, key_bits(node)
    kind = dtypes.kind(dtype)
    body = render(
        KEY,
        kind=kind,
        encoded=types.encode("x", dtype) if kind == "f" and bits == 16 else "bitcast<u32>(x)",
        half=1 << (bits - 1),
        mask="" if node.bits is None else types.literal(2**node.bits - 1, key_type(node)),
        wide=types.is_wide(dtype),
        signed=kind == "i",
        descending=node.descending,
    )
    key = types.name(key_type(node))
    shader.define(f"key_of(x: {types.name(dtype)}) -> {key}", body)
    if with_load:
        shader.load("load", node.args[0])
        shader.define(f"key_at(row: u32, place: u32) -> {key}", "return key_of(load(row, place));")
