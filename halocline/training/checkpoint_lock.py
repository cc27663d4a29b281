"""Select and lock a run's checkpoint file, so that a restart finds it and no concurrent run shares it."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout

from halocline.io.atomic import remove_partial_files

CHECKPOINT_DIRECTORY = Path("models/checkpoints")
SUFFIX = ".checkpoint"


@contextmanager
def lock_checkpoint(key: str) -> Iterator[Path]:
    """Yield the checkpoint path of the run `key`, and delete the file if the block succeeds.

    It is under DVC_ROOT, which outlives the temporary copy that a queued experiment runs in. Concurrent runs with the
    same key each get a numbered file.
    """
    directory = Path(os.environ.get("DVC_ROOT", "")) / CHECKPOINT_DIRECTORY
    with ExitStack() as locks:
        try:
            locks.enter_context(_lock_file(CHECKPOINT_DIRECTORY / "workspace"))
        except Timeout:  # After a signal, the other process may be saving the checkpoint that this run resumes from.
            print("Waiting for the other training in this directory to end.")
            locks.enter_context(_lock_file(CHECKPOINT_DIRECTORY / "workspace", timeout=-1))
        for path in _iterate_candidate_paths(directory, key):
            with suppress(Timeout):
                locks.enter_context(_lock_file(path))
                break
        remove_partial_files(path)
        _report_other_checkpoints(directory, key)
        yield path
        _delete_checkpoint(path)
        for duplicate in directory.glob(f"{key}-*{SUFFIX}"):
            with suppress(Timeout), _lock_file(duplicate):
                _delete_checkpoint(duplicate)


def _iterate_candidate_paths(directory: Path, key: str) -> Iterator[Path]:
    yield from sorted(directory.glob(f"{key}-*{SUFFIX}"))
    yield from (directory / f"{key}-{number}{SUFFIX}" for number in count(1))


@contextmanager
def _lock_file(path: Path, timeout: float = 0) -> Iterator[None]:
    """The operating system releases the lock when its process exits."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(lock_path := path.absolute().with_suffix(".lock"), timeout):
        try:
            yield
        finally:
            lock_path.unlink(missing_ok=True)


def _delete_checkpoint(path: Path) -> None:
    path.unlink(missing_ok=True)
    remove_partial_files(path)


def _report_other_checkpoints(directory: Path, key: str) -> None:
    if other_count := sum(not path.name.startswith(key) for path in directory.glob(f"*{SUFFIX}")):
        noun = "checkpoints" if other_count > 1 else "checkpoint"
        print(f"Not resuming from {other_count} {noun} of other parameters, data or code in {directory}.")
