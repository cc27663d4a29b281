"""Detect changes to files from their metadata, without reading them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path


def get_workspace_directory() -> Path:
    """Return the user's project directory. It is not the working directory in a queued or temporary experiment."""
    return Path(os.environ.get("DVC_ROOT", "")).absolute()


def read_file_states(paths: Iterable[Path]) -> dict[str, tuple[int, int]]:
    """Return the size and modification time of each file in `paths`, which are files or directories.

    Hidden files and bytecode inside a directory are omitted: no stage reads them.
    """
    states = {}
    for path in paths:
        files = (os.path.join(directory, name) for directory, names in _walk(path) for name in names)  # noqa: PTH118
        for file in files if path.is_dir() else [str(path)]:
            with suppress(OSError):
                status = os.stat(file)  # noqa: PTH116
                states[file] = (status.st_size, status.st_mtime_ns)
    return states


def find_nested_repositories(path: Path, project_directory: Path) -> list[Path]:
    """Return the directories in the dependency `path` that DVC omits from its hash: those of another DVC repository."""
    project_directory = project_directory.absolute()
    path = project_directory / path
    parents = [parent for parent in Path(os.path.normpath(path)).parents if project_directory in parent.parents]
    if any((parent / ".dvc").exists() for parent in parents):
        return [path]
    return [Path(directory) for directory, _ in _walk(path) if Path(directory, ".dvc").exists()]


def find_rejected_ignore_file(path: Path, project_directory: Path) -> Path | None:
    """Return a .dvcignore file for which DVC refuses to hash the dependency `path`, if it has one.

    DVC skips a nested repository, with its .dvcignore, only inside the project.
    """
    project_directory = project_directory.absolute()
    path = Path(os.path.normpath(project_directory / path))
    for directory, _, names in os.walk(path):
        if ".dvcignore" in names:
            ignore_file = Path(directory, ".dvcignore")
            if not any(
                project_directory in parent.parents and (parent / ".dvc").exists() for parent in ignore_file.parents
            ):
                return ignore_file
    return None


def _walk(path: Path) -> Iterator[tuple[str, list[str]]]:
    for directory, subdirectories, names in os.walk(path):
        subdirectories[:] = [name for name in subdirectories if not name.startswith(".") and name != "__pycache__"]
        yield directory, [name for name in names if not name.startswith(".")]
