"""Exports give the CPU provider's answers in Chromium. Unless a test says so, on default limits and no features."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from chromium import from_page, to_page
from generate import models
from helpers import assert_close, model, normal, reference
from networks import encoder, masked_attention, tokens


@pytest.mark.parametrize(("core", "profile"), [(True, "core"), (False, "software")])
def test_an_encoder_at_several_shapes_on_the_best_profile(site, core, profile):
    runs = [tokens(*shape) for shape in [(1, 7), (3, 33), (2, 1), (1, 7)]]
    done = site.check(encoder(1), *runs, core=core, profiles=["software", "core"], max_plans=1)
    assert done.profile == profile


def test_float16_needs_no_feature(site):
    shapes = {"q": (2, 2, 5, 16), "k": (2, 2, 7, 16), "v": (2, 2, 7, 3), "mask": (2, 1, 5, 7)}
    feeds = {name: normal(*shape, dtype=np.float16) for name, shape in shapes.items()}
    site.check(masked_attention("float16", 16, 3), feeds, tolerance=4e-3)


def test_convolutions_and_an_empty_batch(site):
    data = model(
        """(float[N, 3, H, W] x) => (y) {
            c = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, w)
            r = Relu(c)
            y = GlobalAveragePool(r)
        }""",
        w=normal(8, 3, 3, 3),
    )
    folder = site.export(data)
    site.check(data, {"x": normal(1, 3, 9, 12)}, {"x": normal(2, 3, 1, 5)}, folder=folder)
    assert site.run(folder, {"x": normal(0, 3, 4, 4)}).outputs[0]["y"].shape == (0, 8, 1, 1)


def test_wide_and_narrow_types_keep_every_bit(site):
    data = model("""(int64[N] a, bool[N] b, uint8[N] c) => (sum, flipped, doubled) {
        sum = Add(a, a)
        flipped = Not(b)
        doubled = Add(c, c)
    }""")
    a = np.array([2**61 + 1, -(2**53) - 1, 7, 0, -1])
    site.check(data, *({"a": a[:n], "b": a[:n] > 0, "c": np.uint8([200, 1, 2, 3, 99][:n])} for n in (5, 1, 3)))


def test_sizes_above_2_to_the_53_and_below_zero_are_exact(site):
    data = model(
        """(float[N] x) => (huge, quotient, remainder, tail) {
            n = Shape(x)
            scaled = Mul(n, big)
            huge = Add(scaled, one)
            less = Sub(n, ten)
            quotient = Div(less, four)
            remainder = Mod(less, four)
            tail = Slice(x, remainder, n)
        }""",
        big=[2**55 + 1],
        one=[1],
        ten=[10],
        four=[4],
    )
    site.check(data, *({"x": normal(n)} for n in (5, 7, 9, 23)))


def test_more_workgroups_than_one_dimension_holds(site):
    data = model("(float[N, 260] x) => (y) { y = ReduceMax<keepdims = 0>(x, last) }", last=[1])
    folder = site.export(data)
    got = site.script(
        folder,
        """const session = await InferenceSession.create(url), rows = 70000, data = new Float32Array(rows * 260);
        for (let row = 0; row < rows; row++) data[row * 260 + (row % 260)] = row + 1;
        const counts = [], pass = GPUComputePassEncoder.prototype, plain = pass.dispatchWorkgroups;
        pass.dispatchWorkgroups = function (x, y) { counts.push(y); plain.call(this, x, y); };
        const { y } = await session.run({ x: new Tensor("float32", data, [rows, 260]) });
        pass.dispatchWorkgroups = plain;
        await session.release();
        return [Math.max(...counts) > 1, y.data.every((x, row) => x === row + 1), y.size];""",
    )
    assert got == [True, True, 70000]


def test_a_weight_above_the_limit_of_a_buffer(site, tmp_path):
    rows = (257 << 20) // 1024
    table = np.zeros((rows, 256), np.float32)
    ids = np.array([0, 2**17 - 1, 2**17, 2**18 - 1, 2**18, rows - 1])  # at the ends of its three pages
    table[ids] = normal(len(ids), 256)
    folder = site.export(model("(int64[N] ids) => (y) { y = Gather(table, ids) }", table=table))
    np.testing.assert_array_equal(site.run(folder, {"ids": ids}).outputs[0]["y"], table[ids])


def test_a_result_above_the_limit_of_a_binding_needs_a_sample(site):
    data = model("(float[N, 1] x) => (y) { y = Add(x, row) }", row=np.arange(4096, dtype="f"))
    feeds = {"x": np.arange(8200, dtype="f")[:, None]}
    assert '--shape "x=8200,1"' in site.run(site.export(data), feeds).outputs[0]
    assert site.script(
        site.export(data, samples=[feeds]),
        """const session = await InferenceSession.create(url, { device: await coreDevice() });
        const { y } = await session.run(feeds(given));
        session.device.destroy();
        return y.size === 8200 * 4096 && y.data.every((x, k) => x === (k >> 12) + (k & 4095));""",
        given=to_page(feeds),
    )


def test_broadcasting_and_unequal_dimensions_of_one_name(site):
    data = model("(float[A] a, float[B] b) => (y) { y = Mul(a, b) }")
    site.check(data, *({"a": normal(m), "b": normal(n, seed=1)} for m, n in [(4, 4), (1, 5), (6, 1), (1, 1)]))
    data = model("(float[N] a, float[N] b) => (y) { y = Concat<axis = 0>(a, b) }")
    site.check(data, *({"a": normal(m), "b": normal(n)} for m, n in [(2, 3), (2, 2), (9, 4)]))
    data = model('(float["?", "?"] x) => (y) { y = Transpose(x) }')
    site.check(data, {"x": normal(2, 3)}, max_plans=1)


def test_nested_branches_go_every_way(site):
    data = model("""(float[N] x, bool c, bool d) => (float[?] y) {
        y = If(c) <then_branch = a () => (float[?] t) { t = Concat<axis = 0>(x, x) },
                   else_branch = b () => (float[?] e) {
            e = If(d) <then_branch = p () => (float[?] u) { u = Neg(x) },
                       else_branch = q () => (float[?] v) { v = Exp(x) }>
        }>
    }""")
    ways = [(True, True), (False, False), (False, True), (True, False), (False, False)]
    site.check(data, *({"x": normal(2 + k), "c": np.array(c), "d": np.array(d)} for k, (c, d) in enumerate(ways)))


def test_shapes_that_depend_on_the_data(site):
    data = model(
        """(float[N] x) => (places, picked) {
            positive = Greater(x, zero)
            places = NonZero(positive)
            picked = Compress(x, positive)
        }""",
        zero=np.float32(0),
    )
    site.check(data, {"x": normal(9)}, {"x": -np.ones(4, "f")}, {"x": np.ones(1, "f")}, {"x": normal(300)})


def test_values_that_the_plan_bakes_in_come_from_samples(site):
    data = model("(float[2, 3, 4] x, int64[1] axes) => (y) { y = ReduceSum(x, axes) }")
    runs = [{"x": normal(2, 3, 4), "axes": np.array([axis])} for axis in (1, -2)]
    folder = site.export(data, samples=runs)
    site.check(data, *runs, folder=folder)
    assert "export it again with --input" in site.run(folder, runs[0] | {"axes": np.array([-3])}).outputs[0]


def test_a_loop_with_a_growing_state_stops_by_count_or_condition(site):
    data = model(
        """(float[2] x, int64 trips, float limit) => (float[?] grown, float[?] sums) {
        go = Constant<value = bool {1}>()
        grown, sums = Loop(trips, go, x) <body = step (int64 i, bool g, float[?] s) => (bool m, float[?] t, float l1) {
            scaled = Mul(x, w)
            t = Concat<axis = 0>(s, scaled)
            l1 = ReduceL1<keepdims = 0>(t)
            m = Less(l1, limit)
        }>
    }""",
        w=normal(2),
    )
    cases = [(3, 1e9), (40, 1e9), (0, 1e9), (1000, 20.0), (1, 1e9)]
    site.check(data, *({"x": normal(2), "trips": np.array(n), "limit": np.array(end, "f")} for n, end in cases))


def test_a_loop_with_no_trip_count(site):
    data = model(
        """(float x) => (float y) {
        go = Less(x, limit)
        y = Loop("", go, x) <body = step (int64 i, bool g, float s) => (bool more, float t) {
            t = Add(s, s)
            more = Less(t, limit)
        }>
    }""",
        limit=np.float32(100),
    )
    site.check(data, *({"x": np.array(x, "f")} for x in (3, 200)))


def test_a_scan_whose_result_meets_its_input(site):
    data = model("""(float[3] s, float[T, 3] a) => (last, y) {
        last, all = Scan(s, a) <num_scan_inputs = 1, body = step (float[3] p, float[3] u) => (float[3] q, float[3] r) {
            q = Add(p, u)
            r = Tanh(q)
        }>
        y = Mul(all, a)
    }""")
    site.check(data, *({"s": normal(3), "a": normal(n, 3)} for n in (5, 1, 20)))


def test_loops_nest_and_hold_branches(site):
    data = model(
        """(float[2] x, int64 n) => (float[2] y) {
        y = Loop(n, "", x) <body = outer (int64 i, bool g, float[2] s) => (bool g2, float[2] t) {
            g2 = Identity(g)
            t = Loop(i, "", s) <body = inner (int64 j, bool h, float[2] u) => (bool h2, float[2] v) {
                h2 = Identity(h)
                early = Less(j, two)
                v = If(early) <then_branch = a () => (float[2] p) { p = Add(u, x) },
                               else_branch = b () => (float[2] q) { q = Neg(u) }>
            }>
        }>
    }""",
        two=2,
    )
    site.check(data, *({"x": normal(2), "n": np.array(n)} for n in (4, 0, 6)))


def test_a_sample_reaches_into_a_loop(site):
    data = model("""(float[2, 2] x, int64 n, int64[1] axes) => (float[2, 2] y) {
        y = Loop(n, "", x) <body = step (int64 i, bool g, float[2, 2] s) => (bool g2, float[2, 2] t) {
            g2 = Identity(g)
            sums = ReduceSum(s, axes)
            t = Sub(s, sums)
        }>
    }""")
    runs = [{"x": normal(2, 2), "n": np.array(n), "axes": np.array([1])} for n in (2, 5)]
    site.check(data, *runs, samples=runs[:1])


def test_random_numbers_are_new_in_each_run(site):
    folder = site.export(model("(float[N] x) => (y) { y = RandomUniformLike(x) }"))
    first, second = (outputs["y"] for outputs in site.run(folder, *[{"x": normal(1000)}] * 2).outputs)
    assert (first != second).mean() > 0.99
    assert abs(first.mean() - 0.5) < 0.06


def test_generating_with_the_cache_on_the_gpu(site):
    data, prompt = models.grouped(1), models.prompt_of(5)
    folder = site.export(data, profiles=["software"])
    steps = site.script(
        folder,
        """const session = await InferenceSession.create(url, { preferredOutputLocation: "gpu-buffer" });
        return generate(wgrt, session, feeds(first), 8);""",
        first=to_page(models.feeds_for(data, prompt)),
    )
    chosen = [step["token"] for step in steps]
    assert chosen == models.greedy(data, prompt, 8)
    (logits,) = reference(data).run(["logits"], models.feeds_for(data, prompt + chosen[:-1]))
    assert_close(from_page(steps[-1]["logits"])["logits"], logits[0, -1], 1e-4)
    # The steps after the first ran on the plan for one token of one prompt.
    plans = json.loads((folder / "model.json").read_text())["profiles"][0]["graphs"][0]
    used = [
        dict(plan["checks"][0]["expects"])
        for plan in plans
        if f"/{folder.name}/{plan['file']}" in site.server.requested
    ]
    assert [(x["in0_0"], x["in0_1"]) for x in used].count((1, 1)) == 1


def test_the_manuals_generation_loop(site):
    data, prompt = models.plain(1, positions=False), models.prompt_of(96)
    manual = (Path(__file__).parents[2] / "docs/browser.md").read_text()
    (loop,) = (code for code in re.findall(r"```js\n(.*?)```", manual, re.DOTALL) if "presents" in code)
    last = site.script(
        site.export(data, profiles=["software"]),
        f"""{{ let feeds = fromPython(Tensor, first);
        {loop.replace('"./llm"', "url")}
        return [Number(feeds.input_ids.data[0]), feeds["past_key_values.0.key"].location]; }}""",
        first=to_page(models.feeds_for(data, prompt)),
        prompt=prompt,
    )
    assert last == [models.greedy(data, prompt, 4)[-1], "gpu-buffer"]


def test_infinities_and_nans_that_wgsl_leaves_open(site):
    data = model("(float[N] x) => (half, logarithm) { half = Cast<to = 10>(x) logarithm = Log(x) }")
    x = np.float32([np.inf, 1, np.nan, 1, -np.inf, 1, 7e4, 1, 0, -1, 65519, 2])
    site.check(data, {"x": x}, {"x": x[:7]})


def test_the_products_of_the_software_profile(site):
    data = model(
        """(float[B, M, K] a, float[B, K, N] b, uint8[M, 20] bytes) => (plain, padded, exact) {
            plain = MatMul(a, b)
            wide_a = Pad(a, along_last)
            wide_b = Pad(b, along_middle)
            padded = MatMul(wide_a, wide_b)
            exact = MatMulInteger(bytes, codes)
        }""",
        along_last=[0, 0, 1, 0, 0, 2],
        along_middle=[0, 2, 0, 0, 1, 0],
        codes=np.int8(normal(20, 12) * 30),
    )
    runs = [
        {"a": normal(b, m, k), "b": normal(b, k, n), "bytes": np.uint8(abs(normal(m, 20)) * 50)}
        for b, m, k, n in [(2, 21, 7, 9), (1, 32, 16, 16), (3, 17, 1, 1)]
    ]
    assert site.check(data, *runs, core=False, profiles=["software", "core"], max_plans=1).profile == "software"
