"""Create an output directory completely or not at all, outside the source and without replacing any file."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from halocline.errors import HaloclineError
from halocline.io.atomic import PARTIAL_SUFFIX


def check_output_directory(output_directory: Path, source_directories: Iterable[Path] = ()) -> None:
    """Raise HaloclineError unless `output_directory` is new or has only hidden files, and is outside every source."""
    with _convert_os_errors(output_directory):
        path = Path(os.path.realpath(output_directory))
        existing_paths = [each for each in (path, *path.parents) if os.path.lexists(each)]
        for source in source_directories:
            # `samefile` also recognises bind mounts, and another case on a case-insensitive file system.
            if source.exists() and any(each.samefile(source) for each in existing_paths):
                raise HaloclineError(
                    f"The output directory {output_directory} is inside the source {source}, where it would be read "
                    "as data. Choose a directory outside it."
                )
        if not existing_paths[0].is_dir():
            raise HaloclineError(f"{existing_paths[0]} is not a directory. Choose a new or empty output directory.")
        if path.exists() and any(not entry.name.startswith(".") for entry in path.iterdir()):
            raise HaloclineError(f"The output directory {output_directory} is not empty. Choose a new or empty one.")


@contextmanager
def create_scratch_directory(output_directory: Path) -> Iterator[Path]:
    """Yield a hidden temporary directory on the file system of `output_directory`, which need not exist."""
    path = Path(os.path.realpath(output_directory))
    parent = next(each for each in (path, *path.parents) if each.exists())
    with (
        _convert_os_errors(output_directory),
        TemporaryDirectory(prefix=".halocline-", suffix=PARTIAL_SUFFIX, dir=parent) as directory,
    ):
        yield Path(directory)


@contextmanager
def stage_output_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory whose content becomes that of `output_directory` if the block raises no exception."""
    check_output_directory(output_directory)
    path = Path(os.path.realpath(output_directory))
    with create_scratch_directory(output_directory) as scratch_directory:
        staging_directory = scratch_directory / "staging"  # unlike its parent, it has the permissions of the umask
        staging_directory.mkdir()
        yield staging_directory
        check_output_directory(output_directory)
        with ExitStack() as rollback:
            if path.exists():  # it may be a mount point or the working directory, so it is not replaced
                for entry in list(staging_directory.iterdir()):
                    rollback.callback(entry.rename(path / entry.name).rename, entry)
            else:
                for parent in reversed(path.parents):
                    if not parent.exists():
                        parent.mkdir()
                        rollback.callback(parent.rmdir)
                staging_directory.rename(path)
            rollback.pop_all()


@contextmanager
def _convert_os_errors(output_directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise HaloclineError(
            f"Cannot write {output_directory}: {error.strerror or error}. Choose a writable directory with enough free "
            "space."
        ) from error
