"""A custom ONNX operator: a median filter, made of a kernel and a sort. The picture shows its input and its output.

python examples/compute/custom_operator.py [PICTURE.png]
"""

import sys

import numpy as np
import onnx

import wgrt
from wgrt import compute

MODEL = """
<ir_version: 10, opset_import: ["" : 21, "example" : 1]>
denoise (float[H,W] noisy) => (float[H,?] both) {
    clean = example.Median<width = 3>(noisy)
    both = Concat<axis = 1>(noisy, clean)
}
"""

windows = compute.Kernel(
    """
    let offset = vec2i(i32(position[2]) / width, i32(position[2]) % width) - width / 2;
    let at = clamp(vec2i(i32(position[0]), i32(position[1])) + offset, vec2i(), vec2i(i32(grid[0]), i32(grid[1])) - 1);
    window = image[at.x, at.y];
    """,
    inputs={"image": np.float32},
    outputs={"window": np.float32},
    uniforms={"width": np.int32},
    name="windows",
)


def median(image, *, width: int):
    ordered = compute.sort(windows(image=image, width=width, grid=(*image.shape, width * width)))
    return ordered.at(-1, width * width // 2)


def speckled_rings():
    y, x = np.ogrid[-96:96, -80:80]
    rings = np.float32(0.5 + 0.4 * np.cos(np.hypot(x, y) / 5))
    chance = np.random.default_rng(0).random(rings.shape)
    return np.where(chance < 0.12, chance < 0.06, rings)


def draw():
    options = wgrt.SessionOptions()
    options.register_custom_operator("example", "Median", median)
    session = wgrt.InferenceSession(onnx.parser.parse_model(MODEL).SerializeToString(), options)
    return compute.texture(session.run(None, {"noisy": speckled_rings()})[0], "r32float")


if __name__ == "__main__":
    draw().save(sys.argv[1] if sys.argv[1:] else "custom_operator.png")
