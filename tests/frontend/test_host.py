import numpy as np
from helpers import check, kernels_run, model

import wgrt


def test_float64_runs_on_the_host_between_kernels_and_is_listed(both_drivers):
    data = model(
        """(float[N,3] x, double[N,3] d) => (float[N,3] y, double[N] sums, double[N,3] same) {
        a = Exp(x)
        wide = Cast<to = 11>(a)
        moved = Add(wide, big)
        back = Sub(moved, big)
        narrow = Cast<to = 1>(back)
        y = Sqrt(narrow)
        sums = ReduceSum<keepdims = 0>(d, axes)
        same = Identity(d)
    }""",
        big=np.float64(1e9),
        axes=np.array([1]),
    )
    rng = np.random.default_rng(0)
    runs = [{"x": rng.standard_normal((n, 3), "f"), "d": rng.standard_normal((n, 3)) + 1e12} for n in (4, 0, 9)]
    session = check(data, *runs, providers=both_drivers)
    _, sums, same = session.run(None, runs[0])
    np.testing.assert_array_equal(sums, runs[0]["d"].sum(1))
    assert not np.shares_memory(same, runs[0]["d"])
    assert kernels_run(session, runs[0]) == ["map", "map"]
    assert any("'narrow'" in line and "NumPy" in line for line in session.get_host_steps())


def test_strings_are_compared_and_picked(device):
    data = model("""(string[N] words, string[1] wanted, int64[2] at) => (float[N] hits, string[2] picked) {
        same = Equal(words, wanted)
        hits = Cast<to = 1>(same)
        picked = Gather(words, at)
    }""")
    feeds = {"words": np.array(["a", "ü", "a"]), "wanted": ["a"], "at": np.array([1, -1])}
    hits, picked = wgrt.InferenceSession(data, providers=device).run(None, feeds)
    assert hits.tolist() == [1, 0, 1]
    assert picked.tolist() == ["ü", "a"]
