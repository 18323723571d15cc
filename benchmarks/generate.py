"""Time text generation: the prompt, and each token after it.

    python benchmarks/generate.py MODEL [CONTEXT ...]

MODEL is what `Generator` takes. For each context length it prints the time to the first token and the time for each
of the next 64, after one warm-up.
"""

import sys
import time

import numpy as np

from wgrt.generate import Generator

TOKENS = 64


def measure(generator, context, seed, **sampling):
    prompt = np.random.default_rng(seed).integers(100, 20000, context)
    start = time.perf_counter()
    times = [time.perf_counter() for _ in generator.generate(prompt, 1 + TOKENS, **sampling)]
    return times[0] - start, (times[-1] - times[0]) / TOKENS


if __name__ == "__main__":
    model = Generator(sys.argv[1])
    for length in map(int, sys.argv[2:] or [128]):
        for name, settings in ("greedy", {}), ("top-p", {"temperature": 0.8, "top_p": 0.9, "repetition_penalty": 1.1}):
            runs = [measure(model, length, seed, **settings) for seed in range(4)]
            first, each = np.median(runs[1:], axis=0)
            print(f"context {length}, {name}: first token {1e3 * first:.1f} ms, then {1e3 * each:.2f} ms a token")
