"""Write files atomically: a reader sees the old content or the new, never a part of either."""

import hashlib
import os
import secrets
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

PARTIAL_SUFFIX = ".partial"
WINDOWS_RETRY_DELAYS_SECONDS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)


@contextmanager
def open_atomic(path: Path) -> Iterator[BinaryIO]:
    """Open a temporary file that replaces `path` when the block ends without an exception.

    The temporary name is short and unique, so `path` may have a name of the maximum length, and of concurrent writers
    the last to finish wins. An `OSError` names `path`. A killed process leaves its file for `remove_partial_files`.
    """
    partial_path = path.with_name(f"{_get_partial_prefix(path)}{secrets.token_hex(8)}{PARTIAL_SUFFIX}")
    try:
        with partial_path.open("x+b") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        _replace_file(partial_path, path)
    except OSError as error:
        error.filename = str(path)
        raise
    finally:
        partial_path.unlink(missing_ok=True)


def write_atomic(path: Path, content: bytes) -> None:
    with open_atomic(path) as file:
        file.write(content)


def remove_partial_files(path: Path) -> None:
    """Delete the temporary files that killed writers of `path` left. No writer of `path` may be running."""
    for partial_path in path.parent.glob(f"{_get_partial_prefix(path)}*{PARTIAL_SUFFIX}"):
        partial_path.unlink(missing_ok=True)


def _get_partial_prefix(path: Path) -> str:
    return f".{hashlib.sha256(os.fsencode(path.name)).hexdigest()[:12]}-"


def _replace_file(source: Path, target: Path) -> None:
    """Rename over `target`. Windows refuses while any process, such as a virus scanner, has either file open."""
    for delay_seconds in WINDOWS_RETRY_DELAYS_SECONDS if sys.platform == "win32" else ():
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(delay_seconds)
    source.replace(target)
