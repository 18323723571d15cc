"""Chains of views, composed into one index map, against NumPy's."""

import math
import random

import numpy as np
import pytest

from wgrt.ir import dtypes, fold, graph, views
from wgrt.ir.evaluate import evaluate


def another_view(rng, node, array):
    axis = rng.randrange(array.ndim)
    length = array.shape[axis]
    match rng.choice(["transpose", "reshape", "reshape", "narrow", "pad", "broadcast"]):
        case "transpose":
            order = rng.sample(range(array.ndim), array.ndim)
            return views.transpose(node, order), array.transpose(order)
        case "reshape":
            shape = []
            for _ in range(rng.randint(0, 3)):
                shape.append(math.gcd(array.size // math.prod(shape), rng.choice([2, 3, 4, 6, 10])))
            shape.insert(rng.randint(0, len(shape)), array.size // math.prod(shape))
            return views.reshape(node, tuple(shape)), array.reshape(shape)
        case "narrow":
            step = rng.choice([1, 2, -1, -3])
            taken = range(length)[rng.randrange(2) % length :][::step]
            return views.narrow(node, axis, taken[0], len(taken), step), array.take(taken, axis)
        case "pad":
            before, after, fill = rng.randint(0, 2), rng.randint(0, 2), rng.choice([-1, -2])
            padded = np.pad(
                array, [(before, after) if k == axis else (0, 0) for k in range(array.ndim)], constant_values=fill
            )
            index = [x - before * (k == axis) for k, x in enumerate(graph.axes(padded.shape))]
            bounds, filler = [(index[axis], length)], fold.constant(fill, dtypes.I32)
            return views.view(node, padded.shape, index, bounds=bounds, fill=filler), padded
    return views.broadcast(node, (2, *array.shape)), np.broadcast_to(array, (2, *array.shape))


@pytest.mark.parametrize("seed", range(3))
def test_a_chain_of_views_reads_what_numpy_reads(seed):
    rng = random.Random(seed)
    for _ in range(100):
        shape = tuple(rng.choices([1, 2, 3, 4, 5, 6, 8], k=rng.randint(1, 4)))
        node = source = graph.Input(shape, dtypes.I32, (), "x")
        array = start = np.arange(math.prod(shape), dtype=np.int32).reshape(shape)
        for _ in range(rng.randint(2, 6)):
            node, array = another_view(rng, node, array)
        np.testing.assert_array_equal(evaluate(node, {source: start}), array, strict=True)
        if isinstance(node, graph.View) and node.inverse is not None and node.args[0] is source:
            result = graph.Input(node.shape, dtypes.I32, (), "y")
            np.testing.assert_array_equal(evaluate(views.undo(node, result), {result: array}), start)


def test_splitting_heads_and_joining_them_again_is_no_view_at_all():
    x = graph.Input((2, 7, 24), dtypes.F32, (), "x")
    heads = views.transpose(views.reshape(x, (2, 7, 3, 8)), [0, 2, 1, 3])
    assert views.reshape(views.transpose(heads, [0, 2, 1, 3]), x.shape) is x
