"""The image and box tables: what every stage after ingest knows about a data set."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

IMAGE_COLUMNS = {
    "path": "string",
    "domain": "string",
    "width": "int64",
    "height": "int64",
    "sha256": "string",
    "labelled": "bool",
    "clip": "string",
}
BOX_COLUMNS = {
    "image": "int64",
    "label": "int64",
    "x1": "float64",
    "y1": "float64",
    "x2": "float64",
    "y2": "float64",
    "difficult": "bool",
    "crowd": "bool",
    "track": "int64",
}
NO_TRACK = -1
FRAME_DIRECTORY = "frames"
_COLUMN_DEFAULTS = {"clip": "", "track": NO_TRACK}
_FRAME_NAME = re.compile(r"(.+)#([0-9]{1,15})", re.DOTALL)


@dataclass(frozen=True)
class Split:
    """The images of one role (train, val, test or adapt) and their boxes.

    An image's id is its row number. Its `path` is POSIX and relative to `data.root`, `width` and `height` are those
    of the upright image, and `clip` is equal for the frames of one video or sequence, and otherwise empty.

    A box's `image` is that id, and its coordinates are 0-based pixel edges of the upright image. Its `label` is an
    index into the classes followed by `extra_classes`: those that only this role has, and the model was not trained
    on. Its `track` identifies an object within a clip, or is NO_TRACK. Boxes are sorted by image.
    """

    images: pd.DataFrame
    boxes: pd.DataFrame
    extra_classes: tuple[str, ...] = ()

    @classmethod
    def from_rows(
        cls, images: Iterable[Sequence[Any]], boxes: Iterable[Sequence[Any]], extra_classes: Iterable[str] = ()
    ) -> "Split":
        """Build the tables from tuples in the order of IMAGE_COLUMNS and BOX_COLUMNS, whose last is optional."""
        return cls(_build_table(images, IMAGE_COLUMNS), _build_table(boxes, BOX_COLUMNS), tuple(extra_classes))

    def select_rows(self, rows: Sequence[int] | np.ndarray) -> "Split":
        """Return the images with these distinct ids, in this order, and their boxes."""
        images = self.images.iloc[rows].reset_index(drop=True)
        return Split(images, renumber_images(self.boxes, rows), self.extra_classes)


def renumber_images(table: pd.DataFrame, rows: Sequence[int] | np.ndarray) -> pd.DataFrame:
    """Return the part of `table` whose `image` is in `rows`, with its index in `rows` as `image`, sorted by it."""
    indices = pd.Index(rows).get_indexer(pd.Index(table["image"]))
    return table.assign(image=indices)[indices >= 0].sort_values("image", kind="stable", ignore_index=True)


def format_frame_name(video: str, frame_index: int) -> str:
    """Return the name by which a frame of `video`, counted from 0, is an image."""
    return f"{video}#{frame_index}"


def parse_frame_name(image: str) -> tuple[str, int] | None:
    """Return the video and the frame index, or None if `image` is a file."""
    match = _FRAME_NAME.fullmatch(image) if image[-1:].isdigit() else None
    return (match[1], int(match[2])) if match else None


def get_frame_file(directory: Path, sha256: str) -> Path:
    """Return the file in which ingest stores a video frame of the tables in `directory`."""
    return directory / FRAME_DIRECTORY / f"{sha256}.jpg"


def read_images(directory: Path) -> pd.DataFrame:
    """Read the image table alone, for stages that must not depend on labels.

    The stored `path` is copied to `name`. For a video frame, `path` becomes the absolute path of its extracted file,
    so that `root / path` opens every image.
    """
    images = _complete_table(pd.read_parquet(directory / "images.parquet"), IMAGE_COLUMNS)
    paths = [
        get_frame_file(directory, sha256).absolute().as_posix() if parse_frame_name(path) else path
        for path, sha256 in zip(images["path"], images["sha256"], strict=True)
    ]
    return images.assign(name=images["path"], path=pd.array(paths, "string"))


def read_split(directory: Path) -> Split:
    extra_file = directory / "extra_classes.json"
    extra_classes = read_classes(extra_file) if extra_file.exists() else []
    boxes = _complete_table(pd.read_parquet(directory / "boxes.parquet"), BOX_COLUMNS)
    return Split(read_images(directory), boxes, tuple(extra_classes))


def write_split(split: Split, directory: Path) -> None:
    """Equal tables give equal bytes, so DVC can skip the stages that follow."""
    directory.mkdir(parents=True, exist_ok=True)
    _complete_table(split.images, IMAGE_COLUMNS).to_parquet(directory / "images.parquet", index=False)
    boxes = split.boxes.sort_values("image", kind="stable")
    _complete_table(boxes, BOX_COLUMNS).to_parquet(directory / "boxes.parquet", index=False)
    write_classes(split.extra_classes, directory / "extra_classes.json")


def read_classes(path: Path) -> list[str]:
    return json.loads(path.read_bytes())


def write_classes(classes: Sequence[str], path: Path) -> None:
    path.write_bytes(json.dumps(list(classes), ensure_ascii=False).encode() + b"\n")


def _build_table(rows: Iterable[Sequence[Any]], columns: Mapping[str, str]) -> pd.DataFrame:
    rows = list(rows)
    names = list(columns)[: len(rows[0]) if rows else None]
    return _complete_table(pd.DataFrame(rows, columns=names), columns)


def _complete_table(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Return exactly `columns` with their types, with defaults for the optional ones that `table` lacks."""
    missing = {name: value for name, value in _COLUMN_DEFAULTS.items() if name in columns and name not in table}
    return table.assign(**missing)[list(columns)].astype(columns)
