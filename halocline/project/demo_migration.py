"""Identify the scenes that the `demo` stage of version 0.2.0 generated, which have no manifest."""

import hashlib
import json
import re
from pathlib import Path

from ruamel.yaml import YAML, YAMLError

from halocline.config.data import DEMO_ROOT
from halocline.pipeline.demo import MANIFEST_NAME, list_files, write_manifest

# `dvc commit` also records a user's files as the stage's output.
_GENERATED_NAME = re.compile(r"VOC2007/(JPEGImages|Annotations|ImageSets)/type[1-7](_\d{4,})?\.(jpg|xml|txt)")


def adopt_generated_demo(project_directory: Path) -> bool:
    """Mark data/demo as generated if it equals that stage's output in dvc.lock. Return whether it was marked."""
    directory = project_directory / DEMO_ROOT
    if directory.is_symlink() or not directory.is_dir() or (directory / MANIFEST_NAME).exists():
        return False
    try:
        outputs = YAML(typ="safe", pure=True).load(project_directory / "dvc.lock")["stages"]["demo"]["outs"]
        output = next(output for output in outputs if output["path"] == DEMO_ROOT)
    except (OSError, YAMLError, KeyError, TypeError, StopIteration):
        return False
    files = list_files(directory)
    if len(files) != output.get("nfiles") or not all(path.is_file() for path in files.values()):
        return False
    if not all(map(_GENERATED_NAME.fullmatch, files)):
        return False
    # DVC's hash of a directory is the hash of this listing.
    listing = [{"md5": _compute_md5(path.read_bytes()), "relpath": name} for name, path in sorted(files.items())]
    if f"{_compute_md5(json.dumps(listing).encode())}.dir" != output.get("md5"):
        return False
    write_manifest(directory, key=None)
    return True


def _compute_md5(content: bytes) -> str:
    return hashlib.md5(content, usedforsecurity=False).hexdigest()
