"""A kernel with no anchor: each thread computes four neighbouring elements, or one if they take two words."""

from __future__ import annotations

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.kernels.hooks import writes_vectors
from wgrt.wgsl.emitter import Emitter
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    root, shader = kernel.root, Shader(target)
    lanes = 4 if writes_vectors(kernel) else 1
    body = Emitter(shader, kernel.inputs, lanes)
    whole, count = root.size // lanes, sym.ceildiv(root.size, lanes)
    body.add(f"let item = group * {THREADS}u + t;")
    if whole != 0:
        with body.scope(f"if (item < {body.integer(whole)})"):
            offset = sym.index("item", sym.maximum(whole, 1)) * lanes + body.lane
            body.store(kernel.output, offset, body.vector(root, graph.unflatten(offset, root.shape)))
    if whole != count:
        # Buffers are padded to whole vectors, so the last one is written whole, with its last element repeated.
        with body.scope(f"if (item == {body.integer(whole)} && item < {body.integer(count)})"):
            offset = whole * lanes + body.lane
            position = graph.unflatten(sym.minimum(offset, root.size - 1), root.shape)
            body.store(kernel.output, offset, body.vector(root, position))
    return [shader.finish("map", body.text(), threads=THREADS, groups=sym.ceildiv(count, THREADS))]
