"""Small networks that are spelled as exporters spell them."""

import numpy as np
from helpers import model, normal


def encoder(layers, width=32, heads=2):
    """A BERT-like encoder of `ids` and `mask`, with its norms and its GELU written out in elementary operators."""
    constants = {
        "table": normal(50, width),
        "split": [0, 0, heads, width // heads],
        "joined": [0, 0, width],
        "last": [-1],
        "middle": [1, 2],
        **{name: np.float32(x) for name, x in {"one": 1, "two": 2, "half": 0.5, "tiny": 1e-5, "far": -1e4}.items()},
        "root_two": np.float32(2**0.5),
        "root_head": np.float32((width // heads) ** 0.5),
    }
    lines = []

    def node(op, *args):
        lines.append(f"t{len(lines)} = {op}({', '.join(args)})")
        return f"t{len(lines) - 1}"

    def weight(*shape):
        name = f"w{len(constants)}"
        constants[name] = normal(*shape, scale=shape[0] ** -0.5, seed=len(constants))
        return name

    def dense(x, rows=width, columns=width):
        return node("Add", weight(columns), node("MatMul", x, weight(rows, columns)))

    def norm(x):
        centred = node("Sub", x, node("ReduceMean", x, "last"))
        spread = node("Sqrt", node("Add", node("ReduceMean", node("Pow", centred, "two"), "last"), "tiny"))
        return node("Add", node("Mul", node("Div", centred, spread), weight(width)), weight(width))

    def by_head(x, perm):
        return node(f"Transpose<perm = {perm}>", node("Reshape", dense(x), "split"))

    x = norm(node("Gather", "table", "ids"))
    bias = node("Mul", node("Sub", "one", node("Cast<to = 1>", node("Unsqueeze", "mask", "middle"))), "far")
    for _ in range(layers):
        scores = node("Div", node("MatMul", by_head(x, [0, 2, 1, 3]), by_head(x, [0, 2, 3, 1])), "root_head")
        mixed = node("MatMul", node("Softmax", node("Add", scores, bias)), by_head(x, [0, 2, 1, 3]))
        x = norm(node("Add", dense(node("Reshape", node("Transpose<perm = [0, 2, 1, 3]>", mixed), "joined")), x))
        wide = dense(x, columns=4 * width)
        gate = node("Add", node("Erf", node("Div", wide, "root_two")), "one")
        x = norm(node("Add", dense(node("Mul", node("Mul", wide, gate), "half"), rows=4 * width), x))
    body = "\n".join(lines)
    return model(f"(int64[batch, length] ids, int64[batch, length] mask) => ({x}) {{ {body} }}", **constants)


def tokens(batch, length):
    rng = np.random.default_rng([batch, length])
    mask = np.arange(length) < rng.integers(1, length + 1, (batch, 1))
    return {"ids": rng.integers(0, 50, (batch, length)), "mask": mask.astype(np.int64)}


def masked_attention(kind, depth, width, after="weights = Identity(soft)", queries="Q"):
    """Two heads with an additive mask. `after` is what becomes of the softmax."""
    dtype = np.float32 if kind == "float" else np.float16
    return model(
        f"""({kind}[B, 2, {queries}, {depth}] q, {kind}[B, 2, K, {depth}] k, {kind}[B, 2, K, {width}] v,
             {kind}[B, 1, {queries}, K] mask) => (y) {{
            turned = Transpose<perm = [0, 1, 3, 2]>(k)
            products = MatMul(q, turned)
            scaled = Mul(products, scale)
            scores = Add(scaled, mask)
            soft = Softmax(scores)
            {after}
            y = MatMul(weights, v)
        }}""",
        scale=dtype(depth**-0.5),
        zero=dtype(0),
    )
