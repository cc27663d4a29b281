"""A private working tree of the project, in which one job runs its experiments.

DVC's queue and `dvc exp run --temp` would instead stash and reset the user's files once per experiment, and run a
shared stage once per job.
"""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from tempfile import mkdtemp

from dvc.config import Config

from halocline.comparison import worker
from halocline.comparison.snapshot import Snapshot
from halocline.comparison.stage_graph import StageGraph
from halocline.errors import HaloclineError
from halocline.io.git import run_git


class Clone:
    """A checkout of `snapshot` under `parent_directory` that shares the project's git objects and DVC cache.

    Each of `linked_paths`, relative to the project, becomes a symlink to the project's own file or directory.
    """

    def __init__(self, snapshot: Snapshot, parent_directory: Path, linked_paths: Sequence[Path] = ()) -> None:
        self.snapshot = snapshot
        self.linked_paths = linked_paths
        self._directory = Path(mkdtemp(dir=parent_directory)).resolve()
        self._git_root = self._directory / "tree"
        self.project_directory = self._git_root / snapshot.prefix
        self._check_out_snapshot()
        with Config(str(self.project_directory / ".dvc")).edit("local") as config:
            config["cache"] = snapshot.repo.config["cache"] | {"dir": snapshot.repo.cache.local_cache_dir}
            config["core"]["site_cache_dir"] = str(self._directory / "site_cache")
            config["core"]["interactive"] = False
        for path in linked_paths:
            self._link_source(path)

    def start_worker(
        self, name: str, graph: StageGraph, lock_directory: Path, log_path: Path, thread_count: int | None
    ) -> "subprocess.Popen[bytes]":
        """Start reproducing `graph` for the experiment `name`. Closing the process's `stdin` terminates it."""
        thread_limits = {"OMP_NUM_THREADS": str(thread_count), "HALOCLINE_WORKERS": str(thread_count)}
        variables = {
            "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath)]),
            "PYTHONUNBUFFERED": "1",
            # As `dvc exp run --temp` sets them. Checkpoints lie under DVC_ROOT, so they outlive the clone.
            "DVC_ROOT": str(self.snapshot.project_directory),
            "DVC_EXP_NAME": name,
            "DVC_EXP_BASELINE_REV": self.snapshot.head,
        }
        with log_path.open("wb") as log:
            return subprocess.Popen(
                # -P keeps the script's directory, whose statistics.py would shadow Python's, out of sys.path.
                [sys.executable, "-P", worker.__file__, str(lock_directory), *graph.definitions],
                cwd=self.project_directory,
                env=(thread_limits if thread_count else {}) | os.environ | variables,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            )

    def publish_experiment(self, name: str, graph: StageGraph) -> None:
        """Commit the reproduced working tree, and add the commit to the project as the DVC experiment `name`.

        `dvc exp save` would hash every dependency again, and record data edited since as the data that was used.
        """
        directory = self.project_directory
        head = self.snapshot.head
        run_git(directory, "read-tree", self.snapshot.tree)
        ignore_files = [path.parent / ".gitignore" for path in graph.outputs if not path.is_absolute()]
        paths = {Path("params.yaml"), Path("dvc.lock"), *graph.uncached_outputs, *ignore_files}
        run_git(directory, "add", "--force", "--", *(path for path in paths if (directory / path).exists()))
        commit = run_git(directory, "commit-tree", "-p", head, "-m", name, run_git(directory, "write-tree"))
        ref = f"refs/exps/{head[:2]}/{head[2:]}/{name}"
        run_git(directory, "update-ref", ref, commit)
        options = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc", "--no-recurse-submodules")
        run_git(self.snapshot.project_directory, "fetch", *options, self._git_root, f"+{ref}:{ref}")

    def _check_out_snapshot(self) -> None:
        project_directory = self.snapshot.project_directory
        git_root = self._git_root
        git_root.mkdir()
        run_git(git_root, "init", "-q", "--template=")
        git_directory = (project_directory / run_git(project_directory, "rev-parse", "--git-common-dir")).resolve()
        (git_root / ".git/objects/info/alternates").write_bytes(os.fsencode(git_directory / "objects") + b"\n")
        if (git_directory / "shallow").exists():
            shutil.copy(git_directory / "shallow", git_root / ".git")
        for key, default in (("user.name", "Halocline"), ("user.email", "halocline@example.invalid")):
            run_git(git_root, "config", key, run_git(project_directory, "config", "--default", default, "--get", key))
        run_git(git_root, "update-ref", "HEAD", self.snapshot.head)
        run_git(git_root, "read-tree", "--reset", "-u", self.snapshot.tree)

    def _link_source(self, path: Path) -> None:
        source = (self.snapshot.project_directory / path).resolve()
        link = Path(os.path.normpath(self.project_directory / path))
        if link.resolve() == source or not source.exists():  # DVC reports a missing dependency
            return
        if not link.parent.resolve().is_relative_to(self._directory):
            raise HaloclineError(
                f"dvc.yaml depends on {path}, which lies outside the project, so an experiment cannot reach it by a "
                "relative path. Make that path absolute."
            )
        if link.is_dir() and not link.is_symlink():
            shutil.rmtree(link)
        link.unlink(missing_ok=True)
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(source)
