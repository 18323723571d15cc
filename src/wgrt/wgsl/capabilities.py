"""What a device can do. Kernels depend on this record, never on the name of a driver or a vendor."""

from __future__ import annotations

from dataclasses import dataclass

from wgrt.errors import OutOfMemory
from wgrt.ir import guards
from wgrt.ir.graph import Node


@dataclass(frozen=True)
class MatrixUnits:
    """Subgroup matrices of float16 that sum in float32."""

    edge: int  # of a square fragment
    lanes: int  # the size of the subgroup that holds one


@dataclass(frozen=True)
class Capabilities:
    """The defaults are those of core WebGPU with no features."""

    f16: bool = False
    subgroups: bool = False
    subgroups_directive: bool = True  # Tint and browsers need `enable subgroups;`, and naga refuses it
    matrix: MatrixUnits | None = None
    workgroup_bytes: int = 16384
    workgroup_threads: int = 256
    storage_buffers: int = 8
    binding_bytes: int = 128 << 20
    buffer_bytes: int = 256 << 20
    on_cpu: bool = False  # a software adapter, on which barriers are dear
    tuning: str = ""  # what `wgrt tune` measured, which `kernels.matmul.tiles` reads

    def pages(self, tensor: Node) -> int:
        """How many bindings it takes to reach the whole of a tensor."""
        pages = 1
        while not guards.decide(min(pages * self.binding_bytes, self.buffer_bytes) - tensor.nbytes):
            if pages * self.binding_bytes >= self.buffer_bytes:
                raise OutOfMemory(
                    f"{tensor.origin or 'the model'} needs a {tensor.dtype} tensor of shape "
                    f"{guards.show(*tensor.shape)}, but a buffer on this device holds {self.buffer_bytes:,} bytes."
                )
            pages += 1
        return pages
