"""Write the shader of a user's kernel. Outside its tensor, every accessor gives zero or does nothing."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace

from wgrt.compute.elements import PREFIX, Element
from wgrt.compute.language import types as user_types
from wgrt.compute.language.expressions import Meaning, Uses
from wgrt.compute.language.source import Source
from wgrt.compute.snippets import CompileError, Snippet
from wgrt.compute.trace import Steering
from wgrt.errors import InvalidArgument
from wgrt.ir import dtypes, graph, guards, views
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Node
from wgrt.ir.symbolic import Dim, Shape
from wgrt.kernels.elements import ElementShader
from wgrt.kernels.fill import cleared
from wgrt.wgsl import types
from wgrt.wgsl.block import Block
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.shader import FOLD, MAX_GROUPS, Launch, Target

_GIVEN = dict.fromkeys(("i", "thread", "group"), Meaning(user_types.SCALAR))
_GIVEN |= dict.fromkeys(("position", "grid"), Meaning(user_types.dimensions("wgrt_rank")))
_OUTSIDE = "0xffffffffu"
_SUBGROUP = re.compile(user_types.SUBGROUP_FUNCTION)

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
        self.uses = {tensor: Uses(tensor in outputs) for tensor in tensors}
        given = {own: Meaning(user_types.of_element(kind), "tensor") for own, kind in tensors.items()}
        given |= {own: Meaning(user_types.of_element(kind)) for own, kind in uniforms.items()}
        self.source = Source(body, _GIVEN | given, self.uses)
        self.tokens, self.used = self.source.tokens, self.source.used
        for tensor, use in self.uses.items():
            dtype, place = tensors[tensor].dtype, next(iter(use.counts.values()), 0)
            if use.atomics and dtype not in (dtypes.I32, dtypes.U32):
                raise self.tokens.error(place, f"Atomic functions need int32 or uint32, and {tensor!r} is {dtype}.")
            if use.reads and use.output and tensors[tensor].texture:
                raise self.tokens.error(place, f"Output {tensor!r} is a texture, so it cannot be read.")
        # Threads that work together must all run, even those past the end of the grid.
        self.cooperates = not self.used.isdisjoint(("workgroupBarrier", "storageBarrier", "workgroupUniformLoad"))

    def check(self, caps: Capabilities, count: Dim) -> None:
        """Raise if a device cannot run it on so many positions."""
        needed = sum(kind.nbytes + -kind.nbytes % 16 for kind in self.source.workgroup.values())
        if needed > caps.workgroup_bytes:
            raise CompileError(
                f"Kernel {self.name} needs {needed:,} bytes of workgroup memory, "
                f"and the device has {caps.workgroup_bytes:,}."
            )
        if self.threads > caps.workgroup_threads:
            raise InvalidArgument(f"Argument 'threads' is {self.threads}, and the device has {caps.workgroup_threads}.")
        most = min(sym.MAX_SIZE, FOLD * MAX_GROUPS * self.threads)
        if not guards.decide(most - count):
            raise InvalidArgument(f"The 'grid' has {guards.show(count)} positions, and {most:,} is the most.")


@dataclass(frozen=True)
class Argument:
    node: Node
    shape: Shape  # in elements, so without the axis of a vector's components
    new: bool = False  # an output that must start at zero


class _Rereader(Buffer):
    """Loads from the words of a buffer whose narrow elements are stored with atomics."""

    def _load(self, lanes: int, raw: bool, width: int) -> str:
        statements = super()._load(lanes, raw, width)
        return statements.replace("@", "atomicLoad(&@)") if self._bits(lanes) < 32 else statements


class _ReadWriteBuffer(Buffer):
    def text(self, first_binding: int) -> tuple[str, str]:
        declarations, store = super().text(first_binding)
        accesses = {f"{self.name}_now": self.accesses[self.name]}
        reader = _Rereader(self.name, self.dtype, self.caps, self.pages, False, accesses)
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

    def _directives(self, code: str) -> str:
        """Tint would refuse a subgroup function under the test of the grid's end. It takes the threads that run."""
        lenient = self.caps.subgroups_directive and any(map(_SUBGROUP.fullmatch, self.definition.used))
        return super()._directives(code) + "diagnostic(off, subgroup_uniformity);\n" * lenient

    def integers(self, values: Sequence[Dim], block: Block) -> str:
        return f"array<u32, {max(1, len(values))}>({', '.join(map(block.integer, values or [1]))})"

    def offsets(self, name: str, shape: Shape) -> None:
        """Define what turns indices into an offset, and what tells the tensor's size and shape."""
        if "size" in self.definition.used:
            self.define(f"wgrt_{name}_size() -> u32", f"return {self.size(sym.product(shape))};")
        if "shape" in self.definition.used:
            dims = self.integers(shape, Block(self))
            self.define(f"wgrt_{name}_shape() -> {dims.partition('(')[0]}", f"return {dims};")
            self.functions.append(f"const wgrt_{name}_rank = {max(1, len(shape))}u;")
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
                raise self.definition.tokens.error(token, problem)
            block.add(f"return select({_OUTSIDE}, {offset}, {' && '.join(tests)});" if tests else f"return {offset};")
            self.define(f"wgrt_{name}_at{count}({', '.join(f'k{k}: u32' for k in range(count))}) -> u32", block.text())

    def accessors(self, name: str, argument: Argument) -> None:
        kind, use, size = self.definition.tensors[name], self.definition.uses[name], sym.product(argument.shape)

        def define(verb: str, statement: str, values: Sequence[str] = (), result: str = "") -> None:
            parameters = "".join(f", {value}: {kind.type}" for value in values)
            tested = f"if (at < {self.size(size)}) {{ {statement} }}" if size != 0 else ""
            signature = f"wgrt_{name}_{verb}(at: u32{parameters})" + f" -> {result}" * bool(result)
            self.define(signature, tested + f"\nreturn {result}();" * bool(result))

        raw = f"wgrt_{name}_raw"
        if use.atomics and size != 0:
            self.atomic(raw, argument.node, {*use.atomics, "Store"})
        for operation in sorted(use.atomics):
            call = f"{raw}_{operation.lower()}"
            if operation == "Load":
                define(operation, f"return {raw}(at);", result=kind.type)
            elif operation == "Store":
                define(operation, f"{call}(at, value);", ["value"])
            elif operation == "CompareExchangeWeak":
                outcome = f"wgrt_{name}_Outcome"
                self.functions.append(f"struct {outcome} {{ old_value: {kind.type}, exchanged: bool }}")
                statement = f"let pair = {call}(at, old, value); return {outcome}(pair.x, bool(pair.y));"
                define(operation, statement, ["old", "value"], outcome)
            else:
                define(operation, f"return {call}(at, value);", ["value"], kind.type)
        load, stores = self._statements(name, argument) if size != 0 and (use.reads or use.writes) else ("", [])
        if use.reads:
            define("get", f"return {load};", result=kind.type)
        for path, verb in use.writes.items():
            define(verb, " ".join(store for k, store in enumerate(stores) if k in kind.words_of(path)), ["value"])

    def _statements(self, name: str, argument: Argument) -> tuple[str, list[str]]:
        """An expression for the element `at`, and the statements that store the words of `value` there."""
        kind, use, node = self.definition.tensors[name], self.definition.uses[name], argument.node
        count, stores, read = len(kind.words), [], f"wgrt_{name}_raw"
        if kind.texture:
            self._buffers[node, use.output] = _Texture(read, node.dtype, self.caps, 1, use.output, format=kind.texture)
            texel = "vec2u(at % {0}, at / {0})".format(self.size(argument.shape[1]))
            return f"textureLoad({read}, {texel}, 0)", [f"textureStore({read}, {texel}, value);"]
        lanes = 4 if kind.dtype.shape == (4,) else 1
        offsets = ["at"] if count == lanes else [f"at * {count}u + {k}u" for k in range(count)]
        if use.atomics:
            stores = [f"{read}_store(at, value);"]
        elif use.output:
            buffer = self.buffer(node, writable=True)
            if use.reads:  # with no f16 arrays, so that every narrow type is read as words
                caps = replace(self.caps, f16=False)
                buffer = self._buffers[node, True] = _ReadWriteBuffer(buffer.name, node.dtype, caps, buffer.pages, True)
            words = ["value"] if lanes > 1 else kind.words
            stores = [buffer.write(offset, word, lanes) for offset, word in zip(offsets, words)]
            read = f"{buffer.name}_now"
        else:
            self.load(read, views.reshape(node, (node.size,)), lanes)
        loads = [f"{read}({offset})" for offset in offsets]
        return loads[0] if lanes > 1 else kind.build(loads), stores

    def body(self, uniforms: Mapping[str, Sequence[Dim]]) -> str:
        """Define the user's code as a function. Gives the statements that run it in thread `t` of `group`."""
        definition, source, block = self.definition, self.definition.source, Block(self)
        for name, value in {"i": "wgrt_item", "thread": "t", "group": "group"}.items():
            if name in definition.used and name not in definition.uniforms:
                block.add(f"let {PREFIX}{name} = {value};")
        for name, values in (("position", self.position), ("grid", self.grid)):
            if name in definition.used and name not in definition.uniforms:
                block.add(f"let {PREFIX}{name} = {self.integers(values, block)};")
        for name, kind in definition.uniforms.items():
            parts = [f"bitcast<{types.name(kind.storage)}>({self._word(word)})" for word in uniforms[name]]
            block.add(f"let {PREFIX}{name} = {kind.build(parts)};")
        self.functions += [
            f"var<private> wgrt_item: u32;\nconst wgrt_rank = {max(1, len(self.grid))}u;",
            source.declarations([*definition.tensors.values(), *definition.uniforms.values()]),
        ]
        item = f"let wgrt_item = group * {definition.threads}u + t;"
        self.define("wgrt_body(t: u32, group: u32)", f"{item}\n{block.text()}\n{{\n{source.body()}}}")
        # WGSL promises zeros there, but the driver is told not to write them.
        start = [user_types.clearing(name, kind, definition.threads) for name, kind in source.workgroup.items()]
        start += ["workgroupBarrier();"] * bool(start) + [item.removeprefix("let ")]
        call = "wgrt_body(t, group);"
        return "\n".join([*start, call if definition.cooperates else f"if (wgrt_item < {self.active}) {{ {call} }}"])

    def _word(self, word: Dim) -> str:
        return f"{self.size(word)} | {types.OPAQUE_ZERO}" if isinstance(word, int) else self.size(word)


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
    definition.check(target.caps, sym.product(grid))
    result = []
    for name, argument in arguments.items():
        use = definition.uses[name]
        if argument.new and (use.reads or use.atomics or not use.fills or limit):
            result += cleared(argument.node, target)
    if 0 in grid:
        return result
    shader, start = _KernelShader(definition, grid, target, stored), ""
    if limit:
        steering = Steering((4,), dtypes.U32, (), "")
        result.append(_steer(limit, steering, shader.count, definition.threads, target))
        shader.active = shader.buffer(steering).read("3u")
        start = f"if (group * {definition.threads}u >= {shader.active}) {{ return; }}\n"
    for name, argument in arguments.items():
        shader.offsets(name, argument.shape)
        shader.accessors(name, argument)
    body, groups = start + shader.body(uniforms), sym.ceildiv(shader.count, definition.threads)
    return [*result, shader.finish(definition.name, body, threads=definition.threads, groups=groups)]


def _steer(limit: Node, steering: Node, most: Dim, each: int, target: Target) -> Launch:
    shader = ElementShader(target, [limit])
    shader.load("limit", limit)
    shader.store("store", steering, lanes=4)
    holes = {"type": types.name(limit.dtype), "most": most, "each": each, "max_groups": MAX_GROUPS, "fold": FOLD}
    return shader.launch("steer", STEER, 1, 1, **holes)
