"""Running totals: of any lines, and of a few very long ones in one pass."""

from wgrt.kernels.scan import lines  # noqa: F401 (fills the registry)
