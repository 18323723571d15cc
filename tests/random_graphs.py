"""Seeded random graphs, with the value of every tensor in each of a few runs.

A node is run on ONNX Runtime's CPU provider as soon as it is drawn, and kept only if that accepts it. So the generator
needs no shape inference, and a failing graph can be cut at any tensor to make it smaller.
"""

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import onnx
from helpers import reference
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as ort_errors

RUNS = 3
MAX_ELEMENTS = 20_000
MAX_MAGNITUDE = 200  # of a float, which keeps rounding errors far below real ones
FLOATS = ("float32", "float16")
NUMBERS = (*FLOATS, "int32", "int64", "int8", "uint8")
TYPES = (*NUMBERS, "bool")
SIZES = (1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 20, 33, 64, 70)
_REFUSALS = (ort_errors.Fail, ort_errors.InvalidArgument, ort_errors.InvalidGraph, ort_errors.NotImplemented)

Dim = tuple[int, ...]  # a size in each run


def fixed(size: int) -> Dim:
    return (size,) * RUNS


def is_fixed(dim: Dim) -> bool:
    return len(set(dim)) == 1


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    arrays: tuple[np.ndarray, ...]
    node: onnx.NodeProto | None = None  # None for an input or a constant
    args: tuple["Tensor", ...] = ()
    constant: bool = False
    precision: float = 0  # the coarsest rounding on the way here; 0 if every runtime gets the same bits
    magnitude: float = 1  # of the largest float on the way here

    @property
    def dtype(self) -> str:
        return self.arrays[0].dtype.name

    @property
    def dims(self) -> list[Dim]:
        return list(zip(*(array.shape for array in self.arrays)))

    @property
    def rank(self) -> int:
        return self.arrays[0].ndim


def _info(tensor: Tensor) -> onnx.ValueInfoProto:
    shape = [dim[0] if is_fixed(dim) else "n" + "_".join(map(str, dim)) for dim in tensor.dims]
    return helper.make_tensor_value_info(tensor.name, helper.np_dtype_to_tensor_dtype(tensor.arrays[0].dtype), shape)


def _model(nodes: list[onnx.NodeProto], leaves: list[Tensor], outputs: list[str]) -> onnx.ModelProto:
    inputs = [_info(leaf) for leaf in leaves if not leaf.constant]
    constants = [numpy_helper.from_array(leaf.arrays[0], leaf.name) for leaf in leaves if leaf.constant]
    graph = helper.make_graph(nodes, "random", inputs, [onnx.ValueInfoProto(name=name) for name in outputs], constants)
    return helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])


def _feeds(leaves: list[Tensor]) -> list[dict[str, np.ndarray]]:
    return [{leaf.name: leaf.arrays[run] for leaf in leaves if not leaf.constant} for run in range(RUNS)]


@dataclass(frozen=True)
class Graph:
    outputs: tuple[Tensor, ...]
    cuts: frozenset[Tensor] = frozenset()  # computed tensors that are fed as inputs instead

    def _walk(self) -> tuple[list[Tensor], list[Tensor]]:
        """The leaves, and the computed tensors in order."""
        seen: dict[Tensor, bool] = {}

        def visit(tensor: Tensor) -> None:
            if tensor not in seen:
                leaf = tensor.node is None or tensor in self.cuts
                for arg in () if leaf else tensor.args:
                    visit(arg)
                seen[tensor] = leaf

        for output in self.outputs:
            visit(output)
        return [t for t, leaf in seen.items() if leaf], [t for t, leaf in seen.items() if not leaf]

    def model(self) -> onnx.ModelProto:
        leaves, computed = self._walk()
        nodes = {id(tensor.node): tensor.node for tensor in computed}
        return _model(list(nodes.values()), leaves, [output.name for output in self.outputs])

    def feeds(self) -> list[dict[str, np.ndarray]]:
        return _feeds(self._walk()[0])

    def smaller(self) -> Iterator["Graph"]:
        for output in self.outputs:
            rest = tuple(other for other in self.outputs if other is not output)
            yield from [replace(self, outputs=rest)] if rest else []
            computed = (arg for arg in output.args if arg.node and arg not in self.cuts and arg not in rest)
            yield from (replace(self, outputs=(*rest, arg)) for arg in computed)
        for tensor in reversed(self._walk()[1]):
            if tensor not in self.outputs and len(tensor.node.output) == 1:
                yield replace(self, cuts=self.cuts | {tensor})

    def __str__(self) -> str:
        """In ONNX's text syntax, without the values of weights. A size named `n2_5_0` is 2, then 5, then 0."""
        proto = self.model()
        for weight in proto.graph.initializer:
            if math.prod(weight.dims) > 12:
                weight.ClearField("raw_data")
        return onnx.printer.to_text(proto.graph)


class _Rejected(Exception):
    """The step that was drawn does not fit its operands."""


def _need(condition: object) -> None:
    if not condition:
        raise _Rejected


STEPS: list[Callable[["_Builder"], object]] = []


def step(weight: int) -> Callable:
    def register(function: Callable) -> Callable:
        STEPS.extend([function] * weight)
        return function

    return register


class _Builder:
    def __init__(self, seed: int) -> None:
        self.random, self.rng = random.Random(seed), np.random.default_rng(seed)
        self.pool: list[Tensor] = []  # what later steps may read
        self._count = 0
        sizes = SIZES + (0, 0, 0) * self.chance(0.25)
        symbols = [tuple(self.random.choices(sizes, k=RUNS)) for _ in range(self.one_of(0, 1, 2, 3))]
        # With few sizes, tensors fit each other, and so are often shared.
        sizes = self.one_of(SIZES, self.random.choices(SIZES, k=2), self.random.choices((2, 4, 8), k=2))
        self._dims = [*map(fixed, sizes), *symbols * max(1, len(sizes) // 5)]
        self.steps = self.one_of(STEPS, [*self.random.sample(STEPS, 6), binary, transpose])
        self.usual_type = self.random.choice(["float32"] * 8 + ["float16"] * 2 + list(TYPES))

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def one_of(self, *choices):
        return self.random.choice(choices)

    def _name(self, stem: str) -> str:
        self._count += 1
        return f"{stem}{self._count}"

    def dim(self) -> Dim:
        return self.random.choice(self._dims)

    def leaf(self, dims: list[Dim], dtype: str, scale: float = 1, bound: Dim | None = None) -> Tensor:
        """A new input, or perhaps a constant. With `bound`, it holds indices into an axis of that size."""
        shapes = [tuple(dim[run] for dim in dims) for run in range(RUNS)]
        _need(max(map(math.prod, shapes)) <= MAX_ELEMENTS)
        constant = all(map(is_fixed, dims)) and self.chance(0.5) and bool(self.pool)
        if bound is not None:
            _need(min(bound) > 0)
            limits = fixed(min(bound)) if constant else bound
            arrays = [self.rng.integers(-limit, limit, shape) for limit, shape in zip(limits, shapes)]
        elif dtype in FLOATS:
            arrays = [self.rng.standard_normal(shape) * scale for shape in shapes]
        else:
            low, high = {"bool": (0, 2), "uint8": (0, 256), "int8": (-128, 128)}.get(dtype, (-9, 10))
            spread = 2**33 + 1 if dtype == "int64" and self.chance(0.3) else 1
            arrays = [self.rng.integers(low, high, shape) * spread for shape in shapes]
        arrays = [np.asarray(array).astype(dtype) for array in arrays]
        return Tensor(self._name("xw"[constant]), tuple(arrays[:1] * RUNS if constant else arrays), constant=constant)

    def const(self, values, dtype: str = "int64") -> Tensor:
        return Tensor(self._name("c"), (np.array(values, dtype),) * RUNS, constant=True)

    def setting(self, values) -> Tensor:
        """Integers that decide a shape. Now and then they are fed, so that the run has to fetch them."""
        return replace(self.const(values), constant=self.chance(0.93))

    def pick(self, types=TYPES, ranks=range(7), exact: bool = False) -> Tensor:
        """Usually a recent tensor, so that chains grow deep, and sometimes an old one, so that they branch."""
        fitting = [t for t in self.pool if t.dtype in types and t.rank in ranks and not (exact and t.precision)]
        if fitting and self.chance(0.93):
            return fitting[-1] if self.chance(0.65) else self.random.choice(fitting)
        rank = self.random.choice([r for r in ranks if r <= 4] or ranks)
        tensor = self.leaf([self.dim() for _ in range(rank)], self.usual_type if self.usual_type in types else types[0])
        self.pool.append(tensor)
        return tensor

    def partner(self, x: Tensor, dtype: str | None = None, exact: bool = False) -> Tensor:
        """A tensor that broadcasts with `x`."""
        dtype = dtype or x.dtype
        fitting = [
            t
            for t in self.pool
            if t.dtype == dtype
            and not (exact and t.precision)
            and all(1 in pair or pair[0] == pair[1] for a, b in zip(t.dims[::-1], x.dims[::-1]) for pair in zip(a, b))
        ]
        if fitting and self.chance(0.55):
            return self.random.choice(fitting)
        dims = [
            fixed(1) if self.chance(0.3) else self.dim() if d == fixed(1) and self.chance(0.3) else d for d in x.dims
        ]
        return self.leaf(dims[self.one_of(0, 0, self.random.randint(0, x.rank)) :], dtype)

    def axis(self, x: Tensor) -> int:
        return self.random.randrange(-x.rank, x.rank)

    def shape(self, dims: list[Dim], of: Tensor) -> Tensor:
        """A shape as exporters compute it. Its changing sizes are those of `of`, or of an earlier tensor."""
        if all(map(is_fixed, dims)):
            return self.setting([dim[0] for dim in dims])
        parts = []
        for dim in dims:
            if is_fixed(dim):
                parts.append(self.const(dim[:1]))
                continue
            holder = next((t for t in (of, *self.pool) if dim in t.dims), None)
            _need(holder)
            whole = self.op("Shape", holder, keep=False)
            parts.append(self.op("Gather", whole, self.const([holder.dims.index(dim)]), keep=False))
        return self.op("Concat", *parts, axis=0, keep=False)

    def op(self, op_type: str, *args: Tensor, rounds: bool = False, keep: bool = True, outputs: int = 1, **attributes):
        """Add a node. `rounds` says that runtimes may round its floats differently."""
        names = [self._name("t") for _ in range(outputs)]
        node = helper.make_node(op_type, [arg.name for arg in args], names, **attributes)
        leaves = list(dict.fromkeys(args))
        try:
            session = reference(_model([node], leaves, names).SerializeToString())
            results = list(zip(*(session.run(None, feeds) for feeds in _feeds(leaves))))
        except (*_REFUSALS, ort_errors.RuntimeException):
            raise _Rejected from None
        made = []
        for name, arrays in zip(names, results):
            _need(max(a.size for a in arrays) <= MAX_ELEMENTS and len({a.ndim for a in arrays}) == 1)
            tensor = Tensor(name, arrays, node, args)
            if tensor.dtype in FLOATS:
                largest = float(np.max([np.abs(a).max(initial=0) for a in arrays]))
                _need(largest <= MAX_MAGNITUDE)
                inherited = max(arg.precision for arg in args)
                own = float(np.finfo(tensor.dtype).eps) if rounds or inherited else 0
                magnitude = max(largest, *(arg.magnitude for arg in args))
                tensor = replace(tensor, precision=max(own, inherited), magnitude=magnitude)
            made.append(tensor)
        self.pool += made * keep
        return made[0]


def generate(seed: int) -> Graph:
    b = _Builder(seed)
    wanted = b.random.randint(3, 20)
    while sum(tensor.node is not None for tensor in b.pool) < wanted:
        try:
            b.random.choice(b.steps)(b)
        except _Rejected:
            continue
    read = {arg for tensor in b.pool for arg in tensor.args}
    ends = [tensor for tensor in b.pool if tensor.node and tensor not in read][-3:]
    return Graph(tuple(dict.fromkeys([*ends, *(tensor for tensor in b.pool if b.chance(0.08))])))


def _filled(x: Tensor, axes) -> bool:
    return all(min(x.dims[axis]) > 0 for axis in axes)


# Views


@step(5)
def transpose(b: _Builder) -> None:
    x = b.pick(ranks=range(2, 7))
    b.op("Transpose", x, perm=b.random.sample(range(x.rank), x.rank))


@step(5)
def reshape(b: _Builder) -> None:
    """Deal the prime factors of the fixed sizes, and the changing sizes whole, into new dimensions."""
    x = b.pick(ranks=range(1, 7))
    factors = []
    for dim in x.dims:
        rest = dim
        for prime in (2, 2, 2, 3, 2, 3, 5) if is_fixed(dim) and dim[0] else ():
            if rest[0] % prime == 0:
                factors.append(fixed(prime))
                rest = fixed(rest[0] // prime)
        factors.append(rest)
    if b.chance(0.3):
        b.random.shuffle(factors)
    cuts = sorted(b.random.choices(range(len(factors) + 1), k=b.random.randint(0, 3)))
    groups = [factors[start:end] for start, end in zip([0, *cuts], [*cuts, len(factors)])]
    dims = [tuple(math.prod(f[run] for f in group) for run in range(RUNS)) for group in groups]
    inferred = [k for k, dim in enumerate(dims) if not is_fixed(dim) and dim not in x.dims]
    if inferred or b.chance(0.3):
        k = inferred[0] if inferred else b.random.randrange(len(dims))
        _need(all(min(dim) > 0 for dim in dims[:k] + dims[k + 1 :]))
        dims[k] = fixed(-1)
    b.op("Reshape", x, b.shape(dims, x), allowzero=1)


@step(2)
def change_rank(b: _Builder) -> None:
    x = b.pick(ranks=range(5))
    ones = [k for k, dim in enumerate(x.dims) if dim == fixed(1)]
    if ones and b.chance(0.5):
        b.op("Squeeze", x, b.const([b.random.choice(ones)]))
    elif b.chance(0.3):
        b.op("Flatten", x, axis=b.random.randint(0, x.rank))
    else:
        b.op("Unsqueeze", x, b.const([b.random.randint(-x.rank - 1, x.rank)]))


@step(4)
def slice_(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 7))
    axes = b.random.sample(range(x.rank), min(x.rank, b.one_of(1, 1, 2)))
    rows = []
    for axis in axes:
        stride, length = b.one_of(1, 1, 1, 2, 3, -1, -2), max(x.dims[axis])
        near, far = b.one_of(0, 0, 1, 2, 4, length // 2, -length - 1), b.one_of(-1, -2, length // 2 + 1, 1 << 40)
        rows.append((near, far, axis, stride) if stride > 0 else (far, b.one_of(near, -(1 << 40)), axis, stride))
    b.op("Slice", x, *map(b.setting, zip(*rows)))


@step(2)
def expand(b: _Builder) -> None:
    x = b.pick(ranks=range(5))
    dims = [b.dim()] * b.chance(0.4) + [b.dim() if dim == fixed(1) else b.one_of(dim, fixed(1)) for dim in x.dims]
    _need(all(min(dim) > 0 for dim in dims))  # the CPU provider does not stretch 1 to 0
    b.op("Expand", x, b.shape(dims, x))


@step(1)
def tile(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 5))
    b.op("Tile", x, b.setting([b.one_of(1, 1, 2, 3) for _ in x.dims]))


@step(3)
def pad(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 7))
    mode = b.one_of("constant", "constant", "constant", "edge", "reflect", "wrap")
    amounts = (0, 0, 0, 1, 2, 4, -1) if mode == "constant" else (0, 0, 1, 2)
    pads = [b.one_of(*amounts) for _ in range(2 * x.rank)]
    kept = [min(dim) + min(pads[k], 0) + min(pads[k + x.rank], 0) for k, dim in enumerate(x.dims)]
    _need(min(kept) > 0 and (mode in ("constant", "edge") or all(p < kept[k % x.rank] for k, p in enumerate(pads))))
    b.op("Pad", x, b.setting(pads), *[b.leaf([], x.dtype)] * (mode == "constant" and b.chance(0.5)), mode=mode)


# Joining, cutting and picking


@step(4)
def concat(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 7))
    axis = b.axis(x) % x.rank

    def others(tensor: Tensor) -> list[Dim]:
        return tensor.dims[:axis] + tensor.dims[axis + 1 :]

    fitting = [t for t in b.pool if (t.dtype, t.rank, others(t)) == (x.dtype, x.rank, others(x))]
    parts = [x]
    for _ in range(b.one_of(1, 1, 1, 2, 2, 5)):
        dims = [b.dim() if k == axis else dim for k, dim in enumerate(x.dims)]
        parts.append(b.random.choice(fitting) if b.chance(0.6) else b.leaf(dims, x.dtype))
    b.random.shuffle(parts)
    b.op("Concat", *parts, axis=axis)


@step(2)
def split(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 7))
    axis, count = b.axis(x), b.one_of(2, 2, 3)
    dim = x.dims[axis]
    if is_fixed(dim) and b.chance(0.6):
        cuts = sorted(b.random.choices(range(dim[0] + 1), k=count - 1))
        b.op("Split", x, b.const(np.diff([0, *cuts, dim[0]])), axis=axis, outputs=count)
    else:
        _need(all(size > -(-size // count) * (count - 1) for size in dim))
        b.op("Split", x, axis=axis, num_outputs=count, outputs=count)


@step(3)
def gather(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 5))
    axis, index_type = b.axis(x), b.one_of("int64", "int32")
    if b.chance(0.7):
        dims = [b.dim() for _ in range(b.one_of(0, 1, 1, 2))]
        b.op("Gather", x, b.leaf(dims, index_type, bound=x.dims[axis]), axis=axis)
    else:
        dims = [b.dim() if k == axis % x.rank else dim for k, dim in enumerate(x.dims)]
        b.op("GatherElements", x, b.leaf(dims, index_type, bound=x.dims[axis]), axis=axis)


@step(1)
def scatter(b: _Builder) -> None:
    x = b.pick(("float32", "int32", "int64"), range(1, 5))
    axis, reduction = b.axis(x) % x.rank, b.one_of("add", "max", "min")
    dims = [b.dim() if k == axis else dim for k, dim in enumerate(x.dims)]
    indices, updates = b.leaf(dims, "int64", bound=x.dims[axis]), b.leaf(dims, x.dtype)
    b.op("ScatterElements", x, indices, updates, axis=axis, reduction=reduction, rounds=True)


@step(1)
def top_k(b: _Builder) -> None:
    x = b.pick(NUMBERS, range(1, 5), exact=True)
    axis = b.axis(x)
    _need(_filled(x, range(x.rank)))
    b.op("TopK", x, b.setting([b.random.randint(1, min(x.dims[axis]))]), axis=axis, largest=b.one_of(0, 1), outputs=2)


@step(1)
def non_zero(b: _Builder) -> None:
    x = b.pick(ranks=range(1, 4), exact=True)
    b.op("NonZero", x)


@step(1)
def resize(b: _Builder) -> None:
    x = b.pick(FLOATS, (4,))
    _need(_filled(x, range(4)))
    scales = b.const([1, 1, b.one_of(1, 2, 4), b.one_of(2, 4)], "float32")
    b.op("Resize", x, b.const([], "float32"), scales, mode=b.one_of("nearest", "linear"), rounds=True)


# Elementwise


@step(5)
def unary(b: _Builder) -> None:
    x = b.pick()
    if x.dtype == "bool":
        b.op("Not", x)
    elif x.dtype in FLOATS and b.chance(0.6):
        b.op(b.one_of("Tanh", "Sigmoid", "Erf", "Gelu", "Sin", "Softplus", "HardSwish", "LeakyRelu"), x, rounds=True)
    else:
        b.op(b.one_of("Neg", "Abs", "Relu", *("Floor", "Round", "Sign") * (not x.precision)), x)


@step(9)
def binary(b: _Builder) -> None:
    x = b.pick()
    pair = b.random.sample([x, b.partner(x)], 2)
    if x.dtype == "bool":
        b.op(b.one_of("And", "Or", "Xor"), *pair)
    elif b.chance(0.15):
        b.op(b.one_of("Max", "Min"), *pair)
    elif b.chance(0.15):
        divisor = b.const(b.one_of(1, 2, 3, 7), x.dtype)
        b.op("Div" if x.dtype in FLOATS else b.one_of("Div", "Mod"), x, divisor, rounds=True)
    else:
        b.op(b.one_of("Add", "Add", "Sub", "Mul"), *pair, rounds=True)


@step(3)
def where(b: _Builder) -> None:
    x = b.pick(NUMBERS)
    if x.precision or b.chance(0.4):
        condition = b.partner(x, "bool")
    else:
        condition = b.op(b.one_of("Less", "GreaterOrEqual", "Equal"), x, b.partner(x, exact=True))
    b.op("Where", condition, *b.random.sample([x, b.partner(x)], 2))


@step(3)
def cast(b: _Builder) -> None:
    x = b.pick()
    signed = ("int32", "int64", "bool")  # ONNX does not define a float that is outside its new type
    to = b.one_of(*(TYPES if x.dtype not in FLOATS else FLOATS if x.precision else FLOATS + signed))
    b.op("Cast", x, to=helper.np_dtype_to_tensor_dtype(np.dtype(to)))


@step(1)
def positions(b: _Builder) -> None:
    """Mix in a size or a range, as masks and position ids do."""
    x = b.pick(("float32", "int32", "int64"), range(1, 7))
    length = b.op("Gather", b.op("Shape", x, keep=False), b.const(-1), keep=False)
    values = length if b.chance(0.3) else b.op("Range", b.const(0), length, b.const(1))
    b.op("Sub", x, b.op("Cast", values, to=helper.np_dtype_to_tensor_dtype(np.dtype(x.dtype))), rounds=True)


# Reductions


@step(6)
def reduce(b: _Builder) -> None:
    x = b.pick(NUMBERS, range(1, 7))
    axes = [-1] if b.chance(0.35) else b.random.sample(range(x.rank), b.one_of(1, b.random.randint(1, x.rank)))
    name = b.one_of("Sum", "Sum", "Max", "Min", *("Mean", "Mean", "L2", "L1", "LogSumExp") * (x.dtype in FLOATS))
    _need(name == "Sum" or _filled(x, axes))
    # The CPU provider sums integers in float64, so it neither wraps nor keeps every bit.
    _need(name != "Sum" or x.dtype in FLOATS or max(np.abs(a.astype("f8")).sum() for a in x.arrays) < 2**31)
    rounds = name not in ("Max", "Min")
    b.op(f"Reduce{name}", x, b.const([a % x.rank for a in axes]), keepdims=int(b.chance(0.65)), rounds=rounds)


@step(1)
def arg_extreme(b: _Builder) -> None:
    x = b.pick(NUMBERS, range(1, 7), exact=True)
    _need(_filled(x, range(x.rank)))
    options = {"axis": b.axis(x), "keepdims": b.one_of(0, 1), "select_last_index": b.one_of(0, 1)}
    b.op(b.one_of("ArgMax", "ArgMin"), x, **options)


@step(1)
def cumulative_sum(b: _Builder) -> None:
    x = b.pick(("float32", "int32", "int64"), range(1, 5))
    b.op("CumSum", x, b.const(b.axis(x)), exclusive=b.one_of(0, 1), reverse=b.one_of(0, 1), rounds=True)


@step(2)
def centre(b: _Builder) -> None:
    """A statistic meets its source again, along the axis that it came from or, if that fits, along another."""
    x = b.pick(FLOATS, range(1, 5))
    axis = b.one_of(x.rank - 1, b.axis(x) % x.rank)
    _need(_filled(x, [axis]))
    statistic = b.op(b.one_of("ReduceMax", "ReduceMean"), x, b.const([axis]), keepdims=b.one_of(0, 1, 1), rounds=True)
    if b.chance(0.3):
        statistic = b.op("Transpose", statistic, perm=b.random.sample(range(statistic.rank), statistic.rank) or None)
    b.op("Sub", x, statistic, rounds=True)


@step(3)
def softmax(b: _Builder) -> None:
    x = b.pick(FLOATS, range(1, 7))
    b.op(b.one_of("Softmax", "Softmax", "LogSoftmax"), x, axis=b.one_of(-1, b.axis(x)), rounds=True)


@step(3)
def normalise(b: _Builder) -> None:
    """A large epsilon keeps a flat row from magnifying the rounding of its mean."""
    x = b.pick(FLOATS, range(1, 7))
    _need(_filled(x, range(1, x.rank)))
    if x.rank >= 3 and b.chance(0.4):
        b.op("InstanceNormalization", x, *(b.leaf(x.dims[1:2], x.dtype) for _ in "sb"), epsilon=0.5, rounds=True)
    else:
        axis = b.one_of(-1, -1, b.axis(x))
        _need(_filled(x, range(axis % x.rank, x.rank)))
        affine = [b.leaf(x.dims[axis:], x.dtype) for _ in range(b.one_of(1, 2))]
        b.op("LayerNormalization", x, *affine, axis=axis, epsilon=0.5, rounds=True)


# Products and windows


def _weights(b: _Builder, dims: list[Dim], like: Tensor, terms: int) -> Tensor:
    return b.leaf(dims, like.dtype, scale=max(terms, 1) ** -0.5)


@step(5)
def matmul(b: _Builder) -> None:
    x = b.pick((*FLOATS, "int32") if b.chance(0.2) else FLOATS, range(1, 6))
    depth = x.dims[-1]
    _need(min(depth) > 0 or x.rank == 2)
    fitting = [t for t in b.pool if t.dtype == x.dtype and t.rank > 1 and t.dims[-2] == depth]
    if fitting and b.chance(0.4):
        b.op("MatMul", x, b.random.choice(fitting), rounds=True)
    elif x.rank > 1 and b.chance(0.2):
        b.op("MatMul", _weights(b, [b.dim(), x.dims[-2]], x, max(x.dims[-2])), x, rounds=True)
    else:
        batch = [b.one_of(dim, dim, fixed(1)) for dim in x.dims[:-2]] * b.chance(0.3)
        columns = [b.dim()] * (bool(batch) or b.chance(0.9))
        b.op("MatMul", x, _weights(b, [*batch, depth, *columns], x, max(depth)), rounds=True)


@step(1)
def projections(b: _Builder) -> None:
    """Several products of one tensor with weights, which the compiler may merge."""
    x = b.pick(FLOATS, range(2, 5))
    _need(is_fixed(x.dims[-1]) and x.dims[-1][0] > 0)
    for _ in range(b.one_of(2, 3)):
        depth, width = x.dims[-1][0], b.one_of(8, 16)
        y = b.op("MatMul", x, b.const(b.rng.standard_normal((depth, width)) / depth**0.5, x.dtype), rounds=True)
        for _ in range(b.one_of(0, 1, 2)):
            y = b.op(b.one_of("Add", "Mul"), y, b.leaf([fixed(width)] * b.chance(0.7), x.dtype), rounds=True)
        b.op("Transpose", y, perm=b.random.sample(range(y.rank), y.rank))


@step(2)
def attention(b: _Builder) -> None:
    q = b.pick(FLOATS, range(2, 5))
    _need(_filled(q, range(q.rank)))
    batch, length = [b.one_of(dim, dim, dim, fixed(1)) for dim in q.dims[:-2]], b.dim()
    _need(min(length) > 0)
    keys = _weights(b, [*batch, length, q.dims[-1]], q, max(q.dims[-1]))
    turned = b.op("Transpose", keys, perm=[*range(q.rank - 2), q.rank - 1, q.rank - 2], keep=False)
    scores = b.op("MatMul", q, turned, rounds=True)
    for _ in range(b.one_of(0, 1, 2)):
        scores = b.op(b.one_of("Add", "Mul"), scores, b.partner(scores), rounds=True)
    values = keys if b.chance(0.2) else b.leaf([*batch, length, b.dim()], q.dtype)
    b.op("MatMul", b.op("Softmax", scores, rounds=True), values, rounds=True)


def _window(b: _Builder, x: Tensor, dilated: bool = True) -> dict:
    _need(_filled(x, range(1, x.rank)))
    kernel = [b.one_of(1, 2, 3, 3, 5) for _ in x.dims[2:]]
    dilations = [b.one_of(1, 1, 1, 2) if dilated else 1 for _ in kernel]
    pads = [b.random.randrange(size) for size in kernel * 2]
    for k, dim in enumerate(x.dims[2:]):
        _need(min(dim) + pads[k] + pads[k + len(kernel)] > (kernel[k] - 1) * dilations[k])
    strides = [b.one_of(1, 1, 2, 3) for _ in kernel]
    return {"kernel_shape": kernel, "pads": pads, "strides": strides, "dilations": dilations}


@step(6)
def conv(b: _Builder) -> None:
    x = b.pick(FLOATS, (3, 4, 4, 5))
    window, channels = _window(b, x), x.dims[1][0]
    _need(is_fixed(x.dims[1]))
    group = b.one_of(1, 1, channels, *(g for g in (2, 3, 4) if channels % g == 0))
    filters, depth = group * b.one_of(1, 1, 2, 3, 4, *(8, 13) * (group < 4)), channels // group
    transposed = b.chance(0.2)
    shape = [channels, filters // group] if transposed else [filters, depth]
    kernel = window["kernel_shape"]
    weights = _weights(b, list(map(fixed, shape + kernel)), x, depth * math.prod(kernel))
    bias = [b.leaf([fixed(filters)], x.dtype)] * b.chance(0.5)
    b.op("ConvTranspose" if transposed else "Conv", x, weights, *bias, group=group, rounds=True, **window)


@step(3)
def pool(b: _Builder) -> None:
    x = b.pick(FLOATS, (3, 4, 4, 5))
    window = _window(b, x, dilated=False)
    if b.chance(0.2):
        b.op(b.one_of("GlobalAveragePool", "GlobalMaxPool"), x, rounds=True)
    elif b.chance(0.5):
        b.op("MaxPool", x, **window)
    else:
        b.op("AveragePool", x, count_include_pad=b.one_of(0, 1), rounds=True, **window)
