"""A first kernel: one thread for each pixel of a Julia set.

python examples/compute/first_kernel.py [PICTURE.png]
"""

import sys

from wgrt import compute

julia = compute.Kernel(
    """
    let place = vec2f(f32(position[1]), f32(position[0])) + 0.5;
    var z = (place - 0.5 * vec2f(f32(grid[1]), f32(grid[0]))) * 3.2 / f32(grid[1]);
    var steps = 0.0;
    for (; steps < 200 && dot(z, z) < 4; steps += 1) {
        z = vec2f(z.x * z.x - z.y * z.y, 2 * z.x * z.y) + c;
    }
    let glow = steps / 200;
    picture = vec4f(sqrt(glow), glow, 0.25 + 0.5 * glow * glow, 1);
    """,
    outputs={"picture": "rgba8unorm"},
    uniforms={"c": "2f4"},
    name="julia",
)


def draw():
    return julia(picture=compute.texture((192, 320)), c=(-0.8, 0.16))


if __name__ == "__main__":
    draw().save(sys.argv[1] if sys.argv[1:] else "first_kernel.png")
