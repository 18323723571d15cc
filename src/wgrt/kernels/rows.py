"""Reductions along the innermost axis, with what comes before and after them: norms, softmax, sums and maxima.

A workgroup takes one row, or a thread does if rows are short. A row of known length stays in registers from the first
reduction to the last store, so it is read once.
"""

from __future__ import annotations

from collections.abc import Iterator

from wgrt.ir import build, dtypes, graph
from wgrt.ir import symbolic as sym
from wgrt.ir.kernel import Kernel
from wgrt.ir.symbolic import Dim
from wgrt.kernels import variants
from wgrt.kernels.hooks import render, writes_vectors
from wgrt.wgsl import operations, types
from wgrt.wgsl.emitter import Emitter, Position, Term
from wgrt.wgsl.shader import Launch, Shader, Target

SHORT_ROW = 32  # elements, up to which a row takes one thread
IN_REGISTERS = 8  # vectors that one thread keeps

# The size of a subgroup and its relation to `t` are the driver's choice, so neither is assumed.
# naga has no `subgroupElect`.
ACROSS = """
var<workgroup> {{ name }}_parts: array<{{ type }}, {{ threads }}>;
fn {{ name }}(own: {{ type }}, t: u32, part: u32, parts: u32) -> {{ type }} {
#if subgroup
  var total = {{ subgroup }};
  if (parts == 1u) { return total; }
  if (subgroupBroadcastFirst(t) == t) { {{ name }}_parts[part] = total; }
  workgroupBarrier();
  total = {{ name }}_parts[0];
  for (var k = 1u; k < parts; k++) {
    let other = {{ name }}_parts[k];
    total = {{ combined }};
  }
  return total;
#else
  var total = own;
  for (var span = {{ threads // 2 }}u; span > 0u; span /= 2u) {
    if (t >= span && t < 2u * span) { {{ name }}_parts[t] = total; }
    workgroupBarrier();
    if (t < span) {
      let other = {{ name }}_parts[t + span];
      total = {{ combined }};
    }
  }
  if (t == 0u) { {{ name }}_parts[0] = total; }
  workgroupBarrier();
  return {{ name }}_parts[0];
#endif
}
"""


def launches(kernel: Kernel, target: Target, scratch: frozenset[graph.Node] = frozenset()) -> list[Launch]:
    reduction = kernel.anchors[0]
    assert isinstance(reduction, graph.Reduce)
    length = build.reduced_size(reduction)

    def write(threads: int) -> variants.Writer:
        return lambda: [_write(kernel, Shader(target, scratch), threads)]

    if isinstance(length, int):
        # About three vectors a thread keep enough loads in flight, with few subgroups to combine.
        return write(1 if length <= SHORT_ROW else min(256, max(32, 1 << (length // 16).bit_length())))()
    return variants.first_that_holds([(1024 - length, write(32)), (variants.OTHERWISE, write(256))])


def _write(kernel: Kernel, shader: Shader, threads: int) -> Launch:
    reductions = [node for node in kernel.anchors if isinstance(node, graph.Reduce)]
    first, root = reductions[0], kernel.root
    shape, length = first.args[0].shape, build.reduced_size(first)
    lanes = 4 if shape[first.axes[-1]] % 4 == 0 and writes_vectors(kernel) else 1
    body = Emitter(shader, kernel.inputs, lanes)
    count = length // lanes
    if threads == 1:
        body.add(f"let row = group * 64u + t;\nif (row >= {body.integer(first.size)}) {{ return; }}")
    row = graph.unflatten(sym.index("row" if threads == 1 else "group", first.size), first.shape)

    def position(item: Dim) -> Position:
        along = iter(graph.unflatten(item * lanes + body.lane, tuple(shape[k] for k in first.axes)))
        return tuple(next(along) if k in first.axes else x for k, x in enumerate(row))

    def elements() -> Iterator[tuple[Position, str]]:
        """This thread's positions in the row, each with the `if` that it needs."""
        if isinstance(count, int) and count <= max(IN_REGISTERS * threads, SHORT_ROW):
            for start in range(0, count, threads):
                item = sym.minimum(sym.index("t", threads) + start, count - 1)
                yield position(item), f"if (t < {count - start}u) " if start + threads > count else ""
        else:
            with body.loop(count, "t", threads) as item:
                yield position(item), ""

    for reduction in reductions:
        op, dtype = reduction.op, reduction.dtype
        total = body.var(f"{types.name(dtype, lanes)}({types.literal(build.identity(op, dtype), dtype)})", "total")
        for place, test in elements():
            value = body.vector(reduction.args[0], place)
            body.add(f"{test}{{ {total} = {operations.apply(op, [total, value], dtype, dtype, lanes)}; }}")
        own = total if lanes == 1 else f"{total}[0]"
        for lane in range(1, lanes):
            own = body.let(operations.apply(op, [own, f"{total}[{lane}]"], dtype, dtype))
        body.known[reduction] = Term(own if threads == 1 else _across(body, reduction, own, threads))
    if root.shape == shape:
        for place, test in elements():
            value = body.vector(root, place)
            with body.scope(test):
                body.store(kernel.output, graph.flatten(place, shape), value)
    else:
        with body.scope("" if threads == 1 else "if (t == 0u)"):
            offset = graph.flatten(row, first.shape)
            value = body.value(root, graph.unflatten(offset, root.shape)).text
            body.add(shader.buffer(kernel.output, True).write(body.integer(offset), value))
    groups = sym.ceildiv(first.size, 64) if threads == 1 else first.size
    return shader.finish(f"rows {threads}", body.text(), threads=64 if threads == 1 else threads, groups=groups)


def _across(body: Emitter, reduction: graph.Reduce, own: str, threads: int) -> str:
    """Combine one value from each thread, and give every thread the result."""
    op, dtype, name = reduction.op, reduction.dtype, body.fresh("across")
    subgroup = ""
    if body.shader.caps.subgroups and dtypes.bits(dtype) == 32:
        subgroup = f"subgroup{op.title()}(own)"
        if dtypes.is_float(dtype) and op in ("min", "max"):
            subgroup = f"select({subgroup}, {types.literal(float('nan'), dtype)}, subgroupAny(is_nan(own)))"
    combined = operations.apply(op, ["total", "other"], dtype, dtype)
    holes = {"name": name, "type": types.name(dtype), "threads": threads, "subgroup": subgroup, "combined": combined}
    body.shader.functions.append(render(ACROSS, **holes))
    return body.let(f"{name}({own}, t, {'subgroup_id, num_subgroups' if subgroup else '0u, 0u'})")
