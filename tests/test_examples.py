import runpy
from pathlib import Path

import numpy as np
import pytest
from helpers import reference

import wgrt


@pytest.mark.network
def test_real_embeddings_match_the_cpu_provider(capsys):
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "embeddings.py"))
    path, sentences = example["download"]("onnx/model.onnx"), example["SENTENCES"]
    got, want = (example["embed"](session, sentences) for session in (wgrt.InferenceSession(path), reference(path)))
    assert np.linalg.norm(got - want) <= 1e-4 * np.linalg.norm(want)

    example["main"](sentences)
    closest = capsys.readouterr().out.splitlines()[1]
    assert closest.endswith(f"{sentences[0]}  |  {sentences[1]}")
    assert float(closest.split()[0]) == pytest.approx(want[0] @ want[1], abs=1e-3)
