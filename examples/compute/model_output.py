"""A model's output drawn with no trip through the host: a small random network gives the colour of each place.

python examples/compute/model_output.py [PICTURE.png]
"""

import sys

import numpy as np
import onnx
from onnx import numpy_helper

import wgrt
from wgrt import compute

MODEL = """
<ir_version: 10, opset_import: ["" : 21]>
painter (float[H,W,4] places) => (float[H,W,3] colours) {
    a = MatMul(places, first)
    b = Tanh(a)
    c = MatMul(b, second)
    d = Sin(c)
    e = MatMul(d, third)
    colours = Sigmoid(e)
}
"""

locate = compute.Kernel(
    """
    let here = 3 * (vec2f(f32(position[1]), f32(position[0])) - 0.5 * vec2f(f32(grid[1]), f32(grid[0]))) / f32(grid[0]);
    places = vec4f(here, length(here), 1);
    """,
    outputs={"places": "4f4"},
    name="locate",
)
paint = compute.Kernel("picture = vec4f(colours, 1);", inputs={"colours": "3f4"}, outputs={"picture": "rgba8unorm"})


def model():
    proto, rng = onnx.parser.parse_model(MODEL), np.random.default_rng(1)
    for name, shape in {"first": (4, 32), "second": (32, 32), "third": (32, 3)}.items():
        weights = rng.normal(0, 2 / shape[0] ** 0.5, shape).astype(np.float32)
        proto.graph.initializer.append(numpy_helper.from_array(weights, name))
    return proto.SerializeToString()


def draw():
    (colours,) = compute.run(wgrt.InferenceSession(model()), {"places": locate(grid=(192, 320))})
    return paint(colours=colours, picture=compute.texture((192, 320)))


if __name__ == "__main__":
    draw().save(sys.argv[1] if sys.argv[1:] else "model_output.png")
