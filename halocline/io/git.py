"""Run git commands."""

import os
import subprocess
from pathlib import Path

from halocline.errors import HaloclineError

# Inherited values of these would point git at another repository, as they do inside a hook.
REPOSITORY_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def run_git(directory: Path, *arguments: str | Path, stdin: str = "", **variables: str) -> str:
    """Run git in `directory` with extra environment `variables`, and return stdout without trailing newlines."""
    environment = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    result = subprocess.run(
        ["git", "--literal-pathspecs", *arguments],
        cwd=directory,
        env=environment | variables,
        input=os.fsencode(stdin),
        capture_output=True,
    )
    if result.returncode:
        raise HaloclineError(f"git {arguments[0]} failed in {directory}: {os.fsdecode(result.stderr).strip()}")
    return os.fsdecode(result.stdout).rstrip("\n")
