"""Reductions along the innermost axis, with what comes before and after them: norms, softmax, sums and maxima.

A workgroup takes one row, or a thread does if rows are short. A row of known length stays in registers from the first
reduction to the last store, so it is read once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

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


def launches(kernel: Kernel, target: Target) -> list[Launch]:
    reduction = kernel.anchors[0]
    assert isinstance(reduction, graph.Reduce)
    length = build.reduced_size(reduction)

    def write(threads: int) -> variants.Writer:
        return lambda: [_write(kernel, Shader(target), threads)]

    if isinstance(length, int):
        # About three vectors a thread keep enough loads in flight, with few subgroups to combine.
        return write(1 if length <= SHORT_ROW else min(256, max(32, 1 << (length // 16).bit_length())))()
    return variants.first_that_holds([(1024 - length, write(32)), (variants.OTHERWISE, write(256))])


def _write(kernel: Kernel, shader: Shader, threads: int) -> Launch:
    rows = kernel.anchors[0].size
    if threads > 1:
        body = statements(kernel, shader, Team(threads, "t", "group"), partial(_across, threads=threads))
        return shader.finish(f"rows {threads}", body, threads=threads, groups=rows)
    body = f"let row = group * 64u + t;\nif (row >= {shader.size(rows)}) {{ return; }}\n"
    body += statements(kernel, shader, Team(1, "0u", "row"), lambda _body, _reduction, own: own)
    return shader.finish("rows 1", body, threads=64, groups=sym.ceildiv(rows, 64))


class Team(NamedTuple):
    """The threads that take a row, and the names of a thread's number among them and of the row."""

    threads: int
    member: str
    row: str
    stores: str = ""  # a condition


def statements(kernel: Kernel, shader: Shader, team: Team, across: Callable[[Emitter, graph.Reduce, str], str]) -> str:
    """`across` combines one value from each thread, and gives every thread the result."""
    threads, member = team.threads, team.member
    reductions = [node for node in kernel.anchors if isinstance(node, graph.Reduce)]
    first, root = reductions[0], kernel.root
    shape, length = first.args[0].shape, build.reduced_size(first)
    lanes = 4 if shape[first.axes[-1]] % 4 == 0 and writes_vectors(kernel) else 1
    body = Emitter(shader, kernel.inputs, lanes)
    count = length // lanes
    row = graph.unflatten(sym.index(team.row, first.size), first.shape)

    def position(item: Dim) -> Position:
        along = iter(graph.unflatten(item * lanes + body.lane, tuple(shape[k] for k in first.axes)))
        return tuple(next(along) if k in first.axes else x for k, x in enumerate(row))

    def elements() -> Iterator[tuple[Position, str]]:
        """This thread's positions in the row, each with the condition that it needs."""
        if isinstance(count, int) and count <= max(IN_REGISTERS * threads, SHORT_ROW):
            for start in range(0, count, threads):
                item = sym.minimum(sym.index(member, threads) + start, count - 1)
                yield position(item), f"{member} < {count - start}u" if start + threads > count else ""
        else:
            with body.loop(count, member, threads) as item:
                yield position(item), ""

    for reduction in reductions:
        op, dtype = reduction.op, reduction.dtype
        total = body.var(f"{types.name(dtype, lanes)}({types.literal(build.identity(op, dtype), dtype)})", "total")
        for place, test in elements():
            value = body.vector(reduction.args[0], place)
            body.add(f"{_if(test)}{{ {total} = {operations.apply(op, [total, value], dtype, dtype, lanes)}; }}")
        own = total if lanes == 1 else f"{total}[0]"
        for lane in range(1, lanes):
            own = body.let(operations.apply(op, [own, f"{total}[{lane}]"], dtype, dtype))
        body.known[reduction] = Term(across(body, reduction, own))
    if root.shape == shape:
        for place, test in elements():
            value = body.vector(root, place)
            with body.scope(_if(test, team.stores)):
                body.store(kernel.output, graph.flatten(place, shape), value)
    else:
        with body.scope(_if(f"{member} == 0u" * (threads > 1), team.stores)):
            offset = graph.flatten(row, first.shape)
            value = body.value(root, graph.unflatten(offset, root.shape)).text
            body.add(shader.buffer(kernel.output, True).write(body.integer(offset), value))
    return body.text()


def _if(*conditions: str) -> str:
    return f"if ({' && '.join(filter(None, conditions))}) " if any(conditions) else ""


def _across(body: Emitter, reduction: graph.Reduce, own: str, threads: int) -> str:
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
