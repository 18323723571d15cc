"""Run a program that knows nothing of wgrt twice: as it is, and under `wgrt exec`. Show how far the results differ.

    python examples/clients/compare.py examples/clients/with_magika.py ...

A program prints its results as the last line of its output, as a JSON object of lists.
"""

import json
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

TOLERANCE = 1e-4


def results(*command, **variables):
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"} | variables
    output = subprocess.run([sys.executable, *command], env=environment, stdout=subprocess.PIPE, check=True).stdout
    return {name: np.array(values) for name, values in json.loads(output.splitlines()[-1]).items()}


def difference(got, want):
    """Of floats, relative and in the L2 norm. Anything else is equal or is not."""
    if got.shape == want.shape and want.dtype.kind == "f":
        return np.linalg.norm(got - want) / np.linalg.norm(want)
    return 0.0 if np.array_equal(got, want) else np.inf


def compare(program):
    """The results with ONNX Runtime, and the difference of each with wgrt."""
    want = results(program)
    with TemporaryDirectory() as folder:
        got = results("-m", "wgrt", "exec", program, WGRT_SHADER_FOLDER=folder)
        if not any(Path(folder).iterdir()):
            raise RuntimeError(f"{program} ran nothing on the GPU.")
    return want, {name: difference(got[name], want[name]) for name in want}


if __name__ == "__main__":
    same = True
    for path in sys.argv[1:]:
        truth, differences = compare(path)
        for name, amount in differences.items():
            print(f"{Path(path).stem}: {name} {list(truth[name].shape)} differ by {amount:.1e}")
            same &= amount <= TOLERANCE
    sys.exit(0 if same else 1)
