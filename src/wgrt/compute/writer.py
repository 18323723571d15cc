"""Write the shader of a user's kernel. Outside its tensor, every accessor gives zero or does nothing."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from wgrt.compute import accesses
from wgrt.compute.elements import Element
from wgrt.compute.snippets import CompileError, Snippet
from wgrt.compute.source import Source
from wgrt.compute.trace import Steering, cleared
from wgrt.ir import dtypes, graph, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels.elements import ElementShader
from wgrt.wgsl import types
from wgrt.wgsl.block import Block
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.shader import FOLD, MAX_GROUPS, Launch, Target

GIVEN = ("i", "position", "grid", "thread", "group")
_OUTSIDE = "0xffffffffu"

# The workgroups are folded as in `fold_groups`.
STEER = """
let count = min(u32(max(limit(0u), {{ type }}())), {{ size(most) }});
let groups = (count + {{ each - 1 }}u) / {{ each }}u;
let folded = groups > {{ max_groups }}u;
let rows = (groups + {{ fold - 1 }}u) / {{ fold }}u;
store(0u, select(vec4u(groups, 1u, 1u, count), vec4u({{ fold }}u, rows, 1u, count), folded));
"""


class Definition:
    """A kernel's source, checked and rewritten. It depends on no shape and no device."""

    def __init__(
        self,
        name: str,
        body: Snippet,
        tensors: Mapping[str, Element],
        outputs: Collection[str],
        uniforms: Mapping[str, Element],
        threads: int,
    ) -> None:
        self.name, self.tensors, self.outputs, self.uniforms, self.threads = name, tensors, outputs, uniforms, threads
        self.source = Source(body, {*GIVEN, *tensors, *uniforms})
        self.uses = accesses.rewrite(self.source, tensors, outputs)
        for tensor, use in self.uses.items():
            dtype, place = tensors[tensor].dtype, next(iter(use.counts.values()), 0)
            if use.atomics and dtype not in (dtypes.I32, dtypes.U32):
                raise self.source.error(place, f"Atomic functions need int32 or uint32, and {tensor!r} is {dtype}.")
            if use.reads and tensor in outputs and (dtypes.bits(dtype.base) < 32 or tensors[tensor].texture):
                raise self.source.error(place, f"Output {tensor!r} is packed or a texture, so it cannot be read.")
        self.declarations, self.body = self.source.finish([*tensors.values(), *uniforms.values()])
        self.words = {token.text for token in self.source.tokens}
        # Threads that work together must all run, even those past the end of the grid.
        self.cooperates = any(word.endswith("Barrier") or word == "workgroupUniformLoad" for word in self.words)


@dataclass(frozen=True)
class Argument:
    node: Node
    shape: Shape  # in elements, so without the axis of a vector's components
    new: bool = False  # an output that must start at zero


class _ReadWriteBuffer(Buffer):
    def text(self, first_binding: int) -> tuple[str, str]:
        declarations, store = super().text(first_binding)
        reader = Buffer(
            self.name, self.dtype, self.caps, self.pages, False, {f"{self.name}_now": self.accesses[self.name]}
        )
        return declarations, store + reader.text(first_binding)[1]


@dataclass
class _Texture(Buffer):
    format: str = ""

    def text(self, first_binding: int) -> tuple[str, str]:
        kind = f"texture_storage_2d<{self.format}, write>" if self.writable else "texture_2d<f32>"
        return f"@group(0) @binding({first_binding}) var {self.name}: {kind};\n", ""


class _KernelShader(ElementShader):
    def __init__(self, definition: Definition, grid: Shape, target: Target, stored: Collection[Node]) -> None:
        super().__init__(target, stored)
        self.definition, self.grid, self.count = definition, grid, sym.product(grid)
        self.active = self.size(self.count)  # how many threads have work
        self.position = graph.unflatten(sym.index("wgrt_item", self.count), grid)

    def integers(self, values: Sequence[Dim], block: Block) -> str:
        return f"array<u32, {max(1, len(values))}>({', '.join(map(block.integer, values or [1]))})"

    def offsets(self, name: str, shape: Shape) -> None:
        """Define what turns indices into an offset, and what tells the tensor's size and shape."""
        if "size" in self.definition.words:
            self.define(f"wgrt_{name}_size() -> u32", f"return {self.size(sym.product(shape))};")
        if "shape" in self.definition.words:
            dims = self.integers(shape, Block(self))
            self.define(f"wgrt_{name}_shape() -> {dims.partition('(')[0]}", f"return {dims};")
        for count, token in self.definition.uses[name].counts.items():
            block = Block(self)
            if count == 0:
                own = [0 if dim == 1 else x for x, dim in zip(self.position[len(self.grid) - len(shape) :], shape)]
                offset = "wgrt_item" if shape == self.grid else block.integer(graph.flatten(own, shape))
                tests = [f"wgrt_item < {self.active}"] * self.definition.cooperates
            elif count in (1, len(shape)):
                offset, tests = "k0", [f"(k{k} < {self.size(dim)})" for k, dim in enumerate(shape) if count > 1]
                for k in range(1, count):
                    offset = f"({offset}) * {self.size(shape[k])} + k{k}"
            else:
                problem = f"{name!r} has {len(shape)} dimensions, so it cannot take {count} indices."
                raise self.definition.source.error(token, problem)
            block.add(f"return select({_OUTSIDE}, {offset}, {' && '.join(tests)});" if tests else f"return {offset};")
            self.define(f"wgrt_{name}_at{count}({', '.join(f'k{k}: u32' for k in range(count))}) -> u32", block.text())

    def accessors(self, name: str, argument: Argument) -> None:
        kind, use, size = self.definition.tensors[name], self.definition.uses[name], sym.product(argument.shape)

        def define(verb: str, statement: str, takes: bool, gives: bool) -> None:
            signature = f"wgrt_{name}_{verb}(at: u32{f', value: {kind.type}' * takes}){f' -> {kind.type}' * gives}"
            tested = f"if (at < {self.size(size)}) {{ {statement} }}" if size != 0 else ""
            self.define(signature, tested + f"\nreturn {kind.type}();" * gives)

        if use.atomics and size != 0:
            self.atomic(f"wgrt_{name}_raw", argument.node, {*use.atomics, "Store"})
        for operation in sorted(use.atomics):
            takes, gives = operation != "Load", operation != "Store"
            call = f"wgrt_{name}_raw_{operation.lower()}(at, value);" if takes else f"wgrt_{name}_raw(at);"
            define(operation, "return " * gives + call, takes, gives)
        load, store = self._statements(name, argument) if size != 0 and (use.reads or use.writes) else ("", "")
        if use.reads:
            define("get", f"return {load};", takes=False, gives=True)
        if use.writes:
            define("set", store, takes=True, gives=False)

    def _statements(self, name: str, argument: Argument) -> tuple[str, str]:
        """An expression for the element `at`, and statements that store `value` there."""
        kind, use = self.definition.tensors[name], self.definition.uses[name]
        count, store, read = len(kind.words), "", f"wgrt_{name}_raw"
        node, writable = argument.node, name in self.definition.outputs
        if kind.texture:
            self._buffers[node, writable] = _Texture(read, node.dtype, self.caps, 1, writable, format=kind.texture)
            texel = "vec2u(at % {0}, at / {0})".format(self.size(argument.shape[1]))
            return f"textureLoad({read}, {texel}, 0)", f"textureStore({read}, {texel}, value);"
        lanes = 4 if kind.dtype.shape == (4,) else 1
        offsets = ["at"] if count == lanes else [f"at * {count}u + {k}u" for k in range(count)]
        if use.atomics:
            store = f"{read}_store(at, value);"
        elif writable:
            buffer = self.buffer(node, writable=True)
            if use.reads:
                buffer = self._buffers[node, True] = _ReadWriteBuffer(**vars(buffer))
            words = ["value"] if count == lanes else kind.words
            store = " ".join(buffer.write(offset, word, lanes) for offset, word in zip(offsets, words))
            read = f"{buffer.name}_now"
        else:
            self.load(read, views.reshape(node, (node.size,)), lanes)
        loads = [f"{read}({offset})" for offset in offsets]
        return loads[0] if lanes > 1 else kind.build(loads), store


def launches(
    definition: Definition,
    arguments: Mapping[str, Argument],
    uniforms: Mapping[str, Sequence[Dim]],
    grid: Shape,
    target: Target,
    stored: Collection[Node],
    limit: Node | None = None,
) -> list[Launch]:
    """The arguments' nodes have the storage types of their elements. A uniform is given by its words.

    `limit` holds the number of the grid's positions that run, if that is known only on the device.
    """
    result = []
    for name, argument in arguments.items():
        use = definition.uses[name]
        if argument.new and (use.reads or use.atomics or not use.fills or limit):
            result += cleared(argument.node, target)
    if 0 in grid:
        return result
    if (needed := definition.source.workgroup_bytes) > target.caps.workgroup_bytes:
        raise CompileError(
            f"Kernel {definition.name} needs {needed:,} bytes of workgroup memory, "
            f"and the device has {target.caps.workgroup_bytes:,}."
        )
    shader, start = _KernelShader(definition, grid, target, stored), ""
    if limit:
        steering = Steering((4,), dtypes.U32, (), "")
        result.append(_steer(limit, steering, shader.count, definition.threads, target))
        shader.active = shader.buffer(steering).read("3u")
        start = f"if (group * {definition.threads}u >= {shader.active}) {{ return; }}\n"
    for name, argument in arguments.items():
        shader.offsets(name, argument.shape)
        shader.accessors(name, argument)
    block = Block(shader)
    for name, values in (("position", shader.position), ("grid", grid)):
        if name in definition.words:
            block.add(f"let {name} = {shader.integers(values, block)};")
    for name, kind in definition.uniforms.items():
        parts = [f"bitcast<{types.name(kind.storage)}>({_word(shader, word)})" for word in uniforms[name]]
        block.add(f"let {name} = {kind.build(parts)};")
    shader.functions += ["var<private> wgrt_item: u32;", definition.declarations]
    shader.define("wgrt_body(i: u32, thread: u32, group: u32)", f"{block.text()}\n{{\n{definition.body}}}")
    call = f"wgrt_body(group * {definition.threads}u + t, t, group);"
    tested = call if definition.cooperates else f"if (wgrt_item < {shader.active}) {{ {call} }}"
    body, groups = (
        f"{start}wgrt_item = group * {definition.threads}u + t;\n{tested}",
        sym.ceildiv(shader.count, definition.threads),
    )
    return [*result, shader.finish(definition.name, body, threads=definition.threads, groups=groups)]


def _steer(limit: Node, steering: Node, most: Dim, each: int, target: Target) -> Launch:
    shader = ElementShader(target, [limit])
    shader.load("limit", limit)
    shader.store("store", steering, lanes=4)
    holes = {"type": types.name(limit.dtype), "most": most, "each": each, "max_groups": MAX_GROUPS, "fold": FOLD}
    return shader.launch("steer", STEER, 1, 1, **holes)


def _word(shader: ElementShader, word: Dim) -> str:
    return f"{shader.size(word)} | {types.OPAQUE_ZERO}" if isinstance(word, int) else shader.size(word)
