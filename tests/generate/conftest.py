import pytest

from wgrt.generate import Generator

_opened = {}


@pytest.fixture
def fresh(tmp_path, device):
    """A function from a model's bytes to a Generator that has not run yet."""

    def open_(data, providers=device):
        (tmp_path / "model.onnx").write_bytes(data)
        return Generator(tmp_path, providers)

    return open_


@pytest.fixture
def shared(tmp_path_factory, device):
    """The same, but tests share the Generator and so its plans. Each finds its cache empty."""

    def open_(data):
        if data not in _opened:
            path = tmp_path_factory.mktemp("model") / "model.onnx"
            path.write_bytes(data)
            _opened[data] = Generator(path, device)
        _opened[data]._idle.clear()
        return _opened[data]

    return open_
