"""Small language models with drawn weights, in the two forms that exporters write, and their greedy output."""

from functools import cache

import numpy as np
from helpers import model, normal, reference

VOCABULARY, WIDTH, INNER, HEADS, HEAD, CONTEXT = 48, 32, 64, 2, 16, 640
LOWEST = float(np.finfo(np.float32).min)

_ANGLES = np.outer(np.arange(CONTEXT), 1000.0 ** (-np.arange(0, HEAD, 2) / HEAD)).astype(np.float32)


def _signature(layers, heads, inputs="", head=HEAD):
    names = [f"{layer}.{part}" for part in ("key", "value") for layer in range(layers)]
    pasts = ", ".join(f'float[B, {heads}, P, {head}] "past_key_values.{name}"' for name in names)
    presents = ", ".join(f'"present.{name}"' for name in sorted(names))
    return f"(int64[B, S] input_ids, int64[B, T] attention_mask, {inputs} {pasts}) => (logits, {presents})"


@cache
def plain(layers=2, positions=True, hidden=LOWEST, masked=True):
    """As PyTorch exports a GPT: learned positions, the cache as Concat, and the mask spelled out."""
    weights = {"words": normal(VOCABULARY, WIDTH), "places": normal(CONTEXT, WIDTH), "gain": 1 + normal(WIDTH) / 8}
    weights |= {"head": normal(WIDTH, VOCABULARY, scale=0.3), "scale": np.float32(HEAD**-0.5)}
    weights |= {"open": np.float32(0), "shut": np.float32(hidden), "zero": 0, "one": 1, "second": [1], "middle": [1, 2]}
    weights |= {"apart": [0, 0, HEADS, HEAD], "together": [0, 0, WIDTH]}
    text = f"""
        ids_shape = Shape(input_ids)
        mask_shape = Shape(attention_mask)
        count = Gather(ids_shape, one)
        total = Gather(mask_shape, one)
        before = Sub(total, count)
        own = Range(before, total, one)
        every = Range(zero, total, one)
        column = Unsqueeze(own, second)
        causal = LessOrEqual(every, column)
        flags = Cast<to = 9>(attention_mask)
        real = Unsqueeze(flags, middle)
        allowed = And(causal, real)
        mask = Where(allowed, open, shut)
        word = Gather(words, input_ids)
        place = Gather(places, {"position_ids" if positions else "own"})
        x0 = Add(word, place)"""
    for n in range(layers):
        weights |= {f"w{n}": normal(WIDTH, 3 * WIDTH, scale=0.3, seed=n), f"o{n}": normal(WIDTH, WIDTH, seed=n) / 3}
        text += f"""
            normal{n} = LayerNormalization(x{n}, gain)
            qkv{n} = MatMul(normal{n}, w{n})
            q{n}, k{n}, v{n} = Split<axis = 2, num_outputs = 3>(qkv{n})"""
        for part in "qkv":
            text += f"""
                {part}_apart{n} = Reshape({part}{n}, apart)
                {part}_heads{n} = Transpose<perm = [0, 2, 1, 3]>({part}_apart{n})"""
        text += f"""
            "present.{n}.key" = Concat<axis = -2>("past_key_values.{n}.key", k_heads{n})
            "present.{n}.value" = Concat<axis = -2>("past_key_values.{n}.value", v_heads{n})
            turned{n} = Transpose<perm = [0, 1, 3, 2]>("present.{n}.key")
            products{n} = MatMul(q_heads{n}, turned{n})
            scaled{n} = Mul(products{n}, scale)
            scores{n} = Add(scaled{n}, mask)
            soft{n} = Softmax(scores{n})
            mixed{n} = MatMul(soft{n}, "present.{n}.value")
            back{n} = Transpose<perm = [0, 2, 1, 3]>(mixed{n})
            joined{n} = Reshape(back{n}, together)
            out{n} = MatMul(joined{n}, o{n})
            x{n + 1} = Add(x{n}, out{n})"""
    text += f" last = LayerNormalization(x{layers}, gain) logits = MatMul(last, head)"
    signature = _signature(layers, HEADS, "int64[B, S] position_ids," * positions)
    if not masked:  # it makes its own mask, of ones
        signature = signature.replace("int64[B, T] attention_mask,", "")
        text = f"""past = Shape<start = 2, end = 3>("past_key_values.0.key") new = Shape<start = 1>(input_ids)
            both = Add(past, new) row = Concat<axis = 0>(second, both) attention_mask = Expand(one, row) {text}"""
    return model(f"{signature} {{ {text} }}", **weights)


@cache
def grouped(layers=2, biased=False):
    """As onnxruntime-genai builds a 4-bit Llama, which does not declare the width of its heads."""
    weights = {"words": normal(VOCABULARY, WIDTH), "gain": 1 + normal(WIDTH) / 8, "one": 1, "second": [1]}
    weights |= {"cos": np.cos(_ANGLES), "sin": np.sin(_ANGLES)}

    def project(name, x, k, n):
        rng = np.random.default_rng(list(name.encode()))
        weights[f"{name}_codes"] = rng.integers(0, 256, (n, k // 32, 16), np.uint8)
        weights[f"{name}_scales"] = rng.normal(0, (0.5 if "qkv" in name else 0.3) / k**0.5, (n, k // 32)).astype(
            np.float32
        )
        sizes = f"K = {k}, N = {n}, bits = 4, block_size = 32"
        return f"{name} = com.microsoft.MatMulNBits<{sizes}>({x}, {name}_codes, {name}_scales)"

    text = """
        counts = ReduceSum<keepdims = 0>(attention_mask, second)
        ends = Sub(counts, one)
        last = Cast<to = 6>(ends)
        mask_shape = Shape(attention_mask)
        width = Gather(mask_shape, one)
        total = Cast<to = 6>(width)
        x0 = Gather(words, input_ids)
        normal0 = SimplifiedLayerNormalization(x0, gain)"""
    if biased:
        weights |= {"middle": [1, 2], "unit": np.float32(1), "large": np.float32(1e9), "ends_axes": [1, 3]}
        text += """
            flags = Cast<to = 1>(attention_mask)
            less = Sub(flags, unit)
            hidden = Mul(less, large)
            by_key = Unsqueeze(hidden, middle)
            by_query = Unsqueeze(input_ids, ends_axes)
            queries = Shape(by_query)
            bias = Expand(by_key, queries)"""
    skip_norm = "com.microsoft.SkipSimplifiedLayerNormalization"
    for n in range(layers):
        text += f"""
            {project(f"qkv{n}", f"normal{n}", WIDTH, (HEADS + 2) * HEAD)}
            mixed{n}, "present.{n}.key", "present.{n}.value" = com.microsoft.GroupQueryAttention
                <num_heads = {HEADS}, kv_num_heads = 1, do_rotary = 1>(qkv{n}, "", "", "past_key_values.{n}.key",
                "past_key_values.{n}.value", last, total, cos, sin {', "", bias' * biased})
            {project(f"out{n}", f"mixed{n}", WIDTH, WIDTH)}
            inner{n}, "", "", sum{n} = {skip_norm}(x{n}, out{n}, gain)
            {project(f"gate{n}", f"inner{n}", WIDTH, INNER)}
            {project(f"up{n}", f"inner{n}", WIDTH, INNER)}
            sigmoid{n} = Sigmoid(gate{n})
            swish{n} = Mul(gate{n}, sigmoid{n})
            gated{n} = Mul(swish{n}, up{n})
            {project(f"down{n}", f"gated{n}", INNER, WIDTH)}
            normal{n + 1}, "", "", x{n + 1} = {skip_norm}(sum{n}, down{n}, gain)"""
    text += "\n" + project("logits", f"normal{layers}", WIDTH, VOCABULARY)
    return model(f"{_signature(layers, 1, head='D')} {{ {text} }}", **weights)


def lookup(table, more_inputs="", bias=0):
    """A model whose logits are the row of `table` for the last token, plus `bias`."""
    return model(
        f"""(int64[B, S] input_ids, float[B, 1, P, 1] past {more_inputs}) => (logits, present) {{
            rows = Gather(table, input_ids)
            logits = Add(rows, bias)
            numbers = Cast<to = 1>(input_ids)
            new = Unsqueeze(numbers, axes)
            present = Concat<axis = 2>(past, new)
        }}""",
        table=np.float32(table),
        bias=np.float32(bias),
        axes=[1, 3],
    )


_reference = cache(reference)


def feeds_for(data, tokens, past=0):
    """The inputs for tokens that follow `past` others, whose keys and values are drawn."""
    total, inputs = past + len(tokens), _reference(data).get_inputs()
    plain = {"input_ids": [tokens], "attention_mask": [[1] * total], "position_ids": [range(past, total)]}
    return {
        x.name: np.int64(plain[x.name]) if x.name in plain else normal(1, x.shape[1], past, HEAD, seed=k)
        for k, x in enumerate(inputs)
    }


def presents(data, tokens):
    """The CPU provider's keys and values for the tokens, by the name of the input that takes them."""
    names = [output.name for output in _reference(data).get_outputs()[1:]]
    arrays = _reference(data).run(names, feeds_for(data, tokens))
    return {name.replace("present", "past_key_values"): array for name, array in zip(names, arrays)}


def greedy(data, prompt, count, penalty=1.0):
    """What the CPU provider generates, with no cache."""
    tokens = list(prompt)
    for _ in range(count):
        logits = _reference(data).run(["logits"], feeds_for(data, tokens))[0][0, -1]
        logits[tokens] = np.where(logits[tokens] < 0, logits[tokens] * penalty, logits[tokens] / penalty)
        tokens.append(int(logits.argmax()))
    return tokens[len(prompt) :]


def prompt_of(length, seed=0):
    return np.random.default_rng([seed, length]).integers(VOCABULARY, size=length).tolist()
