from functools import partial

import pytest

from wgrt import compute


@pytest.fixture
def put(both_drivers):
    """Copies an array to each of the two devices that differ most."""
    return partial(compute.tensor, device_id=both_drivers[0][1]["device_id"])


@pytest.fixture
def put_once(device_named):
    """Copies an array to one device, on which the driver checks no bounds."""
    return partial(compute.tensor, device_id=device_named("dawn")[0][1]["device_id"])
