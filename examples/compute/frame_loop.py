"""A frame loop: four independent kernels each move a ripple, and a fifth draws their sum.

    python examples/compute/frame_loop.py [PICTURE.png]

With no file to write it opens a window, for which rendercanvas needs a toolkit: pip install glfw
"""

import sys
import time

from wgrt import compute
from wgrt.compute import Kernel, Slot

ripple = Kernel(
    """
    let here = (vec2f(f32(position[1]), f32(position[0])) - 0.5 * vec2f(f32(grid[1]), f32(grid[0]))) / f32(grid[0]);
    let angle = 0.3 * seconds + 1.5708 * number;
    let source = vec2f(0.5 * cos(angle), 0.3 * sin(angle));
    height = sin(45 * distance(here, source) - 4 * seconds);
    """,
    outputs={"height": "f4"},
    uniforms={"seconds": "f4", "number": "f4"},
    name="ripple",
)
paint = Kernel(
    "frame = vec4f(mix(vec3f(0, 0.1, 0.3), vec3f(0.6, 1, 1), 0.5 + (a + b + c + d) / 8), 1);",
    inputs=dict.fromkeys("abcd", "f4"),
    outputs={"frame": "rgba8unorm"},
    name="paint",
)


@compute.routine(frame=Slot("rgba8unorm", "height", "width"), seconds="f4")
def pond(frame, seconds):
    a, b, c, d = (ripple(seconds=seconds, number=number, grid=frame.shape) for number in range(4))
    return paint(a=a, b=b, c=c, d=d, frame=frame)


def draw():
    return pond.bind(height=192, width=320, seconds=1).run()


def animate(canvas, clock=time.perf_counter):
    display, bound, start = compute.Display(canvas), pond.bind(height=1, width=1, seconds=0), clock()

    def next_frame():
        width, height = canvas.get_physical_size()
        bound.rebind(height=max(height, 1), width=max(width, 1), seconds=clock() - start)
        display.show(bound.run())

    canvas.request_draw(next_frame)


if __name__ == "__main__" and sys.argv[1:]:
    draw().save(sys.argv[1])
elif __name__ == "__main__":
    from rendercanvas.auto import RenderCanvas, loop

    window = RenderCanvas(title="wgrt", update_mode="continuous")
    animate(window)
    loop.run()
