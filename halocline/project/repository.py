"""Create a project's directory and git repository atomically: a failure leaves nothing behind."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from halocline.errors import HaloclineError
from halocline.io.git import run_git
from halocline.project.template import FILES

PLACEHOLDER_IDENTITY = {"user.name": "Halocline user", "user.email": "user@localhost"}
_RESERVED_NAMES = sorted({".git", "halocline", *(pattern.partition("/")[0] for pattern in FILES)})


def check_project_directory(directory: Path) -> None:
    """Raise unless git is installed and `directory` is absent or has none of a project's top-level names."""
    if not shutil.which("git"):
        raise HaloclineError("git is not installed, and DVC keeps its experiments in git. Install it and try again.")
    if os.path.lexists(directory) and not directory.is_dir():
        raise HaloclineError(f"{directory} exists and is not a directory. Choose another name.")
    if conflicts := [name for name in _RESERVED_NAMES if os.path.lexists(directory / name)]:
        raise HaloclineError(
            f"{directory} already has {', '.join(conflicts)}. Nothing was changed. Choose a new directory."
        )


@contextmanager
def open_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield an empty directory, whose contents are moved into `directory` unless the block raises."""
    try:
        with ExitStack() as rollback:
            for missing in reversed([path for path in (directory, *directory.parents) if not path.exists()]):
                missing.mkdir()
                rollback.callback(_remove_if_empty, missing)
            with tempfile.TemporaryDirectory(prefix=".staging-", dir=directory) as name, ExitStack() as moves:
                staging_directory = Path(name)
                yield staging_directory
                check_project_directory(directory)
                for entry in list(staging_directory.iterdir()):
                    moves.callback(entry.rename(directory / entry.name).rename, entry)
                moves.pop_all()
            rollback.pop_all()
    except OSError as error:
        raise HaloclineError(f"Cannot write {directory}: {error.strerror}. Choose a writable directory.") from error


def create_repository(directory: Path, message: str) -> bool:
    """Create a repository and commit all files. Return whether it needed a placeholder author, as DVC needs one too."""
    run_git(directory, "init", "--quiet")
    missing_keys = [key for key in PLACEHOLDER_IDENTITY if not run_git(directory, "config", "--default=", "--get", key)]
    for key in missing_keys:
        run_git(directory, "config", key, PLACEHOLDER_IDENTITY[key])
    run_git(directory, "add", "--all", "--force")  # the user's global ignore rules may match *.csv or data/
    # A file, because an argument is limited in length and to the characters of the locale's encoding.
    message_path = directory / ".git" / "COMMIT_EDITMSG"
    message_path.write_text(message, encoding="utf-8", errors="backslashreplace")
    try:
        run_git(directory, "commit", "--quiet", "--file", message_path)
    except HaloclineError as error:
        raise HaloclineError(f"{error}\nNo project was made.") from error
    return bool(missing_keys)


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
