"""Kernels with no anchor: each thread computes four neighbouring elements, or one if they take two words.

Several that do not depend on each other can share a dispatch, each with its own range of workgroups.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgrt.ir import graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.hooks import writes_vectors
from wgrt.wgsl.emitter import Emitter
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256


def together(kernels: Sequence[Kernel], target: Target) -> list[Launch]:
    shader, parts = Shader(target), []
    start: Dim = 0
    for kernel in kernels:
        body, count = (_update if isinstance(kernel.root, graph.Update) else _whole)(kernel, shader)
        end = start + sym.ceildiv(count, THREADS)
        first = "group" if start == 0 else f"(group - {shader.size(start)})"
        text = f"let item = {first} * {THREADS}u + t;\n{body.text()}"
        parts.append(text if len(kernels) == 1 else f"if (group < {shader.size(end)}) {{\n{text}\n}}")
        start = end
    return [shader.finish("map", " else ".join(parts), threads=THREADS, groups=start)]


def _whole(kernel: Kernel, shader: Shader) -> tuple[Emitter, Dim]:
    """The statements for one `item`, and the number of items."""
    root, lanes = kernel.root, 4 if writes_vectors(kernel) else 1
    body = Emitter(shader, kernel.inputs, lanes)
    whole, count = root.size // lanes, sym.ceildiv(root.size, lanes)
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
    return body, count


def _update(kernel: Kernel, shader: Shader) -> tuple[Emitter, Dim]:
    root = kernel.root
    assert isinstance(root, graph.Update)
    part = root.args[1]
    lanes = 4 if writes_vectors(kernel) and sym.product(root.shape[root.axis + 1 :]) % 4 == 0 else 1
    body, count = Emitter(shader, kernel.inputs, lanes), part.size // lanes
    with body.scope(f"if (item < {body.integer(count)})"):
        position = graph.unflatten(sym.index("item", count) * lanes + body.lane, part.shape)
        moved = [x + root.start if k == root.axis else x for k, x in enumerate(position)]
        body.store(kernel.output, graph.flatten(moved, root.shape), body.vector(part, position))
    return body, count
