"""Map a model over Parquet files with Ray Data."""

from __future__ import annotations

import logging
import math
import os
import re
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from tempfile import NamedTemporaryFile
from time import perf_counter

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data

from wgrt.batch.cluster import ClusterError, cluster
from wgrt.batch.rows import Layout, run_rows
from wgrt.batch.shards import Shards, find_files
from wgrt.engine.supply import open_model
from wgrt.errors import Error, InvalidArgument
from wgrt.files import replacing
from wgrt.session.feeds import Signature
from wgrt.session.inference import InferenceSession
from wgrt.tools import Report, progress
from wgrt.tools.inputs import read_inputs
from wgrt.tools.locate import ModelName

BLOCK_BATCHES = 128  # the most in one block, which is a worker's piece of work and one output file
SPARE_ATTEMPTS = 1  # beyond one for each worker
PART = re.compile(r"wgrt-\d+\.parquet")

Work = tuple[ModelName, Layout, "Attempts"]


def map_parquet(
    model: ModelName | str | os.PathLike[str],
    data: str | os.PathLike[str] | Iterable[str | os.PathLike[str]],
    output: str | os.PathLike[str],
    *,
    columns: Mapping[str, str] | None = None,
    inputs: Sequence[str] = (),
    only: Sequence[str] = (),
    keep: Sequence[str] | None = None,
    batch_size: int = 64,
    workers: int | None = None,
    address: str | None = None,
    overwrite: bool = False,
) -> Report:
    """The arguments are those of `wgrt batch`. If Ray is already running in this process, that is used."""
    if batch_size < 1 or (workers is not None and workers < 1):
        raise InvalidArgument("The batch size and the number of workers must be at least 1.")
    data = [data] if isinstance(data, str | os.PathLike) else data
    start, files, target = perf_counter(), find_files(data), Path(output).expanduser()
    _check_target(target, files, overwrite)
    path, pinned = (model if isinstance(model, ModelName) else ModelName(os.fspath(model))).fetch()
    layout = _layout(Signature(open_model(path).interface), columns or {}, inputs, only, keep)
    shards = Shards.checked(files, layout)
    rows = shards.rows
    progress.info("Starting Ray")
    with nullcontext() if ray.is_initialized() else cluster(address), replacing(target) as folder:
        gpus = int(ray.cluster_resources().get("GPU", 0))
        workers = workers or max(gpus, 1)
        progress.info("Running %d rows on %d workers", rows, workers)
        block = batch_size * min(BLOCK_BATCHES, math.ceil(rows / (4 * workers * batch_size)))
        attempts = Attempts(folder.with_name("attempts"), workers)
        attempts.folder.mkdir()
        with warnings.catch_warnings(action="ignore"):  # Ray's advice is on settings that the user does not have
            _run(shards, folder, (pinned, layout, attempts), block, batch_size, workers, gpus)
        parts = sorted(folder.glob("*.parquet"))
        if (written := sum(pq.read_metadata(part).num_rows for part in parts)) != rows:
            raise ClusterError(f"{written:,} of {rows:,} rows came back. Do all machines share {target.parent}?")
        for number, part in enumerate(parts):
            part.rename(folder / f"wgrt-{number:06}.parquet")
        _check_target(target, files, overwrite)  # again, since it may have gained files during a long job
    summary = {"rows": rows, "files": len(parts), "workers": workers, "gpus": gpus, "seconds": perf_counter() - start}
    return {"model": str(path), "output": str(target), **summary}


@dataclass(frozen=True)
class Attempts:
    """A file for each batch that is being run, which stays if its worker dies.

    Ray would retry for ever, and its own limit is used up by calls to a machine that is not yet known to be lost.
    """

    folder: Path
    workers: int  # all of which may have equal rows at one time

    @contextmanager
    def making(self, table: pa.Table) -> Iterator[None]:
        if not self.folder.is_dir():
            raise ClusterError("A worker cannot see the output's folder. Every machine must have it at the same path.")
        rows = zlib.crc32(table.slice(0, 1).combine_chunks().to_batches()[0].serialize())
        if len(list(self.folder.glob(f"{rows}-*"))) > self.workers + SPARE_ATTEMPTS:
            raise ClusterError("Workers keep dying on the same rows. If memory runs out, lower --batch-size.")
        with NamedTemporaryFile(prefix=f"{rows}-", dir=self.folder):
            yield


class Worker:
    """Its session opens the GPU that Ray gave it. See `DeviceOptions.resolve`."""

    def __init__(self, model: ModelName, layout: Layout, attempts: Attempts) -> None:
        self._model, self._layout, self._attempts = model, layout, attempts

    @cached_property
    def _session(self) -> InferenceSession:
        """Opened by the first batch, since Ray takes an error in a constructor for a death."""
        return InferenceSession(self._model.fetch()[0])

    def __call__(self, table: pa.Table) -> pa.Table:
        with self._attempts.making(table):
            return run_rows(self._session, self._layout, table)


def _run(shards: Shards, folder: Path, work: Work, block: int, batch_size: int, workers: int, gpus: int) -> None:
    """Ray computes a block again if its worker dies, and hands on each block once."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    try:
        table = shards.read()
        table.context.execution_options.preserve_order = True
        table.context.raise_original_map_exception = True
        table.context.enable_progress_bars = False
        table.repartition(target_num_rows_per_block=block).map_batches(
            Worker,
            fn_constructor_args=work,
            batch_size=batch_size,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(size=workers),
            num_cpus=0,  # reading and writing need them
            num_gpus=gpus and 1 / math.ceil(workers / gpus),
        ).write_parquet(str(folder))
    except (ray.exceptions.RayError, pa.ArrowException, OSError) as error:
        cause = getattr(error, "cause", error)
        raise cause if isinstance(cause, Error) else ClusterError(f"The job failed: {cause}") from None


def _check_target(target: Path, files: Sequence[Path], overwrite: bool) -> None:
    if any(file.resolve().is_relative_to(target.resolve()) for file in files):
        raise InvalidArgument(f"{target} holds input files. Write to another folder.")
    if target.is_file():
        raise InvalidArgument(f"{target} is a file, but the output is a folder.")
    if not target.resolve().parent.is_dir():
        raise InvalidArgument(f"There is no folder {target.parent} to write {target.name} in.")
    held = sorted(path.name for path in target.glob("*"))
    if others := [name for name in held if not PART.fullmatch(name)]:
        raise InvalidArgument(f"{target} holds {others[0]}, which `wgrt batch` did not write. Write to another folder.")
    if held and not overwrite:
        raise InvalidArgument(f"{target} holds an earlier output. Give --overwrite to replace it.")


def _layout(
    signature: Signature,
    columns: Mapping[str, str],
    inputs: Sequence[str],
    only: Sequence[str],
    keep: Sequence[str] | None,
) -> Layout:
    constants = read_inputs(inputs, signature)
    for name in columns:
        signature.check_input_name(name)
        if name in constants:
            raise InvalidArgument(f"Input {name!r} is given both a column and a value.")
    for name in only:
        signature.output_number(name)
    needed = [name for name in signature.required if not signature.inputs[name].optional]
    read = {signature.inputs[x]: columns.get(x, x) for x in (*needed, *columns) if x not in constants}
    if not read:
        raise InvalidArgument("No input of the model is left to read from the files.")
    outputs = list(dict.fromkeys(only)) or [declared.name for declared in signature.outputs]
    return Layout(read, constants, outputs, None if keep is None else list(dict.fromkeys(keep)))
