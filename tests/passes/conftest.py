import pytest


@pytest.fixture(autouse=True)
def _kernels_as_the_passes_made_them(unchained):
    pass
