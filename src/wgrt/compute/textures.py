"""Textures, and the ways to look at one: a canvas, a PNG file or a notebook."""

from __future__ import annotations

import os
import struct
import zlib
from pathlib import Path
from typing import Any

import numpy as np

from wgrt.compute.tensors import Tensor, device
from wgrt.device.textures import DTYPES, FORMATS, Blit, DeviceTexture, surface_of
from wgrt.errors import InvalidArgument
from wgrt.files import check_target, replacing
from wgrt.session.feeds import no_such


class Texture(Tensor):
    """A picture on the device. `np.asarray` gives `[height, width, channels]`, in the order of its format."""

    _array: DeviceTexture

    @property
    def format(self) -> str:
        return FORMATS[self.dtype]

    def numpy(self) -> np.ndarray:
        return self._array.read()[f"{self.format} texture"]

    def update_inplace(self, data: Any) -> None:
        pixels, texel = np.asarray(data), self.dtype[0]
        if (pixels.dtype, pixels.shape) != (texel.base, (*self.shape, *texel.shape)):
            raise InvalidArgument(
                f"The 'pixels' are {pixels.dtype} {list(pixels.shape)}, "
                f"but this {self.format} texture takes {texel.base} {[*self.shape, *texel.shape]}."
            )
        self._array.write(pixels)

    def reshape(self, *shape: int) -> Tensor:
        raise InvalidArgument("A texture cannot be reshaped.")

    def _bytes(self) -> np.ndarray:
        """Red, green, blue and alpha from 0 to 255. One channel is grey."""
        pixels = self.numpy()
        if pixels.ndim == 2:
            pixels = np.stack([pixels, pixels, pixels, np.ones_like(pixels)], 2)
        if pixels.dtype != np.uint8:
            pixels = np.rint(np.nan_to_num(pixels.astype(np.float32)).clip(0, 1) * 255).astype(np.uint8)
        return np.ascontiguousarray(pixels[..., [2, 1, 0, 3]] if self.format == "bgra8unorm" else pixels)

    def _repr_png_(self) -> bytes:
        (height, width), rows = self.shape, self._bytes().reshape(self.shape[0], -1)
        steps = np.diff(rows, axis=0, prepend=np.zeros_like(rows[:1]))  # PNG's filter 2: less the row above
        chunks = (
            b"IHDR" + struct.pack(">2I5B", width, height, 8, 6, 0, 0, 0),
            b"IDAT" + zlib.compress(np.insert(steps, 0, 2, axis=1).tobytes()),
            b"IEND",
        )
        framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
        return b"\x89PNG\r\n\x1a\n" + b"".join(framed)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a PNG file."""
        check_target(Path(path), [".png"])
        with replacing(Path(path)) as new:
            new.write_bytes(self._repr_png_())

    def __repr__(self) -> str:
        return f"Texture({self.format}, shape={self.shape})"


def texture(pixels: Any, format: str = "rgba8unorm", device_id: int = 0) -> Texture:
    """A copy of an array of pixels; or, given a tuple of the height and the width, a texture of zeros.

    A GPUTexture of the same device, such as one of pygfx, is used as it is.
    """
    if hasattr(pixels, "create_view"):
        return Texture(DeviceTexture.around(device(device_id), pixels))
    if format not in DTYPES:
        raise no_such("format", format, DTYPES)
    blank = isinstance(pixels, tuple)
    made = Texture(DeviceTexture.blank(device(device_id), DTYPES[format], pixels if blank else np.shape(pixels)[:2]))
    if not blank:
        made.update_inplace(pixels)
    return made


class Display:
    """Shows textures on a `rendercanvas` canvas. Make it before the canvas first draws."""

    def __init__(self, canvas: Any, device_id: int = 0) -> None:
        if not hasattr(canvas, "get_context"):
            raise InvalidArgument(f"Argument 'canvas' is a {type(canvas).__name__}, not a canvas of rendercanvas.")
        self._context = device(device_id)
        surface = surface_of(canvas, self._context)
        self._blit = Blit(self._context, surface) if surface else None
        self._bitmaps: Any = None if surface else canvas.get_context("bitmap")

    def show(self, picture: Texture) -> None:
        """Stretch a texture over the canvas. Call this in the canvas's draw function."""
        if not isinstance(picture, Texture) or picture._array.context is not self._context:
            raise InvalidArgument("Argument 'picture' must be a texture on the device of this display.")
        if self._blit:
            self._blit(picture._array)
        else:
            self._bitmaps.set_bitmap(picture._bytes())
