"""The manual's code and the examples run, and give what they are said to."""

import re
import runpy
from pathlib import Path

import numpy as np
from helpers import reference
from numpy.lib.stride_tricks import sliding_window_view
from rendercanvas.offscreen import RenderCanvas

ROOT = Path(__file__).parents[2]


def example(name):
    return runpy.run_path(str(ROOT / "examples" / "compute" / f"{name}.py"))


def places(height, width):
    """Of each pixel from the centre, as complex numbers."""
    y, x = np.mgrid[:height, :width]
    return x - width / 2 + 1j * (y - height / 2)


def assert_shows(picture, colours):
    """Rounding to a byte may go either way."""
    assert np.abs(np.asarray(picture)[..., :3] - 255 * colours).max() < 1


def test_the_manual_prints_what_it_says(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "".join(re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "compute.md").read_text(), re.DOTALL))
    exec(code, {})
    said = re.findall(r"print\(.*\)  # (.*)", code)
    assert len(said) > 10
    assert capsys.readouterr().out.splitlines() == said


def test_first_kernel():
    z, steps = (places(192, 320) + 0.5 + 0.5j) / 100, np.zeros((192, 320))
    for _ in range(20):  # points that stay longer are too sensitive to rounding
        inside = abs(z) < 2
        z, steps = np.where(inside, z * z + (-0.8 + 0.16j), z), steps + inside
    green = np.asarray(example("first_kernel")["draw"]())[..., 1]
    assert np.mean(np.minimum(np.rint(green / 255 * 200), 20) == steps) > 0.999


def test_custom_operator():
    program = example("custom_operator")
    noisy = program["speckled_rings"]()
    clean = np.median(sliding_window_view(np.pad(noisy, 1, "edge"), (3, 3)), (2, 3))
    np.testing.assert_array_equal(program["draw"](), np.hstack([noisy, clean]))


def test_frame_loop():
    canvas = RenderCanvas(size=(64, 48))
    example("frame_loop")["animate"](canvas, clock=iter([5, 5, 5.5]).__next__)
    for seconds, size in (0, (64, 48)), (0.5, (30, 40)):
        canvas.set_logical_size(*size)
        angles = 0.3 * seconds + 1.5708 * np.arange(4)
        distances = abs(places(*size[::-1])[..., None] / size[1] - 0.5 * np.cos(angles) - 0.3j * np.sin(angles))
        level = 0.5 + np.sin(45 * distances - 4 * seconds).sum(2, keepdims=True) / 8
        assert_shows(canvas.draw(), [0, 0.1, 0.3] + level * [0.6, 0.9, 0.7])
    canvas.close()


def test_model_output():
    program, z = example("model_output"), places(192, 320) / 64
    feeds = {"places": np.stack([z.real, z.imag, abs(z), np.ones(z.shape)], 2).astype("f4")}
    assert_shows(program["draw"](), reference(program["model"]()).run(None, feeds)[0])
