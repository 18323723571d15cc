"""Run a model on the rows of an Arrow table."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wgrt.errors import InvalidArgument
from wgrt.frontend.model import Declared
from wgrt.session.inference import InferenceSession
from wgrt.tools.arrays import converted, plain
from wgrt.tools.inputs import Feeds


@dataclass(frozen=True)
class Layout:
    """How a table and a model meet. A row is one place along the first axis of each input and output."""

    columns: Mapping[Declared, str]  # for each input that is read from the table
    constants: Feeds  # the other inputs
    outputs: Sequence[str]
    kept: Sequence[str] | None  # columns that are copied, or None for all


def run_rows(session: InferenceSession, layout: Layout, table: pa.Table) -> pa.Table:
    """Rows of one shape run together. None is padded, since only the model knows what padding would mean."""
    cells = {declared: _cells(table[column], declared, column) for declared, column in layout.columns.items()}
    alike = defaultdict(list)
    for row, values in enumerate(zip(*cells.values())):
        alike[tuple(value.shape for value in values)].append(row)
    fixed = next((v.shape[0] for v in cells if v.shape and isinstance(v.shape[0], int)), None)
    step = fixed or len(table)
    groups = [rows[start : start + step] for rows in alike.values() for start in range(0, len(rows), step)]
    pieces = []
    for rows in groups:
        filled = rows + rows[-1:] * ((fixed or 0) - len(rows))
        feeds = {declared.name: np.stack([values[row] for row in filled]) for declared, values in cells.items()}
        results = zip(layout.outputs, session.run(layout.outputs, layout.constants | feeds))
        pieces.append(pa.table({name: _column(name, x, len(filled))[: len(rows)] for name, x in results}))
    computed = pa.concat_tables(pieces).take(np.argsort(np.concatenate(groups)))
    kept = table if layout.kept is None else table.select(layout.kept)
    return pa.table(kept.columns + computed.columns, kept.column_names + computed.column_names)


def _cells(column: pa.ChunkedArray, declared: Declared, name: str) -> list[np.ndarray]:
    """Each row as an array. A flat list is folded to the model's shape if that is fixed."""
    assert declared.dtype is not None
    what, values = f"Column {name!r}", column.combine_chunks()
    if isinstance(values, pa.ExtensionArray) and not values.null_count:  # a tensor type, of Arrow or of Ray
        whole = values.to_numpy_ndarray() if isinstance(values, pa.FixedShapeTensorArray) else values.to_numpy()
        return [converted(row, declared.dtype, what) for row in whole]
    elements, shapes = _flattened(values, what)
    rows = np.split(converted(elements, declared.dtype, what), np.cumsum(shapes.prod(axis=1))[:-1])
    inner: Any = (declared.shape or ())[1:]
    size = math.prod(inner) if declared.shape and all(isinstance(dim, int) for dim in inner) else None
    return [row.reshape(inner if len(shape) < 2 and row.size == size else shape) for row, shape in zip(rows, shapes)]


def _flattened(values: pa.Array, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The elements of nested lists, and the shape of each row. Each round takes off one level of lists."""
    shapes = np.zeros((len(values), 0), int)
    while not values.null_count and hasattr(values, "flatten") and not pa.types.is_struct(values.type):
        lengths, counts = pc.list_value_length(values).to_numpy(), shapes.prod(axis=1)  # of lists in each row
        firsts = np.where(counts > 0, np.append(lengths, 0)[np.cumsum(counts) - counts], 0)
        if not np.array_equal(np.repeat(firsts, counts), lengths):
            raise InvalidArgument(f"{what} has a row whose inner lists are of different lengths.")
        shapes, values = np.column_stack([shapes, firsts]), values.flatten()
    if values.null_count:
        raise InvalidArgument(f"{what} has a missing value. Drop such rows, or fill them.")
    return values.to_numpy(zero_copy_only=False), shapes


def _column(name: str, output: Any, rows: int) -> pa.Array:
    """Nested lists, which every reader of Parquet knows."""
    if not isinstance(output, np.ndarray) or output.shape[:1] != (rows,):
        found = f"has the shape {list(output.shape)}" if isinstance(output, np.ndarray) else "is no tensor"
        raise InvalidArgument(f"Output {name!r} {found}, not one item for each of {rows} rows. Choose with --only.")
    values = pa.array(plain(output).reshape(-1))
    for axis in reversed(range(1, output.ndim)):
        offsets = np.arange(math.prod(output.shape[:axis]) + 1) * output.shape[axis]
        values = pa.LargeListArray.from_arrays(offsets, values)
    return values
