"""Time every tile of the matrix product on this GPU, over a grid of shapes, and keep the winners as a ladder."""

from __future__ import annotations

import json
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from onnx import helper

from wgrt.device.context import Context
from wgrt.device.tensor import DeviceTensor
from wgrt.device.timing import collecting
from wgrt.engine import tuning
from wgrt.engine.plans import Plans
from wgrt.engine.supply import Supply
from wgrt.errors import DeviceError, InvalidArgument
from wgrt.files import replacing
from wgrt.frontend.loader import load
from wgrt.frontend.tensors import type_code
from wgrt.ir.symbolic import MAX_SIZE
from wgrt.kernels.matmul import tiles
from wgrt.tools import Report, progress

# Each length that is measured, and those that it stands for.
DEPTHS = {64: (0, 128), 256: (128, 512), 1024: (512, MAX_SIZE)}
COLUMNS = {32: (0, 33), 64: (33, 96), 256: (96, 512), 1024: (512, MAX_SIZE)}
ROWS = (16384, 4096, 1024, 256, 64, 16)
WARM_UP = 0.25  # seconds; a GPU lowers its clocks while shaders compile
MARGIN = 1.05  # by which a tile must win, since each further one is a further shader to compile

Seconds = dict[int, float]  # by the number of rows


@dataclass(frozen=True)
class Cell:
    depth: int
    columns: int


def tune(context: Context) -> Report:
    if (path := tuning.path(context)) is None:
        raise InvalidArgument("WGRT_CACHE is off, so there is nowhere to keep the result.")
    ladders: dict[str, list[list[object]]] = {}
    results = []
    for family, candidates in tiles.candidates(context.caps).items():
        sweep = _Sweep(context, family)
        rules, timed = sweep.seconds(""), {}
        for number, name in enumerate(candidates, 1):
            progress.info("Timing %s, tile %d of %d", family, number, len(candidates))
            timed[name] = sweep.seconds(json.dumps({family: [[name, 0, [0, MAX_SIZE], [0, MAX_SIZE]]]}))
        for cell in rules:
            winners = list(_winners({name: seconds[cell] for name, seconds in timed.items()}))
            ladders.setdefault(family, []).extend(_rungs(cell, winners, candidates))
            results += [
                {"type": family, "rows": rows, **vars(cell), "tile": name}
                | {"rules_us": 1e6 * rules[cell][rows], "tuned_us": 1e6 * timed[name][cell][rows]}
                for rows, name in zip(ROWS, winners)
            ]
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as new:
        new.write_text(json.dumps(ladders), "utf-8")
    gain = math.exp(np.mean([math.log(x["rules_us"] / x["tuned_us"]) for x in results]))
    return {"adapter": context.device.adapter.info["device"], "file": str(path), "speedup": gain, "shapes": results}


def _winners(timed: dict[str, Seconds]) -> Iterator[str]:
    """For each number of rows."""
    chosen = ""
    for rows in ROWS:
        best = min(timed, key=lambda name: timed[name][rows])
        chosen = chosen if chosen and timed[chosen][rows] <= MARGIN * timed[best][rows] else best
        yield chosen


def _rungs(cell: Cell, winners: Sequence[str], candidates: dict[str, tiles.MatmulTile]) -> Iterator[list[object]]:
    """A tile serves down to halfway between its fewest rows and the next tile's most."""
    for name, rows, following, fewer in zip(winners, ROWS, [*winners[1:], ""], [*ROWS[1:], 0]):
        if name != following:
            tile = candidates[name]
            groups = math.ceil(math.sqrt(rows * fewer) / tile.m) * math.ceil(cell.columns / tile.n)
            yield [name, groups, DEPTHS[cell.depth], COLUMNS[cell.columns]]


class _Sweep:
    """One model with a product for each cell. Small whole numbers make every result exact, so each tile is checked."""

    def __init__(self, context: Context, family: str) -> None:
        self._context, self._cells = context, [Cell(depth, columns) for depth in DEPTHS for columns in COLUMNS]
        rng, dtype = np.random.default_rng(0), np.dtype(family)
        left = {depth: rng.integers(-1, 2, (max(ROWS), depth), np.int8).astype(dtype) for depth in DEPTHS}
        right = [rng.integers(-1, 2, (cell.depth, cell.columns)).astype(dtype) for cell in self._cells]
        self._expected = [left[len(b)][: min(ROWS)].astype(np.float32) @ b.astype(np.float32) for b in right]
        self._feeds = {f"a{depth}": DeviceTensor.of(a, context) for depth, a in left.items()}
        self._feeds |= {f"b{k}": DeviceTensor.of(b, context) for k, b in enumerate(right)}
        inputs = [
            helper.make_tensor_value_info(name, type_code(dtype), ("rows", x.shape[1]) if "a" in name else x.shape)
            for name, x in self._feeds.items()
        ]
        nodes = [helper.make_node("MatMul", [f"a{len(b)}", f"b{k}"], [f"{k}"]) for k, b in enumerate(right)]
        outputs = [helper.make_empty_tensor_value_info(node.output[0]) for node in nodes]
        self._model = load(helper.make_model(helper.make_graph(nodes, family, inputs, outputs)).SerializeToString())

    def seconds(self, ladder: str) -> dict[Cell, Seconds]:
        plans = Plans(Supply.of(self._model), self._context)
        plans.caps = replace(self._context.caps, tuning=ladder)

        def run(rows: int) -> list[DeviceTensor]:
            feeds = {name: x.reshape((rows, x.shape[1])) if "a" in name else x for name, x in self._feeds.items()}
            return list(plans.run(feeds, dict.fromkeys(range(len(self._cells)), True)).values())

        if not all(np.array_equal(got.read(), want) for got, want in zip(run(min(ROWS)), self._expected)):
            raise DeviceError(f"This device computes a wrong product with {ladder or 'the default tiles'}.")
        run(max(ROWS))
        end = time.perf_counter() + WARM_UP
        while time.perf_counter() < end:
            run(max(ROWS))
        found: dict[Cell, Seconds] = {cell: {} for cell in self._cells}
        for rows in ROWS:
            with collecting() as timings:
                for _ in range(3):
                    run(rows)
            for k, cell in enumerate(self._cells):
                own = (x.seconds for x in timings if x.dispatch.origins == (f"MatMul node '{k}'",))
                found[cell][rows] = max(min(own), 1e-9)
        return found
