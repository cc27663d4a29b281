"""The outputs of a stage that fails, is killed or is skipped."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from halocline.errors import HaloclineError
from halocline.pipeline.definitions import StageDefinition
from halocline.pipeline.file_states import read_file_states

MARKER_DIRECTORY = Path("data/.incomplete")
SKIPPED_OUTPUT = b"skipped\n"  # DVC prints a warning whenever it hashes an empty file
DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def guard_outputs(stage: StageDefinition) -> Iterator[None]:
    """Mark the stage as incomplete until the block succeeds. An output without a suffix is a directory.

    If the block fails after writing, the output files are deleted. If it fails earlier, the previous outputs remain.
    """
    marker = MARKER_DIRECTORY / stage.name
    was_complete = not marker.exists()
    initial_states = read_file_states(stage.outputs)
    for directory in (MARKER_DIRECTORY, *(output.parent if output.suffix else output for output in stage.outputs)):
        directory.mkdir(parents=True, exist_ok=True)
    marker.touch()
    try:
        yield
    except BaseException:
        if read_file_states(stage.outputs) != initial_states:
            for output in stage.outputs:
                if output.is_file():
                    output.unlink()
        elif was_complete and initial_states:
            marker.unlink(missing_ok=True)
        raise
    marker.unlink(missing_ok=True)


def check_dependencies_complete(stage: StageDefinition, stages: Iterable[StageDefinition]) -> None:
    """Raise HaloclineError if `stage` depends on an output of one of `stages` that did not finish."""
    for producer in stages:
        if (MARKER_DIRECTORY / producer.name).exists() and (output := stage.find_output_used(producer)):
            raise HaloclineError(f"{output} is incomplete: the {producer.name} stage did not finish. Run `dvc repro`.")


def clear_incomplete_markers() -> None:
    shutil.rmtree(MARKER_DIRECTORY, ignore_errors=True)


def write_empty_outputs(outputs: Iterable[Path]) -> None:
    """Write the outputs of a skipped stage. DVC has no conditional stages, and requires every output to exist."""
    for output in outputs:
        match output.suffix:
            case ".json":
                output.write_bytes(b"{}\n")
            case ".parquet":
                from halocline.style.vectors import write_vectors

                write_vectors(output)
            case ".safetensors":
                from halocline.io.tensor_file import write_tensors

                write_tensors(output, {}, {})
            case suffix if suffix:
                output.write_bytes(SKIPPED_OUTPUT)


@contextmanager
def translate_os_errors(outputs: Sequence[Path]) -> Iterator[None]:
    """Raise HaloclineError for a full disk or a file that cannot be opened."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause:  # Some libraries raise another error when they close the file.
            if isinstance(cause, OSError) and cause.errno in DISK_FULL_ERRNOS:
                raise HaloclineError(
                    f"Cannot write {cause.filename or ', '.join(map(str, outputs))}: {os.strerror(cause.errno)}. "
                    "Free space on that disk, and run the same command again."
                ) from None
            cause = cause.__context__
        if isinstance(error, FileNotFoundError):  # pyarrow gives the path as the message.
            raise HaloclineError(f"Cannot find {error.filename or error}. Run `dvc pull` or `dvc repro`.") from None
        if isinstance(error, OSError) and error.filename:
            raise HaloclineError(
                f"Cannot use {error.filename}: {error.strerror}. Check it and its directory."
            ) from None
        raise
