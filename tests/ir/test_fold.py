"""Arithmetic on shapes is solved while compiling."""

import numpy as np
from helpers import check, kernels_run, model, normal


def test_an_exporters_shape_chain_costs_no_kernel_and_no_plan(device):
    data = model(
        """(float[B, T, 12] x) => (float[B, 3, T, 4] y) {
            shape = Shape(x)
            lead = Slice(shape, zero, two)
            width = Gather(shape, two)
            head = Div(width, three)
            wanted = Concat<axis = 0>(lead, three, head)
            unset = Equal(wanted, minus_one)
            chosen = Where(unset, three, wanted)
            heads = Reshape(x, chosen)
            y = Transpose<perm = [0, 2, 1, 3]>(heads)
        }""",
        zero=[0],
        two=[2],
        three=[3],
        minus_one=[-1],
    )
    runs = [{"x": normal(b, t, 12)} for b, t in [(2, 5), (1, 1), (3, 3)]]
    session = check(data, *runs, providers=device)
    assert kernels_run(session, runs[0]) == ["map"]
    assert len(session._plans.replays) == 1


def test_sizes_as_numbers_keep_the_meaning_of_their_type(device):
    data = model(
        """(float[N] x) => (int64[1] quotient, int64[1] modulus, int64[1] huge, int32[1] wrapped, float[1] real,
                            bool[1] nonzero, uint32[1] unsigned, int64[1] widened, int8[1] byte) {
            n = Shape(x)
            less = Sub(n, five)
            quotient = Div(less, three)
            modulus = Mod(less, three)
            huge = Mul(less, big)
            wrapped = Cast<to = 6>(huge)
            real = Cast<to = 1>(huge)
            nonzero = Cast<to = 9>(less)
            unsigned = Cast<to = 12>(less)
            widened = Cast<to = 7>(wrapped)
            byte = Cast<to = 3>(n)
        }""",
        five=[5],
        three=[3],
        big=[2**33 + 7],
    )
    check(data, *({"x": np.zeros(n, np.float32)} for n in (9, 1, 5, 300, 0)), providers=device)
