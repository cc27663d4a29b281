"""Parquet files with one vector per view: style statistics, base domains and soft labels."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = pa.schema([("view_row", pa.int64()), ("vector", pa.list_(pa.float32()))])
ROWS_PER_GROUP = 8192


def write_vectors(path: Path, rows: Iterable[int] = (), vectors: np.ndarray | None = None) -> None:
    """Write (len(rows), D) `vectors`. `rows` index the table of views. With neither, the file is empty."""
    index = np.fromiter(rows, np.int64)
    with pq.ParquetWriter(path, SCHEMA, use_dictionary=False) as writer:
        for start in range(0, len(index), ROWS_PER_GROUP):
            assert vectors is not None
            group = slice(start, start + ROWS_PER_GROUP)
            column = pa.FixedSizeListArray.from_arrays(vectors[group].ravel(), vectors.shape[1])
            writer.write_table(pa.table([index[group], column], schema=SCHEMA))


def read_vectors(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Return the (N,) view rows and the (N, D) vectors."""
    rows = [np.empty(0, np.int64)]
    vectors = []
    for group in pq.ParquetFile(path).iter_batches(ROWS_PER_GROUP):
        rows.append(group["view_row"].to_numpy())
        vectors.append(group["vector"].flatten().to_numpy().reshape(len(group), -1))
    return np.concatenate(rows), np.concatenate(vectors) if vectors else np.empty((0, 0), np.float32)
