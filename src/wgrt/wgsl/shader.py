"""One shader: its bindings, uniform sizes, helper functions and entry point."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from wgrt.errors import DeviceError, OutOfMemory
from wgrt.ir import dtypes, guards
from wgrt.ir import symbolic as sym
from wgrt.ir.graph import Input, Node
from wgrt.ir.symbolic import Dim
from wgrt.wgsl.buffers import Buffer
from wgrt.wgsl.capabilities import Capabilities
from wgrt.wgsl.library import helpers_of

MAX_GROUPS = 65535  # in one dimension of a dispatch
FOLD = 4096  # workgroups in each row of a dispatch that is larger than that

# The word in which a shader leaves the code of an error. It is read back with the outputs.
STATUS = Input((1,), dtypes.U32, (), "status")


def fold_groups(count: int) -> tuple[int, int]:
    """The x and y of a dispatch of at least `count` workgroups. The entry point undoes this."""
    return (count, 1) if count <= MAX_GROUPS else (FOLD, -(-count // FOLD))


@dataclass
class Target:
    """What the shaders of one stage of a plan have in common."""

    caps: Capabilities
    sizes: dict[Dim, int] = field(default_factory=lambda: {0: 0})  # the words of their uniform buffer
    errors: dict[str, int] = field(default_factory=dict)  # the code of each node that checks its indices
    small: frozenset[Node] = frozenset()

    def with_small(self, *tensors: Node) -> Target:
        """For shaders that run only when these tensors fit one binding, however large other sizes would make them."""
        return replace(self, small=self.small.union(tensors))

    def pages(self, tensor: Node) -> int:
        return 1 if tensor in self.small else self.caps.pages(tensor)


@dataclass(frozen=True)
class Binding:
    tensor: Node
    writable: bool
    page: int = 0


@dataclass(frozen=True)
class Launch:
    """A finished shader. Binding 0 is the uniform sizes, and `bindings` follow."""

    name: str
    source: str
    bindings: tuple[Binding, ...]
    groups: Dim
    when: Dim = 0  # the condition under which it runs

    def rebound(self, tensors: Mapping[Node, Node]) -> Launch:
        return replace(self, bindings=tuple(replace(b, tensor=tensors.get(b.tensor, b.tensor)) for b in self.bindings))


class Shader:
    def __init__(self, target: Target) -> None:
        self.target, self.caps = target, target.caps
        self._buffers: dict[tuple[Node, bool], Buffer] = {}
        self._sizes: dict[int, Dim] = {}
        self.functions: list[str] = []

    def buffer(self, tensor: Node, writable: bool = False) -> Buffer:
        if (tensor, writable) not in self._buffers:
            count = sum(buffer.writable == writable for buffer in self._buffers.values())
            pages = self.target.pages(tensor)
            name = f"{'put' if writable else 'in'}{count}"
            self._buffers[tensor, writable] = Buffer(name, tensor.dtype, self.caps, pages, writable)
        return self._buffers[tensor, writable]

    def size(self, x: Dim) -> str:
        """An expression in the sizes as a u32: baked in if it is static, and a uniform otherwise."""
        if isinstance(x, int):
            return f"{x % 2**32}u"
        slot = self.target.sizes.setdefault(x, len(self.target.sizes))
        self._sizes[slot] = x
        return f"sizes.n{slot}"

    def error_code(self, origin: str) -> str:
        return f"{self.target.errors.setdefault(origin, len(self.target.errors) + 1)}u"

    def finish(self, name: str, body: str, *, threads: int, groups: Dim, declarations: str = "") -> Launch:
        """`body` runs in `groups` workgroups, and sees `group` and the thread's number `t`."""
        if threads > self.caps.workgroup_threads:
            raise DeviceError(f"{name} needs {threads} threads, and the device has {self.caps.workgroup_threads}")
        start = "let group = id.x;"
        if not sym.proves(MAX_GROUPS - groups):
            start = f"let group = id.y * {FOLD}u + id.x;\nif (group >= {self.size(groups)}) {{ return; }}"
        parameters = ["@builtin(workgroup_id) id: vec3u", "@builtin(local_invocation_index) t: u32"]
        parameters += [f"@builtin({b}) {b}: u32" for b in ("subgroup_id", "num_subgroups") if b in body]
        main = f"@compute @workgroup_size({threads})\nfn main({', '.join(parameters)}) {{\n{start}\n{body}\n}}"
        bindings: list[Binding] = []
        arrays = accessors = ""
        for (tensor, writable), buffer in self._buffers.items():
            declared, functions = buffer.text(1 + len(bindings))
            arrays, accessors = arrays + declared, accessors + functions
            bindings += [Binding(tensor, writable, page) for page in range(buffer.pages)]
        code = "\n\n".join(part.strip() for part in (accessors, *self.functions, declarations, main) if part.strip())
        code = "\n\n".join([*helpers_of(code), code])
        if "&status" in code:
            bindings.append(Binding(STATUS, writable=True))
            arrays += f"@group(0) @binding({len(bindings)}) var<storage, read_write> status: atomic<u32>;\n"
        if len(bindings) > self.caps.storage_buffers:
            shapes = ", ".join(guards.show(*tensor.shape) for tensor, _ in self._buffers)
            raise OutOfMemory(
                f"{name} needs {len(bindings)} bindings of {self.caps.binding_bytes:,} bytes for tensors of the "
                f"shapes {shapes}, and the device has {self.caps.storage_buffers}."
            )
        head = f"// {name}\n{self._directives(arrays + code)}\n{self._uniform()}\n{arrays}"
        return Launch(name, _indent(f"{head}\n{code}\n"), tuple(bindings), groups)

    def _directives(self, code: str) -> str:
        used = {
            "f16": "<f16" in code,
            "subgroups": "subgroup" in code and self.caps.subgroups_directive,
            "chromium_experimental_subgroup_matrix": "subgroup_matrix" in code,
        }
        return "".join(f"enable {name};\n" for name, needed in used.items() if needed)

    def _uniform(self) -> str:
        """The words that this shader reads, each padded out to the next."""
        slots = [0, *sorted(self._sizes)]
        lines = ["struct Sizes {"]
        for slot, following in zip(slots, [*slots[1:], slots[-1] + 1]):
            padding = f"@size({4 * (following - slot)}) " if following - slot > 1 else ""
            lines.append(f"{padding}n{slot}: u32,  // {self._sizes[slot]!r:.80}" if slot else f"{padding}zero: u32,")
        return "\n".join([*lines, "}", "@group(0) @binding(0) var<uniform> sizes: Sizes;"])


def _indent(code: str) -> str:
    """Indent by braces, so that the pieces of a shader need not know how deep they will lie."""
    lines, depth = [], 0
    for line in map(str.strip, code.split("\n")):
        lines.append(line and "  " * (depth - (line[0] == "}")) + line)
        if "{" in line or "}" in line:
            depth += line.count("{") - line.count("}")
    return "\n".join(lines)
