"""Parquet files of numeric columns with a checksum, through arro3, which is a fifth of pyarrow's size on disk.

The metadata has the CRC-32 of the whole file, computed with that field set to zeros. It is verified before parsing,
because the parser can abort the process on corrupt input.
"""

import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from io import BytesIO
from pathlib import Path

import numpy as np
from arro3.core import Array, RecordBatchReader, Table
from arro3.io import read_parquet, write_parquet

from halocline.io.atomic import write_atomic

ROWS_PER_BATCH = 2**16
_METADATA_KEY = "halocline"
_CHECKSUM_PREFIX = b"\tcrc32 "  # JSON escapes a tab, so the metadata cannot contain this.
_ZERO_CHECKSUM = b"00000000"


def write_columns(path: Path, columns: Mapping[str, np.ndarray], metadata: str) -> None:
    """Write the file atomically. `metadata` is JSON text."""
    table = Table.from_pydict({name: Array.from_numpy(np.ascontiguousarray(array)) for name, array in columns.items()})
    fields = {_METADATA_KEY: metadata, "checksum": (_CHECKSUM_PREFIX + _ZERO_CHECKSUM).decode()}
    write_parquet(table, buffer := BytesIO(), compression="snappy", key_value_metadata=fields, skip_arrow_metadata=True)
    content = bytearray(buffer.getbuffer())
    field = _locate_checksum(content)
    assert field is not None
    content[field] = b"%08x" % zlib.crc32(content)
    write_atomic(path, bytes(content))


def read_metadata(path: Path) -> str:
    """Return the `metadata` of `write_columns`. Raises ValueError if the file is damaged."""
    with _open_reader(path) as reader:
        return reader.schema.metadata_str[_METADATA_KEY]


def read_columns(path: Path) -> tuple[dict[str, np.ndarray], str]:
    """Return the `columns` and `metadata` of `write_columns`. Raises ValueError if the file is damaged."""
    with _open_reader(path) as reader:
        table = reader.read_all()
        columns = {name: table[name].to_numpy() if len(table) else np.zeros(0) for name in table.column_names}
        return columns, table.schema.metadata_str[_METADATA_KEY]


@contextmanager
def _open_reader(path: Path) -> Iterator[RecordBatchReader]:
    content = bytearray(path.read_bytes())
    try:
        _verify_checksum(content)
        yield read_parquet(BytesIO(content), batch_size=ROWS_PER_BATCH)
    except MemoryError:
        raise
    except Exception as error:  # arro3 has no exception class of its own.
        raise ValueError(error) from None


def _verify_checksum(content: bytearray) -> None:
    if field := _locate_checksum(content):
        stored_checksum = bytes(content[field])
        content[field] = _ZERO_CHECKSUM
        if stored_checksum != b"%08x" % zlib.crc32(content):
            raise ValueError("its checksum does not match")
    elif find_spec("pyarrow"):  # Earlier versions wrote Parquet's page checksums instead, which arro3 ignores.
        from pyarrow.parquet import ParquetFile

        ParquetFile(BytesIO(content), page_checksum_verification=True).read(use_threads=False)


def _locate_checksum(content: bytearray) -> slice | None:
    index = content.rfind(_CHECKSUM_PREFIX)
    start = index + len(_CHECKSUM_PREFIX)
    return slice(start, start + len(_ZERO_CHECKSUM)) if index >= 0 else None
