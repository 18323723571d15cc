"""From the start of a process to a model's first result, beside ONNX Runtime's WebGPU provider.

    python benchmarks/startup.py FOLDER/NAME.CASE.npz ...

The model is FOLDER/NAME.onnx. Each engine starts once with its caches empty, and then seven times more, in turns with
the other, of which the median counts. The caches are wgrt's own and the shader cache of NVIDIA's or Mesa's driver. It
prints a Markdown table of seconds.
"""

import math
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

PROGRAM = """
import os, sys, numpy
{}
session.run([session.get_outputs()[0].name], dict(numpy.load(sys.argv[2])))
print(flush=True)
os._exit(0)
"""
OPENING = {
    "ONNX Runtime": """import onnxruntime as ort, onnxruntime_ep_webgpu as plugin
ort.register_execution_provider_library("webgpu", plugin.get_library_path())
options = ort.SessionOptions()
options.add_provider_for_devices([d for d in ort.get_ep_devices() if d.ep_name == plugin.get_ep_name()][:1], {})
session = ort.InferenceSession(sys.argv[1], options)""",
    "wgrt": "import wgrt; session = wgrt.InferenceSession(sys.argv[1])",
}
CACHES = "WGRT_CACHE", "__GL_SHADER_DISK_CACHE_PATH", "MESA_SHADER_CACHE_DIR"
SWITCHES = "ORT_DISABLE_TELEMETRY", "ORT_WEBGPU_EP_ALLOW_SOFTWARE_ADAPTER"


def seconds(engine, case, caches):
    model = case.with_suffix("").with_suffix(".onnx")
    environment = os.environ | dict.fromkeys(CACHES, caches) | dict.fromkeys(SWITCHES, "1")
    command, start = [sys.executable, "-c", PROGRAM.format(OPENING[engine]), model, case], time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        return time.perf_counter() - start if process.stdout.readline() else math.inf


if __name__ == "__main__":
    print("| case |", *(f"{engine}, {state} |" for state in ("cold", "warm") for engine in OPENING))
    print("| --- |" + " ---: |" * 4)
    for path in map(Path, sys.argv[1:]):
        with tempfile.TemporaryDirectory() as theirs, tempfile.TemporaryDirectory() as ours:
            starts = [*zip(OPENING, (theirs, ours))]
            cold, *warm = ([seconds(engine, path, caches) for engine, caches in starts] for _ in range(8))
        times = [*cold, *map(median, zip(*warm))]
        print(f"| {path.stem} |", *(f"{x:.2f} |" if x < math.inf else "failed |" for x in times), flush=True)
