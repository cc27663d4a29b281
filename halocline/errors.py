"""The exceptions that are reported to users without a traceback."""

from pathlib import Path


class HaloclineError(Exception):
    """A problem that the user can fix. The message names the file or key, the cause and the fix.

    Stages and commands print it without a traceback.
    """


class FileError(HaloclineError):
    """A file that cannot be used. `file` is relative to `root`."""

    def __init__(self, root: Path, file: str, cause: str, fix: str) -> None:
        super().__init__(root, file, cause, fix)
        self.root = root
        self.file = file
        self.cause = cause
        self.fix = fix

    def __str__(self) -> str:
        return f"{self.root / self.file}: {self.cause}. {self.fix}."
