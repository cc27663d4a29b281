import json
import zlib

import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from halocline.errors import HaloclineError
from halocline.io.tensor_file import read_metadata, read_tensors, write_tensors

TENSORS = {"a": torch.tensor([[1.0, 2.0]]), "b": torch.tensor(3, dtype=torch.int32)}
METADATA = {"threshold": 0.5, "classes": ["cod", "sjøkreps"]}


@pytest.fixture
def path(tmp_path):
    write_tensors(tmp_path / "model.safetensors", TENSORS, METADATA)
    return tmp_path / "model.safetensors"


def assert_original_content(path):
    tensors, metadata = read_tensors(path)
    torch.testing.assert_close(tensors, TENSORS, rtol=0, atol=0)
    assert metadata == read_metadata(path) == METADATA


@pytest.mark.integration
def test_no_flipped_bit_changes_what_is_loaded(path):
    assert_original_content(path)
    content = path.read_bytes()
    accepted_count = 0
    with path.open("r+b", buffering=0) as file:
        for bit in range(8 * len(content)):
            corrupted = bytearray(content)
            corrupted[bit // 8] ^= 1 << bit % 8
            file.seek(0)
            file.write(corrupted)
            try:
                assert_original_content(path)
                accepted_count += 1
            except HaloclineError as error:
                assert path.name in str(error)
    assert accepted_count <= 1  # the case of the hexadecimal digit in \u00f8


@pytest.mark.parametrize("key", [b"metadata_crc32", b"layout_crc32", b'"crc32'])
def test_a_corrupt_checksum_key_does_not_disable_verification(path, key):
    content = path.read_bytes()
    assert content.count(key) == 1
    path.write_bytes(content.replace(key, key[:-1] + b"3").replace(b"0.5", b"0.1"))
    with pytest.raises(HaloclineError, match="metadata does not match its checksum"):
        read_metadata(path)


@pytest.mark.parametrize("has_checksum", [False, True])
def test_a_file_without_header_checksums_loads(path, has_checksum):
    checksum = {"crc32": zlib.crc32(b"".join(tensor.numpy().tobytes() for tensor in TENSORS.values()))}
    save_file(TENSORS, path, {"halocline": json.dumps(METADATA | checksum if has_checksum else METADATA)})
    assert_original_content(path)


def test_tensors_can_be_edited_by_removing_the_data_checksum(path):
    with safe_open(path, "np") as file:
        header = json.loads(file.metadata()["halocline"])
    del header["crc32"]
    save_file({"c": torch.ones(3)}, path, {"halocline": json.dumps(header)})
    assert list(read_tensors(path)[0]) == ["c"]
