"""Recognise the draft labels of `halocline sample`, which are not labels until a person has saved them."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from halocline.errors import HaloclineError

DRAFT_RECORD_NAME = "halocline-drafts.json"
REVIEW_DIRECTORY = ".review"  # beside the record: the results directory that `halocline review` opens
CONFIRMATION_FIX = (
    "Correct them with `halocline review`, or save them from a labelling tool. "
    f"If all are right as they are, delete {DRAFT_RECORD_NAME}"
)


class Drafts(NamedTuple):
    """Paths are those of a `FileIndex`."""

    files: frozenset[str] = frozenset()  # the label files that are unchanged
    images: frozenset[str] = frozenset()  # the sampled images, for which a missing label never means "no objects"


def write_draft_record(directory: Path, files: Iterable[Path], images: Iterable[str]) -> None:
    """Mark the label `files` below `directory` as drafts. `images` are the names of the images that they label."""
    record = {
        "about": "Halocline ignores the files in `drafts` until their content changes, or this file is deleted.",
        "drafts": {file.name: _hash_text(file) for file in sorted(files)},
        "sampled": sorted(images),
    }
    (directory / DRAFT_RECORD_NAME).write_text(json.dumps(record, indent=1) + "\n", encoding="utf-8")


def find_drafts(root: Path, paths: Iterable[str]) -> Drafts:
    """Return the drafts among `paths`. A record covers its directory and those below, which may include `root`."""
    paths = list(paths)
    records = {
        path.removesuffix(DRAFT_RECORD_NAME): [root / path] for path in paths if path.endswith(DRAFT_RECORD_NAME)
    }
    ancestor_records = (parent / DRAFT_RECORD_NAME for parent in root.resolve().parents)
    records.setdefault("", []).extend(filter(os.path.isfile, ancestor_records))
    contents = {prefix: [_read_record(file) for file in files] for prefix, files in records.items() if files}
    if not contents:
        return Drafts()
    files = set()
    images = set()
    for path in paths:
        *directories, name = PurePosixPath(path).parts
        for depth in range(len(directories) + 1):
            for hashes, sampled in contents.get("".join(f"{part}/" for part in directories[:depth]), ()):
                with suppress(OSError):  # the reader reports an unreadable file
                    if name in hashes and _hash_text(root / path) == hashes[name]:
                        files.add(path)
                if name in sampled:
                    images.add(path)
    return Drafts(frozenset(files), frozenset(images))


def _read_record(path: Path) -> tuple[Mapping[str, str], frozenset[str]]:
    try:
        record = json.loads(path.read_bytes())
        return dict(record["drafts"]), frozenset(record["sampled"])
    except (OSError, ValueError, KeyError, TypeError, RecursionError):
        raise HaloclineError(
            f"Cannot read {path}, so the draft labels beside it cannot be told from saved ones. Restore it, or delete "
            "it if a person has checked all of them."
        ) from None


def _hash_text(path: Path) -> str:
    """Line endings are normalised, because git may convert them."""
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()
