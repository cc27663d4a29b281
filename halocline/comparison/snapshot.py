"""The state of the project when a comparison starts. Taking it changes neither the files nor git's index."""

import os
import shutil
from functools import cache
from pathlib import Path

from dvc.dependency import loads_from
from dvc.repo import Repo
from dvc.stage import Stage

from halocline.errors import HaloclineError
from halocline.io.git import run_git

# Untracked files under these paths join the snapshot, unless git ignores them.
CODE_PATHS = ("dvc.yaml", "stages", "plugins", "halocline")


class Snapshot:
    """A git tree of the tracked files and the code, uncommitted changes included. Other files are read in place.

    Paths are absolute, or relative to `project_directory`.
    """

    def __init__(self, repo: Repo, temporary_directory: Path) -> None:
        self.repo = repo
        self.project_directory = Path(repo.root_dir)
        try:
            self.head = self._run_git("rev-parse", "--verify", "HEAD")
        except HaloclineError:
            raise HaloclineError("DVC experiments start from a commit. Run `git add -A` and `git commit`.") from None
        self.prefix = self._run_git("rev-parse", "--show-prefix")
        self._index_path = str(temporary_directory / "index")
        self.tree = self._write_tree()
        # Each entry is "MODE TYPE OBJECT<tab>PATH".
        entries = [entry.partition("\t") for entry in self._run_git("ls-tree", "-rtz", self.tree).split("\0") if entry]
        self._object_ids = {Path(path): fields.split()[2] for fields, _, path in entries if "commit" not in fields}
        self.contains = cache(self._contains)
        self.get_initial_hash = cache(self._hash_in_place)

    def get_object_id(self, path: Path) -> str | None:
        return self._object_ids.get(path)

    def has_changed(self, path: Path) -> bool:
        """Whether a path that is read in place differs from its `get_initial_hash`."""
        return self._hash_in_place(path) != self.get_initial_hash(path)

    def _contains(self, path: Path) -> bool:
        """Whether the tree holds `path` and every file under it."""
        if path not in self._object_ids or (self.project_directory / path).is_symlink():
            return False
        options = ("--others", "--exclude=__pycache__")
        return not self._run_git("ls-files", *options, "--", path, GIT_INDEX_FILE=self._index_path)

    def _hash_in_place(self, path: Path) -> str | None:
        """Return DVC's hash, which it caches for unchanged files, or None if `path` does not exist."""
        (dependency,) = loads_from(Stage(self.repo, wdir=str(self.project_directory)), [os.fspath(path)])
        return dependency.get_hash().value if dependency.exists else None

    def _write_tree(self) -> str:
        shutil.copy2(self.project_directory / self._run_git("rev-parse", "--git-path", "index"), self._index_path)
        untracked = self._run_git("ls-files", "-z", "--others", "--exclude-standard", "--", *CODE_PATHS)
        self._run_git("add", "--update", GIT_INDEX_FILE=self._index_path)
        self._run_git("update-index", "--add", "-z", "--stdin", stdin=untracked, GIT_INDEX_FILE=self._index_path)
        return self._run_git("write-tree", GIT_INDEX_FILE=self._index_path)

    def _run_git(self, *arguments: str | Path, **options: str) -> str:
        return run_git(self.project_directory, *arguments, **options)
