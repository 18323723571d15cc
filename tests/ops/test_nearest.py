import numpy as np
import pytest
from helpers import check, model


@pytest.mark.parametrize("rounding", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.parametrize("transform", ["asymmetric", "half_pixel", "pytorch_half_pixel", "align_corners"])
def test_nearest_takes_the_pixel_that_the_cpu_provider_takes_at_every_size(device, transform, rounding):
    data = model(f"""(float[1,N] x, int64[2] sizes) => (float[1,?] y) {{
        y = Resize<mode = "nearest", nearest_mode = "{rounding}", coordinate_transformation_mode = "{transform}">(
            x, "", "", sizes)
    }}""")
    pairs = [(n, m) for n in range(2, 30) for m in range(2, 30) if n != m]
    check(data, *({"x": np.arange(n, dtype="f")[None], "sizes": np.array([1, m])} for n, m in pairs), providers=device)
