"""A real window on a virtual X server, and pygfx. Each takes over a process's toolkit or device, so gets its own."""

import os
import shutil
import subprocess

import numpy as np
import pytest
from helpers import python


@pytest.fixture(scope="module")
def screen(tmp_path_factory):
    """The name of an X display, and the file that holds its pixels."""
    program = os.environ.get("WGRT_TEST_XVFB") or shutil.which("Xvfb") or pytest.skip("Xvfb is not installed")
    folder = tmp_path_factory.mktemp("screen")
    command = [program, "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "200x200x24", "-fbdir", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        yield f":{int(server.stdout.readline())}", os.fspath(folder / "Xvfb_screen0")
        server.terminate()


@pytest.mark.parametrize("driver", ["dawn", "wgpu"])
def test_a_window_shows_a_texture_that_never_leaves_the_device(screen, driver):
    display, pixels = screen
    done = python(f"""
        import os, time
        os.environ["DISPLAY"] = {display!r}
        import glfw, numpy as np
        from rendercanvas.glfw import RenderCanvas
        from wgrt import compute

        compute.open_device(driver={driver!r})
        compute.Texture.numpy = None
        canvas, picture = RenderCanvas(size=(60, 40)), compute.texture((2, 2), "rgba32float")
        paint = compute.Kernel(
            "y = vec4f(f32(position[0]), f32(position[1]), blue, 1);",
            outputs={{"y": "rgba32float"}},
            uniforms={{"blue": "f4"}},
        )
        shown = compute.Display(canvas)
        glfw.set_window_pos(canvas._window, 0, 0)
        for blue, (width, height) in (0.2, (60, 40)), (0.6, (120, 150)):
            canvas.set_logical_size(width, height)
            canvas.request_draw(lambda: shown.show(paint(y=picture, blue=blue)))
            for _ in range(200):
                glfw.poll_events()
                canvas.force_draw()
                screen = np.fromfile({pixels!r}, "u1")[-200 * 200 * 4 :].reshape(200, 200, 4)
                corners = screen[[1, height - 2]][:, [1, width - 2], 2::-1]
                if (corners[..., 2] == round(255 * blue)).all():
                    break
                time.sleep(0.02)
            print(*corners.ravel())
        canvas.close()
    """)
    wanted = [[[[red, green, blue] for green in (0, 255)] for red in (0, 255)] for blue in (51, 153)]
    assert done.stdout.split() == [*map(str, np.ravel(wanted))], done.stderr
    assert done.returncode == 0


def test_pygfx_draws_what_a_session_and_a_kernel_wrote_on_its_device():
    done = python("""
        import numpy as np, onnx, pygfx as gfx, wgpu, wgrt
        from pygfx.renderers.wgpu import get_shared
        from pygfx.renderers.wgpu.engine.update import ensure_wgpu_object
        from rendercanvas.offscreen import RenderCanvas
        from wgrt import compute
        from wgrt.device import software

        software.announce_to_vulkan()  # so that pygfx finds it too, if there is no GPU
        renderer = gfx.renderers.WgpuRenderer(RenderCanvas(size=(8, 8)), pixel_scale=1, ppaa="none")
        compute.open_device(device=get_shared().device)
        usage = wgpu.TextureUsage.STORAGE_BINDING | wgpu.TextureUsage.TEXTURE_BINDING
        theirs = gfx.Texture(size=(2, 2, 1), dim=2, format="rgba8unorm", usage=usage)
        ours = compute.texture(ensure_wgpu_object(theirs))
        scene = gfx.Image(gfx.Geometry(grid=theirs), gfx.ImageBasicMaterial(clim=(0, 255)))
        camera = gfx.OrthographicCamera()
        camera.show_rect(-0.5, 1.5, -0.5, 1.5)

        graph = '<ir_version: 10, opset_import: ["" : 21]> m (float[2,2] x) => (float[2,2] y) { y = Neg(x) }'
        session = wgrt.InferenceSession(onnx.parser.parse_model(graph).SerializeToString())
        redden = compute.Kernel("y = vec4f(x, 0, 0, 1);", inputs={"x": "f4"}, outputs={"y": "rgba8unorm"})
        for x in [[-1, 0], [0, 0]], [[0, -1], [-1, -1]]:
            redden(x=compute.run(session, {"x": np.float32(x)})[0], y=ours)
            renderer.render(scene, camera)
            print(*renderer.snapshot()[6::-5, 1::5, 0].ravel())
    """)
    assert done.stdout.split("\n") == ["255 0 0 0", "0 255 255 255", ""], done.stderr
