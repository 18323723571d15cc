"""A recurrent layer in one launch: a workgroup takes one sequence in one direction, and loops over its steps.

A step is bound by reading the weights, so the workgroup is as large as the device allows. Neighbouring threads take
neighbouring units, whose weights are neighbouring vectors; threads beyond the units take slices of each sum. A unit's
states stay in the registers of one thread, and only the state that is multiplied goes through workgroup memory.
"""

from __future__ import annotations

from wgrt import errors
from wgrt.ir.kernel import Kernel
from wgrt.ir.recurrence import Phase, Recurrence, variable
from wgrt.kernels import registry
from wgrt.kernels.elements import ElementShader
from wgrt.wgsl.emitter import Emitter, Term
from wgrt.wgsl.shader import Launch, Target

SHORTEST_SLICE = 4  # vectors; adding up more slices would take longer than summing them

RECURRENCE = """
var<workgroup> source: array<f32, {{ 4 * depth }}>;
#if slices > 1
var<workgroup> partial: array<array<f32, {{ threads }}>, {{ gates }}>;
#endif
var<workgroup> agreed: u32;
---
let direction = group / {{ size(batch) }};
let row = group % {{ size(batch) }};
let backwards = {{ backwards }};
if (t == 0u) { agreed = u32(length_of(row)); }
if (t < {{ 4 * depth - units }}u) { source[{{ 4 * depth - 1 }}u - t] = 0.0; }
let steps = workgroupUniformLoad(&agreed);
#for c in range(chunks)
let unit{{ c }} = min({{ c * width }}u + t % {{ width }}u, {{ units - 1 }}u);
let owns{{ c }} = t < {{ [width, units - c * width] | min }}u;
var states{{ c }} = array({% for k in range(states) %}initial{{ k }}(direction, row, unit{{ c }}), {% endfor %});
#endfor
for (var step = 0u; step < steps; step++) {
  let time = select(step, steps - 1u - step, backwards);
#for phase in phases
  {
#for c in range(chunks)
    var inputs{{ c }} = array<f32, {{ gates }}>();
    if (owns{{ c }}) {
      source[unit{{ c }}] = states{{ c }}[{{ phase.source }}];
#for g in phase.gates
      inputs{{ c }}[{{ g }}] = input(time, row, direction, {{ g }}u, unit{{ c }});
#endfor
    }
    var products{{ c }} = array<f32, {{ gates }}>();
#endfor
    workgroupBarrier();
    for (var k = t / {{ width }}u; k < {{ depth }}u; k += {{ slices }}u) {
      let four = vec4f(source[4u * k], source[4u * k + 1u], source[4u * k + 2u], source[4u * k + 3u]);
#for c in range(chunks)
#for g in phase.gates
      products{{ c }}[{{ g }}] += dot(four, weight(direction, k, {{ g }}u, unit{{ c }}, 0u));
#endfor
#endfor
    }
#for g in phase.gates if slices > 1
    partial[{{ g }}][t] = products0[{{ g }}];
#endfor
    workgroupBarrier();
#set number = loop.index0
#for c in range(chunks)
    if (owns{{ c }}) {
#if slices > 1
      for (var other = t + {{ width }}u; other < {{ threads }}u; other += {{ width }}u) {
#for g in phase.gates
        products0[{{ g }}] += partial[{{ g }}][other];
#endfor
      }
#endif
      states{{ c }} = cell{{ number }}(direction, unit{{ c }}, states{{ c }}, inputs{{ c }}, products{{ c }});
    }
#endfor
  }
#endfor
#for c in range(chunks)
  if (owns{{ c }}) { store(time, direction, row, unit{{ c }}, states{{ c }}[0]); }
#endfor
}
#for c in range(chunks)
if (owns{{ c }}) {
  for (var time = steps; time < {{ size(longest) }}; time++) { store(time, direction, row, unit{{ c }}, 0.0); }
#for k in range(states)
  store({{ size(longest + k) }}, direction, row, unit{{ c }}, states{{ c }}[{{ k }}]);
#endfor
}
#endfor
"""


@registry.template(Recurrence)
def launches(kernel: Kernel, target: Target) -> list[Launch]:
    node, caps, shader = kernel.root, target.caps, ElementShader(target, kernel.inputs)
    assert isinstance(node, Recurrence)
    inputs, weights, parameters, lengths, *initial = node.args
    steps, batch, directions, gates, units = inputs.shape
    assert isinstance(units, int) and isinstance(gates, int)
    depth = -(-units // 4)
    spare = caps.workgroup_bytes - 16 * depth - 16
    if spare < 0:
        most = caps.workgroup_bytes // 4 - 4
        raise errors.NotImplemented(f"{node.origin} has a hidden size of {units}, and this device allows {most}.")
    chunks = -(-units // caps.workgroup_threads)
    width = min(-(-units // (32 * chunks)) * 32, caps.workgroup_threads)
    slices = max(1, min(caps.workgroup_threads // width, depth // SHORTEST_SLICE, spare // (4 * gates * width)))
    for name, arg in ("input", inputs), ("parameter", parameters), ("length_of", lengths):
        shader.load(name, arg)
    for number, state in enumerate(initial):
        shader.load(f"initial{number}", state)
    shader.load("weight", weights, lanes=4)
    shader.store("store", kernel.output)
    for number, phase in enumerate(node.phases):
        _define_cell(shader, f"cell{number}", node, phase)
    launch = shader.launch(
        "recurrence",
        RECURRENCE,
        directions * batch,
        width * slices,
        backwards=" || ".join(f"direction == {k}u" for k, back in enumerate(node.backwards) if back) or "false",
        phases=node.phases,
        states=len(initial),
        longest=steps,
        batch=batch,
        gates=gates,
        units=units,
        depth=depth,
        width=width,
        chunks=chunks,
        slices=slices,
    )
    return [launch]


def _define_cell(shader: ElementShader, name: str, node: Recurrence, phase: Phase) -> None:
    """Define `name(direction, unit, states, inputs, products)`, which gives the next states."""
    body, count = Emitter(shader, ()), len(phase.states)
    gates, parameters = node.args[0].shape[3], node.args[2].shape[1]
    assert isinstance(parameters, int)
    body.known[variable("direction")] = Term("f32(direction)")
    body.known |= {variable("state", k): Term(f"states[{k}]") for k in range(count)}
    body.known |= {variable(kind, k): Term(f"{kind}s[{k}]") for kind in ("input", "product") for k in phase.gates}
    body.known |= {variable("parameter", k): Term(f"parameter(direction, {k}u, unit)") for k in range(parameters)}
    body.add(f"return array({', '.join(body.vector(state, ()) for state in phase.states)});")
    states, sums = f"array<f32, {count}>", f"array<f32, {gates}>"
    signature = f"{name}(direction: u32, unit: u32, states: {states}, inputs: {sums}, products: {sums}) -> {states}"
    shader.define(signature, body.text())
