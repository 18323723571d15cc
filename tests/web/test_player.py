"""The player's API, and how it fails."""

import gzip
import json
import re
import shutil
from importlib.resources import files

import numpy as np
import pytest
from helpers import model
from playwright.sync_api import expect

LOOKUP = model(
    """(int64[batch, length] ids, float[2] x) => (float[batch, length, 2] y, float[2] z) {
        rows = Gather(table, ids)
        y = Add(rows, x)
        z = Neg(x)
    }""",
    table=np.arange(800, dtype="f").reshape(400, 2),
)
GOOD = """const ids = new Tensor("int64", [3, 1], [1, 2]), x = new Tensor("float32", [10, 20]);"""
Y = [16, 27, 12, 23]


@pytest.fixture(scope="module")
def lookup(site):
    return site.export(LOOKUP)


@pytest.fixture
def script(site, lookup):
    """Run a script that sees `ids`, `x` and a `session` with these options."""
    return lambda body, options="{}": site.script(
        lookup, f"{GOOD} const session = await InferenceSession.create(url, {options}); {body}"
    )


@pytest.fixture
def copy(site, lookup, request):
    """An export that a test may damage."""
    return shutil.copytree(lookup, site.root / f"copy{abs(hash(request.node.name))}")


def test_the_player_is_at_most_15_kb_gzipped():
    assert len(gzip.compress(files("wgrt.web").joinpath("player/wgrt.js").read_bytes(), 6)) <= 15_000


def test_the_declarations_name_what_the_player_has(script):
    declared = files("wgrt.web").joinpath("player/wgrt.d.ts").read_text()
    members = script("""const own = (x) => Object.getOwnPropertyNames(x).filter((name) => name !== "constructor");
        const all = (x) => [...own(x), ...own(x.constructor.prototype), ...own(x.constructor).slice(3)];
        return { Tensor: all(x), InferenceSession: all(session) };""")
    for name, body in re.findall(r"^export class (\w+)(.*?)^}", declared, re.MULTILINE | re.DOTALL):
        assert set(re.findall(r"^  (?:static |readonly )?(?!constructor)(\w+)[(<:]", body, re.M)) == set(
            members.pop(name)
        )
    assert not members


def test_names_outputs_and_fetches(script):
    assert script("""const { y } = await session.run({ x, ids }), only = await session.run({ x, ids }, ["z"]);
        const { inputNames, outputNames, inputMetadata } = session;
        return [inputNames, outputNames, inputMetadata[0].shape, y.type, y.dims, [...y.data], Object.keys(only)];
    """) == [["ids", "x"], ["y", "z"], ["batch", "length"], "float32", [1, 2, 2], Y, ["z"]]


def test_progress_reaches_the_bytes_that_were_fetched(site, lookup, script):
    site.server.requested.clear()
    seen = script("return seen;", "{ onProgress: ((seen) => (x) => seen.push(x))((globalThis.seen = [])) }")
    parts = [path for path in site.server.requested if "/parts/" in path]
    total = sum((site.root / path[1:]).stat().st_size for path in parts)
    assert len(parts) == len(set(parts))
    assert {x["total"] for x in seen} == {total} == {seen[-1]["loaded"]}


def test_a_browser_downloads_nothing_that_is_only_for_other_adapters(site):
    folder = site.export(
        model("(float[N, 64] x) => (y) { y = Softmax(x) }"), profiles=["subgroups-f16", "subgroups", "core"]
    )
    site.server.requested.clear()
    site.script(folder, "await InferenceSession.create(url, { device: await coreDevice() });")
    fetched = "".join((site.root / path[1:]).read_text() for path in site.server.requested if "/parts/" in path)
    assert "workgroupBarrier" in fetched
    assert "subgroup" not in fetched


def test_tensors_stay_on_the_gpu_and_outlive_later_runs_and_their_session(script):
    assert script(
        """const first = await session.run({ ids, x }), second = await session.run({ ids, x: first.z });
        const other = await InferenceSession.create(url), third = await other.run({ ids, x: second.z });
        await session.release();
        const read = async (tensor) => [...(await tensor.getData())];
        return [first.z.location, first.y.location, first.z.gpuBuffer instanceof GPUBuffer, await read(first.z),
            await read(second.z), [...third.y.data], await refusal(() => first.z.data)];""",
        """{ preferredOutputLocation: { z: "gpu-buffer" } }""",
    ) == [
        "gpu-buffer",
        "cpu",
        True,
        [-10, -20],
        [10, 20],
        Y,
        "This tensor is on the GPU. Use `await tensor.getData()`.",
    ]


def test_overlapping_runs_take_their_inputs_when_they_are_called(script):
    assert script(
        """const { z } = await session.run({ ids, x }), runs = [session.run({ ids, x: z })];
        z.dispose();
        for (const k of [1, 2, 3]) runs.push(session.run({ ids, x: (x.data.fill(k), x) }));
        const released = session.release();
        const results = await Promise.all(runs.map(async (run) => (await (await run).z.getData())[0]));
        await released;
        return [results, await refusal(() => session.run({ ids, x }))];""",
        """{ preferredOutputLocation: "gpu-buffer" }""",
    ) == [[10, -1, -2, -3], "This session was released."]


def test_steady_runs_make_no_buffers_and_release_destroys_them_all(site, lookup):
    assert site.script(
        lookup,
        GOOD
        + """const device = await coreDevice(), alive = new Set(), create = device.createBuffer.bind(device);
        let made = 0;
        device.createBuffer = (descriptor) => {
            const buffer = create(descriptor), destroy = buffer.destroy.bind(buffer);
            buffer.destroy = () => (alive.delete(buffer), destroy());
            return made++, alive.add(buffer), buffer;
        };
        const session = await InferenceSession.create(url, { device });
        await session.run({ ids, x });
        const before = made;
        for (let k = 0; k < 5; k++) await session.run({ ids, x });
        await refusal(() => session.run({ ids: new Tensor("int64", [400], [1, 1]), x }));
        await session.release();
        return [before > 0, made - before, alive.size];""",
    ) == [True, 0, 0]


def test_the_callers_own_device_and_buffer(script):
    assert script(
        """const { device } = session, usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_DST;
        const buffer = device.createBuffer({ size: 16, usage });
        device.queue.writeBuffer(buffer, 0, x.data);
        const own = Tensor.fromGpuBuffer(buffer, { dims: [2] }), { y } = await session.run({ ids, x: own });
        buffer.destroy();
        const message = await refusal(() => session.run({ ids, x: own })), after = await session.run({ ids, x });
        return [device === given, [...y.data], message.split(":")[0], [...after.y.data]];""",
        "{ device: (globalThis.given = await coreDevice()) }",
    ) == [True, Y, "The GPU refused a command", Y]


def test_kernel_times(script):
    kernels = script("return session.timeKernels({ ids, x });")
    assert any("Add node 'y'" in kernel["nodes"] for kernel in kernels)
    assert sum(kernel["ms"] for kernel in kernels) > 0
    untimed = script("return session.timeKernels({ ids, x });", "{ device: await coreDevice() }")
    assert [(kernel["name"], kernel["ms"]) for kernel in untimed] == [(kernel["name"], None) for kernel in kernels]


def test_in_a_worker_with_tensors_that_are_posted(site, lookup):
    (lookup / "worker.js").write_text("""
        import { InferenceSession } from "./wgrt.js";
        onmessage = async ({ data }) => postMessage(await (await InferenceSession.create(".")).run(data));""")
    body = """const worker = new Worker(`${url}/worker.js`, { type: "module" });
        worker.postMessage({ ids, x });
        const { data: { y } } = await new Promise((done) => (worker.onmessage = done));
        return [y.dims, [...y.data]];"""
    assert site.script(lookup, GOOD + body) == [[1, 2, 2], Y]


WRONG = {
    "session.run({ ids })": 'needs inputs that were not given: "x"',
    "session.run({ ids, x, X: x })": 'There is no input "X". There are: "ids", "x".',
    "session.run({ ids, x }, ['w'])": 'There is no output "w"',
    "session.run()": "must be an object of tensors",
    "session.run({ ids, x: x.data })": 'Input "x": It is not a Tensor.',
    "session.run({ ids: new Tensor('int32', [1], [1, 1]), x })": "It has type int32, but the model expects int64.",
    "session.run({ ids: new Tensor('int64', [1]), x })": "has shape [1], but the model expects [batch, length].",
    "session.run({ ids, x: new Tensor('float32', [1, 2, 3]) })": "has shape [3], but the model expects [2].",
    "session.run({ ids, x: { ...x, data: x.data.slice(1) } })": "has 2 elements, not 1",
    "session.run({ ids, x: (x.dispose(), x) })": 'Input "x": This tensor was disposed.',
    "session.run({ ids: new Tensor('int64', [400], [1, 1]), x })": "Gather node 'rows' got an index that is out of",
    "new Tensor('float', [1])": '"float" is not a type of tensor.',
    "new Tensor('int64', new Int32Array(2))": "must be a BigInt64Array, not Int32Array",
    "new Tensor('int64', [1.5])": "cannot hold 1.5, which is at index 0",
    "new Tensor('uint8', [1, 256])": "cannot hold 256, which is at index 1",
    "new Tensor('float32', [[1, 2]])": "cannot hold 1,2",
    "new Tensor('float32', [1, 2], [2, -1])": "dims must be an array of whole numbers",
    "Tensor.fromGpuBuffer(session.device.createBuffer({ size: 8, usage: 128 }), { dims: [2] })": "16 bytes",
    "InferenceSession.create(url, { preferredOutputLocation: 'gpu' })": 'not "gpu"',
    "InferenceSession.create('/nowhere')": "/nowhere/model.json: the server answered 404.",
    "InferenceSession.create('model.onnx')": "Run `wgrt export` on it first.",
}


@pytest.mark.parametrize("call", WRONG)
def test_a_wrong_call_is_refused_and_the_session_goes_on(script, call):
    message, y = script(f"""const message = await refusal(() => {call});
        return [message, [...(await session.run({{ ids, x: new Tensor(Float32Array.of(10, 20)) }})).y.data]];""")
    assert WRONG[call] in message
    assert y == Y


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("delete Navigator.prototype.gpu", "This browser gives the page no WebGPU."),
        ("navigator.gpu.requestAdapter = async () => null", "This browser has WebGPU, but no adapter."),
    ],
)
def test_no_webgpu(site, lookup, change, message):
    with site.new_page() as page:
        assert message in site.script(lookup, f"{change}; return refusal(() => InferenceSession.create(url));", page)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (None, "the server answered 404"),
        (lambda data: data[:-5], "is cut short: it has 3195 of 3200 bytes"),
        (lambda data: data + b"more", "has more than the 3200 bytes"),
        (lambda data: data[::-1], "is damaged"),
    ],
)
def test_a_bad_shard_is_named(site, copy, damage, message):
    (shard,) = copy.glob("parts/*.bin")
    shard.unlink() if damage is None else shard.write_bytes(damage(shard.read_bytes()))
    refused = site.script(copy, "return refusal(() => InferenceSession.create(url));")
    assert shard.name in refused
    assert message in refused


def test_a_plan_that_failed_to_download_is_tried_again(site, copy):
    later = copy / json.loads((copy / "model.json").read_text())["profiles"][0]["graphs"][0][1]["file"]
    later.rename(copy / "aside")
    run = f"{GOOD} return refusal(() => kept.run({{ ids: new Tensor('int64', [], [0, 2]), x }}));"
    assert "404" in site.script(copy, f"globalThis.kept = await InferenceSession.create(url); {run}")
    (copy / "aside").rename(later)
    assert site.script(copy, run) == "It was accepted."


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[:100], "is not a whole manifest"),
        (lambda text: text.replace('"version":1', '"version":2'), "has format 2, which needs the wgrt.js"),
        (lambda text: text.replace('"features":[]', '"features":["warp-drive"]'), "needs warp-drive, which the"),
    ],
)
def test_a_manifest_that_cannot_be_used(site, copy, change, message):
    (copy / "model.json").write_text(change((copy / "model.json").read_text()))
    assert message in site.script(copy, "return refusal(() => InferenceSession.create(url));")


@pytest.mark.parametrize("location", ["cpu", "gpu-buffer"])
def test_a_lost_device_rejects_runs_and_a_new_session_works(site, location):
    during, after, fresh = site.script(
        site.export(model("(float[N] x) => (y) { y = Neg(x) }")),
        """const open = () => InferenceSession.create(url, { preferredOutputLocation: location });
        const session = await open(), x = new Tensor("float32", [1]);
        await session.run({ x });
        const during = refusal(() => session.run({ x }));
        session.device.destroy();
        const messages = [await during, await refusal(() => session.run({ x }))];
        return [...messages, [...(await (await (await open()).run({ x })).y.getData())]];""",
        location=location,
    )
    assert during == after
    assert during.startswith("The GPU device was lost")
    assert fresh == [-1]


def test_the_page_runs_and_times_a_model_and_shows_its_names_as_text(site):
    names = ["<img src=x onerror=window.ran=1>", "</script><script>window.ran=1</script>", "__proto__"]
    source, result, other = names
    data = model(f"""(float["<b>N</b>"] "{source}") => ("{result}", {other}) {{
        "{result}" = Neg("{source}")
        {other} = Abs("{source}")
    }}""")
    with site.browser.new_page() as page:
        page.goto(f"{site.server.url}/{site.export(data).name}/")
        expect(page.locator("#status")).to_contain_text("dispatches", timeout=30_000)
        page.get_by_label("Shape of").fill("2")
        page.get_by_label("Values of").fill("3, -4")
        page.get_by_role("button").click()
        expect(page.locator("#outputs")).to_contain_text("-3, 4", timeout=30_000)
        assert all(name in page.inner_text("body") for name in [*names, "[<b>N</b>]"])
        assert page.evaluate("[window.ran, document.querySelectorAll('img, b').length]") == [None, 0]
        page.get_by_label("Shape of").fill("2, 2")
        page.get_by_role("button").click()
        expect(page.locator("#status")).to_contain_text(f'Input "{source}": It has shape [2, 2]')
