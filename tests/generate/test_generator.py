"""The Generator gives the tokens of the CPU provider, however it arranges the steps."""

import gc
from concurrent.futures import ThreadPoolExecutor
from itertools import islice

import numpy as np
import onnx
import pytest
from generate.models import CONTEXT, VOCABULARY, greedy, grouped, lookup, plain, presents, prompt_of
from helpers import assert_close, context_of
from onnx import TensorProto, helper

from wgrt.engine.plans import Plans
from wgrt.generate import generator as generator_module
from wgrt.generate import memory

both_exports = pytest.mark.parametrize("export", [plain, grouped])
COUNTING = np.roll(np.eye(VOCABULARY), 1, axis=1)


@pytest.fixture
def steps(monkeypatch):
    """The start and the length of each step that is run."""
    seen, run = [], Plans.run

    def spy(plans, feeds, *rest):
        seen.append(tuple(feeds["span"][:2].tolist()))
        return run(plans, feeds, *rest)

    monkeypatch.setattr(Plans, "run", spy)
    return seen


def assert_cache_is_right(generator, data):
    (kept,) = generator._idle
    (tokens,) = kept.held.tolist()
    for name, want in presents(data, tokens).items():
        assert_close(kept.tensors[name].read()[:, :, : len(tokens)], want, 1e-4)


@both_exports
def test_greedy_output(export, fresh, both_drivers, checked_accesses):
    generator = fresh(export(), both_drivers)
    for length in 7, 1, 2:
        tokens = list(generator.generate(prompt_of(length), 24))
        assert tokens == greedy(export(), prompt_of(length), 24)
        assert {type(token) for token in tokens} == {int}
        assert_cache_is_right(generator, export())


@both_exports
def test_a_step_reaches_the_fused_kernels_and_does_not_grow_with_the_cache(export, shared):
    generator, work = shared(export()), []
    for length in 20, 300:
        list(generator.generate(prompt_of(length), 2))
        *_, plans = generator._plans.values()
        stage = plans.replays[0]._stages[-1]
        active = next(reversed(stage._sized.values())).active
        work.append([(stage.stage.dispatches[number].name, *groups) for number, *groups in active])
    assert work[0] == work[1]
    assert [name for name, *_ in work[0]].count("attention decode") == 2


@both_exports
@pytest.mark.parametrize(
    ("length", "expected"), [(8, [(0, 8)]), (9, [(0, 8), (8, 1)]), (21, [(0, 8), (8, 8), (16, 5)])]
)
def test_a_prompt_goes_in_chunks(export, length, expected, shared, steps, monkeypatch):
    monkeypatch.setattr(generator_module, "CHUNK", 8)
    generator = shared(export())
    assert list(generator.generate(prompt_of(length), 3)) == greedy(export(), prompt_of(length), 3)
    assert steps == [*expected, (length, 1), (length + 1, 1)]
    assert_cache_is_right(generator, export())


@both_exports
@pytest.mark.parametrize("length", [memory.LEAST_CAPACITY + step for step in (-9, -2, -1, 1)])
def test_the_cache_grows_into_buffers_that_hold_anything(export, length, shared, monkeypatch):
    new = memory.Memory._new

    def spoiled(self, dtype, *shape):
        tensor = new(self, dtype, *shape)
        ones = np.full(tensor.nbytes, 255, np.uint8)  # NaN as floats
        tensor.context.transfers.upload(ones, tensor.lease.buffer)
        return tensor

    monkeypatch.setattr(memory.Memory, "_new", spoiled)
    generator = shared(export())
    assert list(generator.generate(prompt_of(length), 14)) == greedy(export(), prompt_of(length), 14)
    assert_cache_is_right(generator, export())


@both_exports
def test_a_turn_runs_only_what_is_new(export, shared, steps):
    generator, first = shared(export()), prompt_of(9)
    second = first + list(generator.generate(first, 5)) + prompt_of(4)
    edited = [*second[:6], (second[6] + 1) % VOCABULARY, *second[7:]]
    for prompt, step in (second, (13, 5)), (second, (17, 1)), (edited, (6, 12)), (edited[:3], (2, 1)):
        steps.clear()
        assert list(generator.generate(prompt, 5)) == greedy(export(), prompt, 5)
        assert steps[0] == step
        assert_cache_is_right(generator, export())


@pytest.mark.parametrize(
    "data",
    [plain, grouped, lambda: plain(hidden=-np.inf), lambda: grouped(biased=True)],
    ids=["plain", "grouped", "mask of infinities", "grouped with a bias"],
)
def test_a_batch_of_unequal_prompts_equals_single_runs(data, shared, monkeypatch):
    monkeypatch.setattr(generator_module, "CHUNK", 8)
    prompts = [prompt_of(length) for length in (5, 13, 1)]
    rows = zip(*shared(data()).generate(prompts, 10))
    assert list(map(list, rows)) == [greedy(data(), prompt, 10) for prompt in prompts]


@both_exports
def test_the_cache_of_a_batch_grows(export, shared):
    prompts = [prompt_of(length) for length in (memory.LEAST_CAPACITY - 4, 3, 40)]
    rows = zip(*shared(export()).generate(prompts, 8))
    assert list(map(list, rows)) == [greedy(export(), prompt, 8) for prompt in prompts]


def test_a_batch_as_an_array_and_a_model_without_positions(shared):
    data, prompts = plain(positions=False), np.uint8([prompt_of(4), prompt_of(4, seed=1)])
    rows = zip(*shared(data).generate(prompts, 6))
    assert list(map(list, rows)) == [greedy(data, prompt, 6) for prompt in prompts.tolist()]


def test_a_merged_decoder_takes_the_branch_that_fits(fresh):
    proto = onnx.load_from_string(lookup(COUNTING, ", bool[1] use_cache_branch"))
    proto.graph.node.pop()
    result = [helper.make_tensor_value_info("kept", TensorProto.FLOAT, None)]
    branches = {
        name: helper.make_graph([helper.make_node("Concat", parts, ["kept"], axis=2)], name, [], result)
        for name, parts in (("then_branch", ["past", "new"]), ("else_branch", ["new"]))
    }
    proto.graph.node.append(helper.make_node("If", ["use_cache_branch"], ["present"], **branches))
    generator = fresh(proto.SerializeToString())
    assert list(generator.generate([7, 3], 4)) == [4, 5, 6, 7]
    assert generator._idle[0].tensors["past"].read().ravel()[:5].tolist() == [7, 3, 4, 5, 6]


def test_a_model_that_asks_how_many_logits_to_keep(fresh):
    assert list(fresh(lookup(COUNTING, ", int64 num_logits_to_keep")).generate([7, 3], 2)) == [4, 5]


def test_stop_ids(shared):
    generator = shared(lookup(COUNTING))
    assert list(generator.generate([9, 3], stop_ids=[9, 30])) == [4, 5, 6, 7, 8]
    assert list(generator.generate([3], stop_ids=np.array([4]))) == []
    assert list(generator.generate([[1, 3], [9, 5]], stop_ids={7})) == [[4, 6], [5, None], [6, None]]
    assert list(generator.generate([3], 0)) == []


def test_generation_ends_when_the_context_is_full(shared):
    generator, prompt = shared(grouped()), prompt_of(CONTEXT - 2)
    assert generator.context_length == CONTEXT
    assert list(generator.generate(prompt, 100)) == greedy(grouped(), prompt, 3)
    assert len(list(generator.generate(prompt_of(CONTEXT), 100))) == 1
    assert generator._idle[0].capacity <= CONTEXT + 2


def test_overlapping_iterators(shared):
    generator, prompts = shared(grouped()), [prompt_of(6), prompt_of(6)[:4], prompt_of(9)]
    list(generator.generate(prompts[0], 3))
    rows = zip(*zip(*(generator.generate(prompt, 12) for prompt in prompts)))
    assert list(map(list, rows)) == [greedy(grouped(), prompt, 12) for prompt in prompts]


def test_threads(shared):
    generator, prompts = shared(grouped()), [prompt_of(length) for length in range(2, 8)]
    with ThreadPoolExecutor(3) as pool:
        rows = list(pool.map(lambda prompt: list(generator.generate(prompt, 12)), prompts))
    assert rows == [greedy(grouped(), prompt, 12) for prompt in prompts]


def test_an_abandoned_iterator_leaves_its_cache(shared, steps):
    generator, prompt = shared(grouped()), prompt_of(6)
    prompt += islice(generator.generate(prompt, 100), 5)
    generator.generate(prompt_of(3))  # never started
    steps.clear()
    assert list(generator.generate([*prompt, 1], 6)) == greedy(grouped(), [*prompt, 1], 6)
    assert steps[0][0] >= 10


def test_device_memory_is_flat_apart_from_the_cache(fresh, fresh_device, tmp_path):
    providers = fresh_device()
    generator, context = fresh(lookup(COUNTING), providers), context_of(providers)
    held = []
    for number, token in enumerate(generator.generate([0], 2000, repetition_penalty=1.5), 1):
        assert token == number % VOCABULARY
        held.append(sum(pool.bytes for pool in context.pools))
    (kept,) = generator._idle
    cache = sum(tensor.nbytes for tensor in kept.tensors.values())
    # The tokens also pass through one buffer on the way up and one on the way down, for each size of the cache.
    assert max(held) - held[100] <= 4 * cache


@both_exports
def test_repeated_calls_take_no_more_memory(export, fresh, fresh_device):
    providers = fresh_device()
    generator, held = fresh(export(layers=1), providers), []
    for seed in range(5):
        list(generator.generate(prompt_of(9, seed), 40))
        gc.collect()
        held.append(context_of(providers).storage.bytes)
    assert len(set(held[1:])) == 1


@both_exports
def test_ways_of_sampling_share_the_weights(export, fresh):
    generator = fresh(export(layers=1))
    list(generator.generate([1, 2], 2))
    before = len(generator._weights)
    list(generator.generate([3, 4], 2, temperature=1.0))
    assert len(generator._weights) == before


@pytest.mark.parametrize("export", [plain, grouped])
def test_a_later_generator_takes_its_plans_from_the_disk_cache(export, fresh, tmp_path, monkeypatch):
    monkeypatch.setenv("WGRT_CACHE", str(tmp_path / "cache"))

    def outputs():
        generator = fresh(export())
        ways = {}, {"temperature": 50.0, "top_k": 5, "seed": 0}
        return [list(generator.generate(prompt_of(5), 4, **way)) for way in ways]

    first = outputs()
    assert first[0] != first[1]
    monkeypatch.setattr("wgrt.engine.compiler.compile_model", lambda *_: pytest.fail("it compiled"))
    assert outputs() == first
