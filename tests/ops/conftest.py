"""A test that takes `rng` draws its data from a generator with a seed of its own."""

import os
import zlib

import numpy as np
import pytest


@pytest.fixture
def rng(request):
    """Set WGRT_TEST_SEED to try other cases."""
    return np.random.default_rng([zlib.crc32(request.node.name.encode()), int(os.environ.get("WGRT_TEST_SEED", 0))])
