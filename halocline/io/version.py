"""The version and commit of the running copy of Halocline."""

import json
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from halocline.errors import HaloclineError
from halocline.io.git import run_git

_CHECKOUT_DIRECTORY = Path(__file__).parents[2]


def read_version() -> tuple[str, str | None]:
    """Return the version, and the commit if Halocline is a git checkout or was installed from a git URL."""
    version = "unknown"
    commit = None
    with suppress(PackageNotFoundError):
        package = distribution("halocline")
        version = package.version
        commit = json.loads(package.read_text("direct_url.json") or "{}").get("vcs_info", {}).get("commit_id")
    if (_CHECKOUT_DIRECTORY / ".git").exists():
        with suppress(HaloclineError, FileNotFoundError):  # no commit yet, or no git
            commit = run_git(_CHECKOUT_DIRECTORY, "rev-parse", "--verify", "HEAD")
    return version, commit
