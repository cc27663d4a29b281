from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from halocline.io.parquet_file import read_columns, read_metadata, write_columns

METADATA = '{"name": "\\tcrc32 海"}'


def generate_columns(row_count):
    random = np.random.default_rng(0)
    return {dtype: random.uniform(-99, 99, row_count).astype(dtype) for dtype in ("int8", "int32", "int64", "float64")}


@pytest.mark.parametrize("row_count", [0, 3000])
def test_files_are_interchangeable_with_those_of_pyarrow(tmp_path, row_count):
    columns = generate_columns(row_count)
    table = pa.table(columns, metadata={"halocline": METADATA})
    write_columns(tmp_path / "new.parquet", columns, METADATA)
    assert pq.read_table(tmp_path / "new.parquet").equals(table)
    assert pq.read_schema(tmp_path / "new.parquet").metadata[b"halocline"].decode() == METADATA
    pq.write_table(table, tmp_path / "old.parquet", write_page_checksum=True, row_group_size=1000)
    for path in tmp_path.iterdir():
        np.testing.assert_equal(read_columns(path), (columns, METADATA))
        assert read_metadata(path) == METADATA


def test_a_flipped_bit_or_truncation_never_changes_the_result(tmp_path):
    path = tmp_path / "a.parquet"
    columns = generate_columns(20)
    write_columns(path, columns, METADATA)
    content = path.read_bytes()
    for index, byte in enumerate(content):
        path.write_bytes(content[:index] + bytes([byte ^ 1 << index % 8]) + content[index + 1 :])
        with suppress(ValueError):  # Only damage to the label of the checksum leaves the file readable.
            np.testing.assert_equal(read_columns(path), (columns, METADATA))
        path.write_bytes(content[:index])
        with pytest.raises(ValueError):
            read_columns(path)


def test_a_flipped_bit_in_a_page_of_an_earlier_version_is_detected(tmp_path):
    path = tmp_path / "a.parquet"
    columns = generate_columns(20)
    pq.write_table(pa.table(columns, metadata={"halocline": METADATA}), path, write_page_checksum=True)
    content = bytearray(path.read_bytes())
    content[content.index(columns["float64"][:2].tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(ValueError, match="checksum"):
        read_columns(path)
