"""The Parquet files that a job reads."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import ray.data
from ray.data.datasource.partitioning import Partitioning, PartitionStyle, PathPartitionParser

from wgrt.batch.rows import Layout
from wgrt.errors import InvalidArgument, NoSuchFile
from wgrt.session.feeds import no_such

_HIVE = Partitioning(PartitionStyle.HIVE, null_fallback="__HIVE_DEFAULT_PARTITION__")


def find_files(data: Iterable[str | os.PathLike[str]]) -> list[Path]:
    files: list[Path] = []
    for path in (Path(os.path.abspath(os.path.expanduser(item))) for item in data):
        found = [path] if path.is_file() else list(_files_in(path)) if path.is_dir() else []
        if not found:
            raise NoSuchFile(f"{path} holds no .parquet file." if path.is_dir() else f"There is no file {path}.")
        files += found
    return list(dict.fromkeys(files))


def _files_in(folder: Path) -> Iterator[Path]:
    """Unlike `rglob`, it follows links and passes over nothing that it cannot read, so that no row is lost.

    Names that begin with a dot or an underscore are those of markers and of unfinished work.
    """
    for path in sorted(path for path in folder.iterdir() if path.name[0] not in "._"):
        if not path.is_dir():
            if path.suffix.lower() in (".parquet", ".pq"):
                yield path
        elif path.is_symlink() and any(above.resolve() == path.resolve() for above in path.parents):
            raise InvalidArgument(f"{path} is a link to a folder that holds it.")
        else:
            yield from _files_in(path)


@dataclass(frozen=True)
class Shards:
    files: list[Path]  # those that have rows
    schema: pa.Schema  # of the columns that the job uses
    rows: int
    partitioned: bool  # whether folders give any of those columns

    @classmethod
    def checked(cls, files: Sequence[Path], layout: Layout) -> Shards:
        """Only footers are read. A writer cannot know the type of a column with no values, so that fits any."""
        counts: dict[Path, int] = {}
        schema, partitioned, clash = pa.schema([]), False, ""
        for file in files:
            own, rows = _footer(file)
            if not rows:
                continue
            folders = PathPartitionParser(_HIVE)(file.as_posix())
            held = dict(zip(own.names, own.types)) | {name: pa.string() for name in folders if name not in own.names}
            used = _used(file, held, layout)
            schema, counts[file] = _joined(schema, used, file) if counts else used, rows
            partitioned |= not set(used.names) <= set(own.names)
            for name in folders.keys() & own.names & set(used.names):
                clash = f"{file} has a column {name!r}, and so has one of its folders. Rename that folder."
        if not counts:
            raise InvalidArgument("The files have no rows.")
        if partitioned and clash:  # Ray would put the folder's value in the place of the file's
            raise InvalidArgument(clash)
        return cls(list(counts), schema, sum(counts.values()), partitioned)

    def read(self) -> ray.data.Dataset:
        paths, partitioning = list(map(str, self.files)), _HIVE if self.partitioned else None
        table = ray.data.read_parquet(paths, file_extensions=None, partitioning=partitioning, schema=self.schema)
        return table.select_columns(self.schema.names)


def _footer(file: Path) -> tuple[pa.Schema, int]:
    try:
        with pq.ParquetFile(file) as opened:
            return opened.schema_arrow, opened.metadata.num_rows
    except (pa.ArrowException, OSError) as error:
        raise InvalidArgument(f"{file} cannot be read as Parquet: {error}") from None


def _used(file: Path, held: Mapping[str, pa.DataType], layout: Layout) -> pa.Schema:
    kept = list(held) if layout.kept is None else layout.kept
    used = [*kept, *layout.columns.values()]
    for name in used:
        if name not in held:
            raise InvalidArgument(f"{file}: {no_such('column', name, held)}")
    for name in layout.outputs:
        if name in kept:
            raise InvalidArgument(f"{file} has a column {name!r}, which is also an output. Choose others with --keep.")
    return pa.schema({name: held[name] for name in used})


def _joined(earlier: pa.Schema, own: pa.Schema, file: Path) -> pa.Schema:
    def refuse(name: str) -> InvalidArgument:
        here, there = (x.field(name).type if name in x.names else "missing" for x in (own, earlier))
        return InvalidArgument(f"Column {name!r} is {here} in {file}, but {there} in the files before it.")

    if unshared := set(earlier.names) ^ set(own.names):
        raise refuse(min(unshared))
    fields = []
    for field in earlier:
        try:
            fields += pa.unify_schemas([pa.schema([field]), pa.schema([own.field(field.name)])])
        except pa.ArrowException:
            raise refuse(field.name) from None
    return pa.schema(fields)
