"""Stable sorts: a bitonic network for short rows, a radix sort for long ones, and merging for a user's order."""

from wgrt.kernels.sort import choose, merge  # noqa: F401 (fills the registry)
