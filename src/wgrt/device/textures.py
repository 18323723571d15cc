"""Textures, which take the place of a buffer in a slot, and the blit that puts one on a canvas."""

from __future__ import annotations

from typing import Any

import numpy as np

from wgrt.device.context import Context
from wgrt.device.pool import Buffer
from wgrt.device.tensor import DeviceTensor
from wgrt.errors import InvalidArgument

_TEXELS = {"rgba8unorm": "4u1", "bgra8unorm": "4u1", "rgba16float": "4f2", "rgba32float": "4f4", "r32float": "f4"}
# The dtype of a texture has one field, whose name no struct can have.
DTYPES = {name: np.dtype([(f"{name} texture", texel)]) for name, texel in _TEXELS.items()}
FORMATS = {dtype: name for name, dtype in DTYPES.items()}

# One triangle covers the target.
_BLIT = """
@group(0) @binding(0) var picture: texture_2d<f32>;

struct Corner { @builtin(position) position: vec4f, @location(0) place: vec2f }

@vertex fn corner(@builtin(vertex_index) k: u32) -> Corner {
  let place = 2.0 * vec2f(f32(k & 1u), f32(k >> 1u));
  return Corner(vec4f(2.0 * place.x - 1.0, 1.0 - 2.0 * place.y, 0.0, 1.0), place);
}

@fragment fn pixel(at: Corner) -> @location(0) vec4f {
  let size = textureDimensions(picture);
  return textureLoad(picture, min(vec2u(at.place * vec2f(size)), size - 1u), 0).CHANNELS;
}
"""
_ENTRY = {"binding": 0, "visibility": "FRAGMENT", "texture": {"sample_type": "unfilterable-float"}}


class _View(Buffer):
    """It has no size, which is how a bind group tells it from a buffer. It is its own lease."""

    def __init__(self, texture: Any) -> None:
        self.texture, self.gpu = texture, texture.create_view()
        self.handle, self.size, self.host = self.gpu._internal, 0, None

    @property
    def buffer(self) -> Buffer:
        return self


def can_write(texture: DeviceTexture) -> bool:
    return bool(texture.lease.texture.usage & texture.context.driver.api.TextureUsage.STORAGE_BINDING)


class DeviceTexture(DeviceTensor):
    """Its shape is the height and the width."""

    lease: Any

    @staticmethod
    def blank(context: Context, dtype: np.dtype, shape: tuple[int, ...]) -> DeviceTexture:
        most, format = context.device.limits["max-texture-dimension-2d"], FORMATS[dtype]
        if len(shape) != 2 or not all(isinstance(dim, int | np.integer) and 1 <= dim <= most for dim in shape):
            raise InvalidArgument(f"A texture's shape is a height and a width from 1 to {most}, not {list(shape)}.")
        shape = tuple(map(int, shape))
        writable = format != "bgra8unorm" or "bgra8unorm-storage" in context.device.features
        usage = "COPY_SRC|COPY_DST|TEXTURE_BINDING" + "|STORAGE_BINDING" * writable
        with context.working():
            view: Any = _View(context.device.create_texture(size=(*shape[::-1], 1), format=format, usage=usage))
        return DeviceTexture(context, view, dtype, shape)

    @staticmethod
    def around(context: Context, texture: Any) -> DeviceTexture:
        """A GPUTexture that another library made."""
        if texture._device is not context.device:
            raise InvalidArgument("The texture is of another device. Give that one to compute.open_device first.")
        is_plain = texture.dimension == "2d" and texture.size[2] == texture.mip_level_count == 1
        if texture.format not in DTYPES or not is_plain:
            raise InvalidArgument(f"The texture must be 2D, of one layer and one level, and {' or '.join(DTYPES)}.")
        with context.working():
            view: Any = _View(texture)
        return DeviceTexture(context, view, DTYPES[texture.format], (texture.height, texture.width))

    def _region(self) -> tuple[dict[str, Any], dict[str, int], tuple[int, ...]]:
        layout = {"offset": 0, "bytes_per_row": self.shape[1] * self.dtype.itemsize}
        return {"texture": self.lease.texture, "mip_level": 0, "origin": (0, 0, 0)}, layout, (*self.shape[::-1], 1)

    def write(self, source: np.ndarray | DeviceTensor) -> None:
        """`source` has the texture's shape and size."""
        texture, layout, size = self._region()
        array = source if isinstance(source, np.ndarray) else source.read()
        with self.context.working():
            self.context.device.queue.write_texture(texture, array.tobytes(), layout, size)

    def read(self) -> np.ndarray:
        with self.context.working():
            data = self.context.device.queue.read_texture(*self._region())
        return np.frombuffer(data, self.dtype).reshape(self.shape).copy()


def surface_of(canvas: Any, context: Context) -> Any:
    """What the device can draw on to fill a `rendercanvas` canvas. With Dawn, only a window has such a thing."""
    if context.driver.name == "wgpu":
        return canvas.get_context("wgpu")
    from rendercanvas.contexts.wgpucontext import WgpuContextToScreen  # type: ignore[import-untyped]

    class DawnWindow(WgpuContextToScreen):  # type: ignore[misc]
        """rendercanvas would ask wgpu for the surface."""

        def _create_wgpu_py_context(self) -> None:
            with context.working():
                self._wgpu_context = context.driver.api.gpu.get_canvas_context(self._present_info)

        def _rc_present(self, *, force_sync: bool = False) -> dict[str, Any]:
            with context.working():
                return super()._rc_present(force_sync=force_sync)

    try:
        return canvas.get_context(DawnWindow)._wgpu_context
    except (TypeError, RuntimeError):  # it presents only bitmaps, or was told to
        return None


class Blit:
    """Stretches textures over a surface."""

    def __init__(self, context: Context, surface: Any) -> None:
        self.context, self._surface, device = context, surface, context.device
        self._pipelines: dict[str, Any] = {}
        with context.working():
            # Texels are colours as they will be shown, so the target must not encode them again.
            self._format = surface.get_preferred_format(device.adapter).removesuffix("-srgb")
            surface.configure(device=device, format=self._format)
            self._layout = device.create_bind_group_layout(entries=[_ENTRY])

    def _pipeline(self, channels: str) -> Any:
        if channels not in self._pipelines:
            device = self.context.device
            module = device.create_shader_module(code=_BLIT.replace("CHANNELS", channels))
            self._pipelines[channels] = device.create_render_pipeline(
                layout=device.create_pipeline_layout(bind_group_layouts=[self._layout]),
                vertex={"module": module, "entry_point": "corner"},
                fragment={"module": module, "entry_point": "pixel", "targets": [{"format": self._format}]},
            )
        return self._pipelines[channels]

    def __call__(self, texture: DeviceTexture) -> None:
        device = self.context.device
        with self.context.working():
            target = {
                "view": self._surface.get_current_texture().create_view(),
                "load_op": "clear",
                "store_op": "store",
            }
            entries = [{"binding": 0, "resource": texture.lease.gpu}]
            encoder = device.create_command_encoder()
            drawing = encoder.begin_render_pass(color_attachments=[target])
            drawing.set_pipeline(self._pipeline("rgba" if texture.dtype[0].shape else "rrra"))
            drawing.set_bind_group(0, device.create_bind_group(layout=self._layout, entries=entries))
            drawing.draw(3)
            drawing.end()
            device.queue.submit([encoder.finish()])
