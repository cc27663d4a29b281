"""Safetensors files with JSON metadata and checksums."""

import json
import zlib
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic

if TYPE_CHECKING:
    from torch import Tensor

Array = TypeVar("Array")
# With several metadata keys, safetensors writes them in an order that changes from run to run.
METADATA_KEY = "halocline"
# Of the tensors' bytes. Without this key the tensors are not verified, so that they can be edited.
DATA_CHECKSUM_KEY = "crc32"
# Of the tensors' names, types and shapes.
LAYOUT_CHECKSUM_KEY = "layout_crc32"
# Of the rest of the metadata, apart from the data checksum. Older files have neither this key nor the previous one.
# Either key makes this checksum mandatory, so corrupting one key cannot make a file pass for an older one.
METADATA_CHECKSUM_KEY = "metadata_crc32"


def write_tensors(path: Path, tensors: Mapping[str, "Tensor"], metadata: Mapping[str, Any]) -> None:
    """Write `tensors` and JSON-serialisable `metadata` atomically. Equal arguments give equal bytes."""
    write_arrays(path, convert_to_arrays(tensors), metadata)


def convert_to_arrays(tensors: Mapping[str, "Tensor"]) -> dict[str, np.ndarray]:
    return {name: tensor.detach().cpu().contiguous().numpy() for name, tensor in tensors.items()}


def write_arrays(path: Path, arrays: dict[str, np.ndarray], metadata: Mapping[str, Any]) -> None:
    """Like `write_tensors`, for contiguous NumPy arrays."""
    header = {**metadata, LAYOUT_CHECKSUM_KEY: _compute_layout_checksum(arrays)}
    header[METADATA_CHECKSUM_KEY] = _compute_json_checksum(header)
    header[DATA_CHECKSUM_KEY] = _compute_data_checksum(arrays)
    write_atomic(path, save(arrays, metadata={METADATA_KEY: json.dumps(header)}))


def read_metadata(path: Path) -> dict[str, Any]:
    """Read and verify the metadata, without reading the tensors."""
    metadata, _, _ = _read_header(path)
    return metadata


def read_tensors(path: Path) -> tuple[dict[str, "Tensor"], dict[str, Any]]:
    """Read and verify the tensors and the metadata."""
    from safetensors.torch import load_file as load_torch_file  # imports torch, which nothing else here needs

    return _read_verified(path, load_torch_file)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Like `read_tensors`, without torch."""
    return _read_verified(path, load_file)


def _read_verified(path: Path, load: Callable[[Path], dict[str, Array]]) -> tuple[dict[str, Array], dict[str, Any]]:
    metadata, data_checksum, layout_checksum = _read_header(path)
    try:
        tensors = load(path)
        is_intact = True
        if data_checksum is not None:
            arrays = {name: np.asarray(tensor) for name, tensor in tensors.items()}
            is_intact = data_checksum == _compute_data_checksum(arrays)
            is_intact &= layout_checksum in (None, _compute_layout_checksum(arrays))
    except (SafetensorError, RuntimeError, KeyError, TypeError, ValueError):
        is_intact = False
    if not is_intact:
        raise _build_checksum_error(path, "weights do not match their")
    return tensors, metadata


def _read_header(path: Path) -> tuple[dict[str, Any], int | None, int | None]:
    """Return the verified metadata, the data checksum and the layout checksum."""
    try:
        with safe_open(path, "np") as file:
            header = dict(json.loads(file.metadata()[METADATA_KEY]))
    except (OSError, SafetensorError) as error:
        raise HaloclineError(f"Cannot read {path} ({error}). Copy it again, or rebuild it with `dvc repro`.") from None
    except (KeyError, TypeError, ValueError, RecursionError):
        raise HaloclineError(f"{path} has no Halocline metadata. Give a file that the pipeline wrote.") from None

    data_checksum = header.pop(DATA_CHECKSUM_KEY, None)
    if METADATA_CHECKSUM_KEY in header or LAYOUT_CHECKSUM_KEY in header:
        metadata_checksum = header.pop(METADATA_CHECKSUM_KEY, None)
        if metadata_checksum != _compute_json_checksum(header):
            raise _build_checksum_error(path, "metadata does not match its")
    layout_checksum = header.pop(LAYOUT_CHECKSUM_KEY, None)
    return header, data_checksum, layout_checksum


def _build_checksum_error(path: Path, mismatch: str) -> HaloclineError:
    return HaloclineError(f"{path} is damaged: its {mismatch} checksum. Copy it again, or run `dvc repro`.")


def _compute_json_checksum(value: Any) -> int:
    return zlib.crc32(json.dumps(value).encode())


def _compute_layout_checksum(arrays: Mapping[str, np.ndarray]) -> int:
    return _compute_json_checksum([(name, arrays[name].dtype.name, arrays[name].shape) for name in sorted(arrays)])


def _compute_data_checksum(arrays: Mapping[str, Any]) -> int:
    checksum = 0
    for name in sorted(arrays):
        checksum = zlib.crc32(arrays[name], checksum)
    return checksum
