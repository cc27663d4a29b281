"""Hash files, and detect images that changed after ingest."""

import hashlib
import json
import re
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from halocline.errors import HaloclineError

_VIDEO_FRAME_SUFFIX = re.compile(r"#\d+$")


def hash_file(path: Path) -> str:
    """Return the SHA-256 of a file's content, in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(values: Any, paths: Iterable[Path] = ()) -> str:
    """Hash JSON-serialisable `values`, and the names and contents of the files in and under `paths`."""
    files = (file for path in paths for file in (path, *path.rglob("*")))
    hashes = {str(file): hash_file(file) for file in files if file.is_file() and "__pycache__" not in file.parts}
    return hashlib.sha256(json.dumps([values, hashes], sort_keys=True).encode()).hexdigest()[:24]


def resolve_image_path(path: str, sha256: str, table_directory: Path) -> str:
    """Return the file of an image table's row. A video frame, `VIDEO#NUMBER`, is stored beside the table."""
    if not _VIDEO_FRAME_SUFFIX.search(path):
        return path
    return str((table_directory / "frames" / f"{sha256}.jpg").absolute())


class ImageHashVerifier:
    """Verifies images against the hashes of an image table. An image is hashed again only if its status changes.

    Args:
        root: The directory that `paths` are relative to.
        paths: The image files.
        hashes: Their expected SHA-256.
        trusted_before_ns: A file whose status last changed before this time is not hashed. Windows does not record
            that time, and copying preserves the modification time, so there every file is hashed once.
    """

    def __init__(self, root: Path, paths: Iterable[str], hashes: Iterable[str], trusted_before_ns: int = 0) -> None:
        self._root = root
        self._paths = list(paths)
        self._hashes = list(hashes)
        self._trusted_before_ns = 0 if sys.platform == "win32" else trusted_before_ns
        self._verified_statuses: list[int | None] = [None] * len(self._paths)

    @classmethod
    def from_table(cls, root: Path, table: Path) -> "ImageHashVerifier":
        """Create a verifier for a Parquet image table, which trusts the files that are older than the table."""
        from pyarrow.parquet import ParquetFile

        with table.open("rb") as file:
            columns = ParquetFile(file).read(["path", "sha256"], use_threads=False).to_pydict()
        hashes = columns["sha256"]
        paths = [resolve_image_path(*row, table.parent) for row in zip(columns["path"], hashes, strict=True)]
        return cls(root, paths, hashes, table.stat().st_mtime_ns)

    def check(self, index: int) -> None:
        """Raise `HaloclineError` if the image at `index` was modified or deleted."""
        path = self._root / self._paths[index]
        fix = "Restore it, or run `dvc repro` to use the current data."
        try:
            status = path.stat()
            status_hash = hash((status.st_ctime_ns, status.st_mtime_ns, status.st_size, status.st_ino))
            is_verified = status_hash == self._verified_statuses[index] or status.st_ctime_ns < self._trusted_before_ns
            if not is_verified and hash_file(path) != self._hashes[index]:
                raise HaloclineError(f"{path} has changed since ingest read it. {fix}")
        except FileNotFoundError:
            raise HaloclineError(f"{path} was deleted after ingest. {fix}") from None
        self._verified_statuses[index] = status_hash

    def check_all(self) -> None:
        for index in range(len(self._paths)):
            self.check(index)
