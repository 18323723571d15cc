"""Every command in the manual runs."""

import re
import shlex
from pathlib import Path

import numpy as np
import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "command.md").read_text()
LINES = [line for block in re.findall(r"```sh\n(.*?)```", MANUAL, re.DOTALL) for line in block.splitlines()]


@pytest.mark.parametrize("line", [pytest.param(x, marks=[pytest.mark.network] * ("Xenova/" in x)) for x in LINES])
def test_example(line, wgrt, encoder):
    np.savez("feeds.npz", input_ids=[[1, 2, 3]], attention_mask=[[1, 1, 0]])
    np.save("ids.npy", [[1, 2, 3]])
    program, *arguments = shlex.split(line, comments=True)
    done = wgrt(*arguments)
    assert (program, done.status) == ("wgrt", 0) and done.out
    assert all(Path(name).stat().st_size for name in re.findall(r"(?:-o|--html|--trace) (\S+)", line))
