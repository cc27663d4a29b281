"""The files of a new project. setup.py runs this module on its own, so it imports only the standard library."""

import hashlib
import json
import shutil
from collections.abc import Iterable
from importlib.metadata import distribution
from pathlib import Path

LIBRARY = Path(__file__).parents[1]
PACKED = "_template"  # the directory of the package that contains PACKED_FILES in a wheel
SCRIPTS = "stages/*.py"
SETTINGS = ["params.yaml", ".dvc/config", ".dvc/.gitignore", ".dvcignore", ".gitignore"]
SETTINGS += [f"{name}/.gitignore" for name in ("data", "metrics", "models", "plugins", "splits", "weights")]
PACKED_FILES = ["dvc.yaml", SCRIPTS, *SETTINGS]
RECORD = ".halocline-template.json"  # what the template contained, from which `upgrade` finds the user's edits
FILES = [*PACKED_FILES, "requirements.txt", RECORD]


def write_template(directory: Path) -> None:
    copy_files(get_template_directory(), PACKED_FILES, directory)
    (directory / "requirements.txt").write_bytes(format_requirements().encode())
    (directory / RECORD).write_bytes(format_record().encode())


def get_template_directory() -> Path:
    """Return the directory that contains PACKED_FILES. In a checkout, that is the parent of the package."""
    return LIBRARY / PACKED if (LIBRARY / PACKED).is_dir() else LIBRARY.parent


def format_requirements() -> str:
    """Return a requirements.txt for the installed version, with its commit if it was installed from a git URL."""
    package = distribution("halocline")
    origin = json.loads(package.read_text("direct_url.json") or "{}")
    if "vcs_info" in origin:
        url = f"{origin['vcs_info']['vcs']}+{origin['url']}@{origin['vcs_info']['commit_id']}"
        return f"halocline @ {url}  # version {package.version}\n"
    return (
        "# Halocline is not on PyPI. Install this version from its wheel or git URL before the rest of this file.\n"
        f"halocline=={package.version}\n"
    )


def format_record() -> str:
    """Return RECORD: the blob hashes of each script, and the text of the files that are merged entry by entry."""
    source = get_template_directory()
    scripts = {path.as_posix(): [hash_blob((source / path).read_bytes())] for path in list_files(source, [SCRIPTS])}
    record = {
        "hashes": scripts,
        "dvc.yaml": (source / "dvc.yaml").read_text(encoding="utf-8"),
        "requirements.txt": format_requirements(),
    }
    return json.dumps(record, indent=1) + "\n"


def hash_blob(content: bytes) -> str:
    """Return the abbreviated name that git gives `content` with LF line endings."""
    content = content.replace(b"\r\n", b"\n")
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()[:12]


def list_files(source: Path, patterns: Iterable[str]) -> list[Path]:
    """Return the files that match the glob `patterns`, relative to `source`."""
    paths = (path.relative_to(source) for pattern in patterns for path in source.glob(pattern) if path.is_file())
    return sorted(path for path in paths if {"__pycache__", PACKED}.isdisjoint(path.parts))


def copy_files(source: Path, patterns: Iterable[str], destination: Path) -> None:
    """Copy contents without permissions, so that the copies are writable even if the package is not."""
    for path in list_files(source, patterns):
        (destination / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source / path, destination / path)
