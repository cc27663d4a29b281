"""Share one `predict` among all processes that run the same command, on any number of machines.

They need no ranks and no network, only file locks, which the system releases when a process is killed. The process that
holds the command's lock is the coordinator: it alone locks the results directory and writes the tables. The others only
add parts to the store. Every process locks a part before it analyses it.
"""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from filelock import FileLock, Timeout

from halocline.counting.manifest import STORE_NAME, InputRecord
from halocline.counting.results_directory import prepare_results_directory
from halocline.counting.store import DetectionStore
from halocline.io.atomic import write_atomic
from halocline.io.hashing import compute_fingerprint

Result = TypeVar("Result")
LOCK_DIRECTORY = Path(STORE_NAME, "locks")
POLL_INTERVAL_SECONDS = 0.2


def run_shared(
    directory: Path, command: object, coordinate: Callable[[], Result], assist: Callable[[], None]
) -> Result | None:
    """Return the result of `coordinate`, or None if another process with an equal `command` has completed it.

    While another process is the coordinator, this one calls `assist` and then waits. If the coordinator fails or is
    killed, a waiting process replaces it. `command` must be JSON-serialisable.
    """
    with prepare_results_directory(directory):
        lock = _create_lock(directory / LOCK_DIRECTORY, ["command", command])
        completion_path = Path(lock.lock_file).with_suffix(".complete")
        earlier_completion = _identify_version(completion_path)
        if not _try_acquire(lock):
            print("Another process is running the same command. This one shares its inputs.", flush=True)
            assist()
            lock.acquire(poll_interval=POLL_INTERVAL_SECONDS)
        try:
            if _identify_version(completion_path) != earlier_completion:
                return None
            result = coordinate()
            write_atomic(completion_path, b"")
            return result
        finally:
            lock.release()


def analyse_unclaimed_parts(
    store: DetectionStore,
    parts: Iterable[list[InputRecord]],
    analyse: Callable[[list[InputRecord]], None],
    skip: Callable[[list[InputRecord]], None],
    is_coordinator: bool,
) -> None:
    """Call `analyse` on the inputs of each part that no other process has analysed, and `skip` on the others.

    `analyse` must commit with `DetectionStore.write_part`. The coordinator then waits for the parts that other
    processes had locked, and analyses those that they did not commit. It alone retries after an I/O error.
    """

    def is_pending(record: InputRecord) -> bool:
        return not store.is_finished(record.key) if is_coordinator else record.key not in store.statuses

    def analyse_and_release(part: list[InputRecord], lock: FileLock) -> None:
        try:
            store.refresh_part([record.key for record in part])
            skip([record for record in part if not is_pending(record)])
            if pending := list(filter(is_pending, part)):
                analyse(pending)
        finally:
            lock.release()

    locked_parts = []
    for part in parts:
        if _try_acquire(lock := _create_part_lock(store, part)):
            analyse_and_release(part, lock)
        else:
            locked_parts.append(part)
    for part in locked_parts if is_coordinator else ():
        (lock := _create_part_lock(store, part)).acquire(poll_interval=POLL_INTERVAL_SECONDS)
        analyse_and_release(part, lock)


def _create_part_lock(store: DetectionStore, part: Sequence[InputRecord]) -> FileLock:
    return _create_lock(store.results_directory / LOCK_DIRECTORY, [store.directory.name, [each.key for each in part]])


def _create_lock(directory: Path, identity: object) -> FileLock:
    directory.mkdir(exist_ok=True)
    return FileLock(directory / f"{compute_fingerprint(identity)}.lock")


def _try_acquire(lock: FileLock) -> bool:
    try:
        lock.acquire(blocking=False)
    except Timeout:
        return False
    return True


def _identify_version(path: Path) -> tuple[int, int] | None:
    """Return a value that changes whenever `write_atomic` replaces `path`."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_ino, status.st_mtime_ns
