"""Recognise the output of `halocline predict`, which must never be read as labels or as images."""

import os
import re
from collections.abc import Collection
from pathlib import Path

MARKER_NAME = ".halocline-predict"  # identifies a results directory; 0.2.0 listed its output files in it
VIAME_MARK = "exported_by: halocline predict"  # a cell of the metadata line, which DIVE replaces when it exports
_OUTPUT_NAME = re.compile(
    r"drawn|store|previous|viame|megadetector\.json|deployments_Points\.txt"
    r"|(detections|counts|maxn|problems|tracks|deployments)(\.\w+)?\.(csv|json)"
)


def select_predict_outputs(names: Collection[str]) -> set[str]:
    """Return those of a directory's entry `names` that `predict` wrote.

    A copy of the directory may lack the hidden marker, so its tables identify it too.
    """
    has_tables = "counts.csv" in names and ("detections.json" in names or "detections.csv" in names)
    return set(filter(_OUTPUT_NAME.fullmatch, names)) if has_tables or MARKER_NAME in names else set()


def find_picture_directory(directory: Path) -> Path | None:
    """Return the `drawn` directory of a `predict` run that `directory` is or lies in, if any."""
    resolved = directory.resolve()
    candidates = (each for each in (resolved, *resolved.parents) if each.name == "drawn")
    return next((each for each in candidates if os.path.lexists(each.parent / MARKER_NAME)), None)
