"""wgrt beside PyTorch under CUDA graphs, with the inputs and outputs left on the device.

    python benchmarks/native.py FOLDER

The folder holds bert-base-f16.16x256 and resnet50-f16.32, as for race.py. PyTorch runs the same architectures in
float16 with weights of its own, and multiplies float32 without TF32. It needs torch, torchvision and transformers.
"""

import statistics
import sys
from functools import partial
from pathlib import Path

import numpy as np
import torch
import torchvision
import transformers
from onnx import parser

import wgrt
from wgrt.tools.bench import repeat

EDGE = 4096
PRODUCT = """<ir_version: 10, opset_import: ["": 21]>
product ({0}[{1}, {1}] a, {0}[{1}, {1}] b) => (y) {{ y = MatMul(a, b) }}"""


def milliseconds(call):
    repeat(call, 1.0)  # the GPU's clocks rise
    return 1e3 * statistics.median(repeat(call, 0.3))


def ours(model, feeds):
    """The time, and the first output."""
    session = wgrt.InferenceSession(model)
    binding = session.io_binding()
    for name, array in feeds.items():
        binding.bind_ortvalue_input(name, wgrt.OrtValue.ortvalue_from_numpy(array, "webgpu"))
    binding.bind_output(session.get_outputs()[0].name, "webgpu")
    return milliseconds(lambda: session.run_with_iobinding(binding)), binding.copy_outputs_to_cpu()[0]


def theirs(call):
    with torch.cuda.stream(torch.cuda.Stream()):
        for _ in range(3):
            call()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return milliseconds(lambda: (graph.replay(), torch.cuda.synchronize()))


def bert(feeds):
    model = transformers.BertModel(transformers.BertConfig()).half().cuda().eval()
    ids = torch.from_numpy(feeds["input_ids"]).cuda()
    return lambda: model(input_ids=ids)


def resnet(feeds):
    model = torchvision.models.resnet50().half().cuda().eval().to(memory_format=torch.channels_last)
    images = torch.from_numpy(*feeds.values()).half().cuda().to(memory_format=torch.channels_last)
    return lambda: model(images)


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    print("| case | PyTorch (ms) | wgrt (ms) |\n| --- | ---: | ---: |")
    for kind, dtype in ("float16", np.float16), ("float", np.float32):
        a, b = np.random.default_rng(0).standard_normal((2, EDGE, EDGE), np.float32).astype(dtype)
        time, got = ours(parser.parse_model(PRODUCT.format(kind, EDGE)).SerializeToString(), {"a": a, "b": b})
        want = a[::97].astype(np.float64) @ b.astype(np.float64)
        error = np.linalg.norm(got[::97] - want) / np.linalg.norm(want)
        left, right = (torch.from_numpy(x).cuda() for x in (a, b))
        name = f"{dtype.__name__} product, {EDGE} cubed: {2e-9 * EDGE**3 / time:.0f} TFLOP/s, error {error:.0e}"
        print(f"| {name} | {theirs(partial(torch.matmul, left, right)):.2f} | {time:.2f} |")
    for case, build in ("bert-base-f16.16x256", bert), ("resnet50-f16.32", resnet):
        inputs = dict(np.load(Path(sys.argv[1], f"{case}.npz")))
        time, _ = ours(Path(sys.argv[1], case).with_suffix(".onnx"), inputs)
        print(f"| {case} | {theirs(build(inputs)):.2f} | {time:.2f} |", flush=True)
