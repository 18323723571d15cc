"""Run a model over Parquet files, on every GPU of a machine or of a Ray cluster. See docs/batch.md."""

from wgrt.batch.cluster import cluster
from wgrt.batch.job import map_parquet

__all__ = ["cluster", "map_parquet"]
