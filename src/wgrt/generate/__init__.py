"""Text generation from a language model, with its cache and its sampling on the GPU."""

from wgrt.generate.generator import Generator

__all__ = ["Generator"]
