"""Kernels with no anchor: each thread computes four neighbouring elements, or one if they take two words.

Several that do not depend on each other can share a dispatch, each with its own range of workgroups.
"""

from __future__ import annotations

from collections.abc import Sequence

from wgrt.ir import dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels.hooks import writes_vectors
from wgrt.wgsl.emitter import Emitter
from wgrt.wgsl.shader import Launch, Shader, Target

THREADS = 256
PATCH = 32  # elements along each side of what a workgroup transposes
LARGE = 1 << 12  # elements, from which a transpose is done in patches


def together(kernels: Sequence[Kernel], target: Target) -> list[Launch]:
    shader = Shader(target)
    body, groups = side_by_side(kernels, shader)
    return [shader.finish("map", body, threads=THREADS, groups=groups)]


def side_by_side(kernels: Sequence[Kernel], shader: Shader, start: Dim = 0) -> tuple[str, Dim]:
    """The statements for the workgroups from `start` on, and where those end."""
    parts, alone = [], len(kernels) == 1 and start == 0
    for kernel in kernels:
        body, count = (_update if isinstance(kernel.root, graph.Update) else _whole)(kernel, shader)
        end = start + sym.ceildiv(count, THREADS)
        first = "group" if start == 0 else f"(group - {shader.size(start)})"
        text = f"let item = {first} * {THREADS}u + t;\n{body.text()}"
        parts.append(text if alone else f"if (group < {shader.size(end)}) {{\n{text}\n}}")
        start = end
    return " else ".join(parts), start


def _whole(kernel: Kernel, shader: Shader) -> tuple[Emitter, Dim]:
    """The statements for one `item`, and the number of items."""
    root, lanes = kernel.root, 4 if writes_vectors(kernel) else 1
    if (axis := _axis_of_source(kernel)) is not None:
        aligned = sym.product(root.shape[axis + 1 :]) % lanes == 0
        if aligned or dtypes.bits(root.dtype) >= 32:
            return _in_patches(kernel, shader, axis, lanes if aligned else 1)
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


def _axis_of_source(kernel: Kernel) -> int | None:
    """The axis of the result along which a large transposed input is consecutive in memory, if there is one."""
    root, own = kernel.root, graph.axes(kernel.root.shape)
    for node in graph.walk([root], stop=lambda node: node in kernel.inputs or not isinstance(node, graph.Map)):
        if isinstance(node, graph.View) and node.inverse is not None and sym.estimate(node.size) >= LARGE:
            steps = sym.by_index(graph.flatten(node.index, node.args[0].shape))
            for axis, dim in enumerate(root.shape):
                lengths = sym.estimate(dim), sym.estimate(sym.product(root.shape[axis + 1 :]))
                if min(lengths) >= PATCH // 2 and steps.get((sym.as_atom(own[axis]),)) == 1:  # type: ignore[arg-type]
                    return axis
    return None


def _in_patches(kernel: Kernel, shader: Shader, axis: int, lanes: int) -> tuple[Emitter, Dim]:
    """32 neighbouring threads take 8 steps along `axis` by 4 vectors, so both loads and stores fill whole sectors."""
    shape, body = kernel.root.shape, Emitter(shader, kernel.inputs, lanes)
    length, vectors = shape[axis], sym.product(shape[axis + 1 :]) // lanes
    grid = sym.product(shape[:axis]), sym.ceildiv(length, PATCH), sym.ceildiv(vectors, THREADS // PATCH)
    patches = sym.product(grid)
    outer, down, across = graph.unflatten(body.index(f"item / {THREADS}u", patches), grid)
    high, far, low, near = graph.unflatten(sym.index("t", THREADS), (2, 4, 4, 8))
    step, vector = body.integer(PATCH * down + 8 * far + near), body.integer(8 * across + 4 * high + low)
    with body.scope(f"if ({step} < {body.integer(length)} && {vector} < {body.integer(vectors)})"):
        inner = graph.unflatten(body.index(vector, vectors) * lanes + body.lane, shape[axis + 1 :])
        position = (*graph.unflatten(outer, shape[:axis]), body.index(step, length), *inner)
        body.store(kernel.output, graph.flatten(position, shape), body.vector(kernel.root, position))
    return body, patches * THREADS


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
