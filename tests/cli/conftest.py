import json
import sys
from dataclasses import dataclass

import numpy as np
import pytest
from helpers import model, normal

from wgrt.cli.main import main
from wgrt.device.context import context


@dataclass
class Done:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out, parse_constant=pytest.fail)


@pytest.fixture(scope="module")
def default_device():
    """Held, so that each command does not open it again."""
    return context()


@pytest.fixture
def wgrt(default_device, capsys, monkeypatch, tmp_path):
    """The command, in this process and in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["wgrt", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Done(stop.value.code or 0, *capsys.readouterr())

    return command


@pytest.fixture
def encoder(tmp_path):
    """Writes model.onnx, which embeds tokens, and gives the same function in NumPy."""
    table, weight = normal(50, 8), normal(8, 4)
    graph = """(int64[batch, sequence] input_ids, int64[batch, sequence] attention_mask)
        => (float[batch, sequence, 4] hidden, float[batch, 4] embedding) {
        rows = Gather(table, input_ids)
        product = MatMul(rows, weight)
        hidden = Tanh(product)
        mask = Cast<to = 1>(attention_mask)
        column = Unsqueeze(mask, two)
        masked = Mul(hidden, column)
        embedding = ReduceSum<keepdims = 0>(masked, one)
    }"""
    (tmp_path / "model.onnx").write_bytes(model(graph, table=table, weight=weight, one=[1], two=[2]))
    return lambda ids, mask: (np.tanh(table[ids] @ weight) * np.array(mask, "f4")[..., None]).sum(-2)
