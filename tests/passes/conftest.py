import pytest

from wgrt.kernels.chain import join


@pytest.fixture(autouse=True)
def unchained(monkeypatch):
    """Models as small as these would run as a few chains, which hide what the passes made."""
    monkeypatch.setattr(join, "MAX_STEPS", 1)
