"""The `--out` directory, in which `compare` replaces only files that it wrote and that are unchanged since."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from halocline.errors import HaloclineError
from halocline.io.atomic import write_atomic
from halocline.io.hashing import hash_file

MANIFEST_NAME = ".compare-manifest.json"
LOCK_NAME = ".compare-manifest.lock"
# Release 0.2.0 wrote these files and no manifest.
LEGACY_FILE_NAMES = ("runs.csv", "table.csv", "table.md", "table.tex")
LEGACY_RUNS_HEADER = b"row,scg,seed,experiment,domain,class,metric,value"

Manifest = dict[str, list[str]]  # by relative path, the SHA-256 hashes of the contents that may be replaced


class OutputDirectory:
    """Where `table.tex` is not replaceable, the content goes to `table.2.tex`, and `notify` receives a message."""

    def __init__(self, path: Path, notify: Callable[[str], None]) -> None:
        self.path = path
        self.log_directory = path / "logs"
        self._notify = notify
        self._reported_paths: set[Path] = set()
        with self._edit_manifest() as manifest:
            if not (path / MANIFEST_NAME).exists():
                self._adopt_legacy_files(manifest)
            self.log_directory.mkdir(exist_ok=True)

    def write_text(self, name: str, text: str) -> None:
        content = text.encode(errors="backslashreplace")
        with self._edit_manifest() as manifest:
            path = self._find_writable_path(self.path / name, manifest)
            # Both hashes are saved before the file, so that it stays replaceable if the process is killed in between.
            previous_hashes = [hash_file(path)] if path.exists() else []
            manifest[self._get_key(path)] = [*previous_hashes, hashlib.sha256(content).hexdigest()]
            self._save_manifest(manifest)
            write_atomic(path, content)
            del manifest[self._get_key(path)][:-1]

    def create_log(self, experiment_name: str) -> Path:
        """Create an empty log file. It is not replaceable until `record_log` is called."""
        with self._edit_manifest() as manifest:
            path = self._find_writable_path(self.log_directory / f"{experiment_name}.log", manifest)
            manifest.pop(self._get_key(path), None)
            write_atomic(path, b"")
        return path

    def record_log(self, path: Path) -> None:
        with self._edit_manifest() as manifest, suppress(FileNotFoundError):
            manifest[self._get_key(path)] = [hash_file(path)]

    def _find_writable_path(self, preferred: Path, manifest: Manifest) -> Path:
        def is_writable(path: Path) -> bool:
            if path.is_symlink() or path.is_dir():
                return False
            return not path.exists() or hash_file(path) in manifest.get(self._get_key(path), [])

        path = next(filter(is_writable, _generate_numbered_paths(preferred)))
        if path != preferred and path not in self._reported_paths:
            self._reported_paths.add(path)
            self._notify(f"{preferred} was edited, or not written by compare, so it is kept. Writing {path} instead.")
        return path

    def _adopt_legacy_files(self, manifest: Manifest) -> None:
        """Make the tables of release 0.2.0 replaceable. They may have been edited, so copy them first."""
        runs_path = self.path / "runs.csv"
        if not (self.log_directory.is_dir() and runs_path.is_file()):
            return
        with runs_path.open("rb") as file:
            if file.readline().rstrip() != LEGACY_RUNS_HEADER:
                return
        backup_directory = next(path for path in _generate_numbered_paths(self.path / "backup") if not path.exists())
        backup_directory.mkdir()
        for name in LEGACY_FILE_NAMES:
            if (self.path / name).is_file():
                shutil.copy2(self.path / name, backup_directory)
                manifest[name] = [hash_file(backup_directory / name)]
        self._notify(f"The tables that an earlier release wrote to {self.path} were copied to {backup_directory}.")

    @contextmanager
    def _edit_manifest(self) -> Iterator[Manifest]:
        """Yield the manifest under a lock, since several comparisons may share the directory, and then save it."""
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            with FileLock(self.path / LOCK_NAME):
                manifest = {}
                with suppress(FileNotFoundError, ValueError):  # without a readable manifest, no file is replaceable
                    manifest = json.loads((self.path / MANIFEST_NAME).read_bytes())
                yield manifest
                self._save_manifest(manifest)
        except OSError as error:
            raise HaloclineError(
                f"Cannot write {error.filename or self.path}: {error.strerror}. Pass another directory as --out."
            ) from None

    def _save_manifest(self, manifest: Manifest) -> None:
        write_atomic(self.path / MANIFEST_NAME, json.dumps(manifest, indent=1).encode())

    def _get_key(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()


def _generate_numbered_paths(path: Path) -> Iterator[Path]:
    yield path
    for number in count(2):
        yield path.with_name(f"{path.stem}.{number}{path.suffix}")
