"""A host copy of a run's tensors, which a background thread writes with `torch.save` while training continues."""

from collections.abc import Mapping
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import torch
from torch import Tensor

from halocline.io.atomic import open_atomic
from halocline.training.flat_buffer import FlatBuffer


class Snapshot:
    """One flat buffer per dtype for tensors like those in `like`. It is reused for every checkpoint."""

    def __init__(self, like: Mapping[str, Tensor]) -> None:
        self.names = list(like)
        self._groups: list[tuple[list[str], FlatBuffer, Tensor]] = []
        self._host_tensors: dict[str, Tensor] = {}
        for dtype in dict.fromkeys(tensor.dtype for tensor in like.values()):
            names = [name for name, tensor in like.items() if tensor.dtype == dtype]
            flat = FlatBuffer([like[name] for name in names])
            host = flat.buffer
            if not host.is_cpu:
                host = torch.empty(len(host), dtype=dtype, pin_memory=host.is_cuda)
            self._groups.append((names, flat, host))
            for name, view in zip(names, flat.views, strict=True):
                self._host_tensors[name] = host.as_strided(view.shape, view.stride(), view.storage_offset())

    def copy_from(self, tensors: Mapping[str, Tensor]) -> bool:
        """Copy `tensors` to the host, and return whether every value is finite."""
        is_finite = True
        for names, flat, host in self._groups:
            buffer = flat.copy_from([tensors[name] for name in names])
            host.copy_(buffer)
            is_finite &= bool(buffer.sum().isfinite())
        return is_finite

    def write(self, path: Path, metadata: Mapping[str, Any]) -> None:
        """`metadata` may hold only numbers, strings, lists and dictionaries."""
        with open_atomic(path) as file:
            try:
                torch.save((self._host_tensors, metadata), file)
            except RuntimeError as error:
                # After a failed write, closing the archive fails too, and that error hides the first one.
                if isinstance(error.__context__, OSError):
                    raise error.__context__ from None
                raise


def read_snapshot(content: bytes) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and metadata. zipfile verifies the archive's CRC-32 checksums, which `torch.load` does not."""
    with ZipFile(BytesIO(content)) as archive:
        if damaged_name := archive.testzip():
            raise BadZipFile(f"Wrong checksum for {damaged_name}")
    return torch.load(BytesIO(content), weights_only=True)
