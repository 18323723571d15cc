from functools import partial

import numpy as np
import pytest
from helpers import context_of
from numpy.testing import assert_array_equal
from PIL import Image
from rendercanvas.offscreen import RenderCanvas

import wgrt
from wgrt import compute
from wgrt.compute import Kernel, Slot

BYTES = np.random.default_rng(0).integers(0, 256, (5, 7, 4), np.uint8)
FLOATS = BYTES.astype("f4") / 256
PIXELS = {
    "rgba8unorm": BYTES,
    "bgra8unorm": BYTES,
    "rgba16float": FLOATS.astype("f2"),
    "rgba32float": FLOATS,
    "r32float": FLOATS[..., 0],
}


@pytest.fixture
def texture(both_drivers):
    return partial(compute.texture, device_id=both_drivers[0][1]["device_id"])


@pytest.mark.parametrize("format", PIXELS)
def test_kernels_read_and_write_each_format(texture, both_drivers, format):
    transpose = Kernel("y = x[position[1], position[0]];", inputs={"x": format}, outputs={"y": format})
    call = partial(transpose, x=texture(PIXELS[format], format), y=texture((7, 6), format))
    if format == "bgra8unorm" and "bgra8unorm-storage" not in context_of(both_drivers).device.features:
        with pytest.raises(wgrt.InvalidArgument, match="Texture 'y' cannot be written"):
            call()
        return
    got = np.asarray(call())
    assert_array_equal(got[:, :5], PIXELS[format].swapaxes(0, 1), strict=True)
    assert not got[:, 5].any()  # from outside the input


def test_a_routine_allocates_a_texture_and_reads_it_back_as_a_tensor(put):
    draw = Kernel("y = x;", inputs={"x": "4f4"}, outputs={"y": "rgba8unorm"})
    read = Kernel("y = vec4u(round(x * 255));", inputs={"x": "rgba8unorm"}, outputs={"y": "4u1"})

    @compute.routine(x=Slot("4f4", "h", "w"), frame=Slot("rgba8unorm", "h", "w"))
    def both(x, frame):
        return read(x=draw(x=x, y=frame))

    bound = both.bind(x=put(BYTES / np.float32(255)))
    assert_array_equal(bound.run(), BYTES)
    assert_array_equal(bound["frame"], BYTES)


@pytest.mark.parametrize("format", ["rgba8unorm", "bgra8unorm", "r32float"])
def test_a_texture_covers_a_canvas(texture, both_drivers, format):
    opaque = np.dstack([BYTES[..., :3], np.full((5, 7), 255, "u1")])
    pixels, want = {
        "rgba8unorm": (opaque, opaque),
        "bgra8unorm": (opaque[..., [2, 1, 0, 3]], opaque),
        "r32float": (opaque[..., 0] / np.float32(255), opaque[..., [0, 0, 0, 3]]),
    }[format]
    canvas, picture = RenderCanvas(size=(7, 5)), texture(pixels, format)
    display = compute.Display(canvas, both_drivers[0][1]["device_id"])
    canvas.request_draw(lambda: display.show(picture))
    for _ in range(2):
        assert_array_equal(canvas.draw(), want)
    canvas.close()


def test_a_png_holds_the_pixels(tmp_path):
    compute.texture(BYTES).save(tmp_path / "picture.png")
    with Image.open(tmp_path / "picture.png") as picture:
        picture.verify()
    with Image.open(tmp_path / "picture.png") as picture:
        assert_array_equal(picture, BYTES)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: compute.texture((2, 2), "rgba8"), "Did you mean 'rgba8unorm'"),
        (lambda _: compute.texture((0, 2)), "height and a width"),
        (lambda _: compute.texture((2.5, 2)), "height and a width"),
        (lambda _: compute.texture(FLOATS), "'pixels' are float32"),
        (lambda x: x.save("picture.jpg"), r"must end in \.png"),
        (compute.reduce, "'x' is a texture"),
        (lambda x: Kernel("y = x;", inputs={"x": "4f4"}, outputs={"y": "4f4"})(x=x), "'x' has type rgba8unorm"),
        (lambda x: Kernel("y *= 2;", outputs={"y": "rgba8unorm"})(y=x), "cannot be read"),
        (lambda x: Kernel("y = vec4f();", outputs={"y": "rgba8unorm"})(grid=1), "needs the argument 'y'"),
    ],
)
def test_errors(call, message):
    with pytest.raises(wgrt.InvalidArgument, match=message):
        call(compute.texture(BYTES))
