"""The interface of a format's writer. A registered format names its writer, which makes it a target of `convert`:

class JsonLinesWriter(Writer):
    def write_subset(self, subset: Subset) -> None:
        with self.create_text_file(f"{subset.name}.jsonl") as file:
            for image in subset.images:
                for box in image.boxes:
                    print(json.dumps({"image": image.path, "class": box.name, "box": box.edges}), file=file)

@register_format("boxes-jsonl")
class JsonLines(ListFormat):
    writer = JsonLinesWriter
"""

import io
import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import BinaryIO, ClassVar, Literal, TextIO

import pandas as pd

from halocline.formats.labels import Box, is_fractional
from halocline.structures.tables import BOX_COLUMNS, NO_TRACK

Feature = Literal["crowd", "difficult", "track", "empty image"]
PIXEL_DECIMALS = 2


@dataclass(frozen=True)
class WrittenImage:
    """An upright image file in the output directory, with its boxes."""

    path: str  # POSIX, relative to the output directory; its stem is unique in its directory
    size: tuple[int, int]  # (width, height)
    boxes: Sequence[Box]  # in pixels, inside the image; a track id names one object of one class in the subset
    source_name: str = ""  # the `name` of its `SourceImage`

    @property
    def name(self) -> str:
        return PurePosixPath(self.path).name

    @property
    def stem(self) -> str:
        return PurePosixPath(self.path).stem


@dataclass(frozen=True)
class Subset:
    """The labelled images of one domain or split."""

    name: str  # valid as a file name
    images: Sequence[WrittenImage]  # in natural order of their names
    role: str | None = None  # train, val, test or adapt


class Writer(ABC):
    """Writes the label files of a data set whose images are already in `output_directory`."""

    features: ClassVar[frozenset[Feature]] = frozenset()  # what the format stores; the rest is reported as lost
    # Images of other types are converted to JPEG or PNG.
    image_suffixes: ClassVar[frozenset[str]] = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff"})
    crowd_replacement: ClassVar[str] = "ordinary boxes"  # what crowds become without the feature "crowd"

    def __init__(self, output_directory: Path, classes: Sequence[str]) -> None:
        self.output_directory = output_directory
        self.classes = classes
        self.label_by_name = {name: label for label, name in enumerate(classes)}
        self.notes: list[str] = []  # sentences for the user

    def get_image_directory(self, subset_name: str) -> str:
        """Return the directory of a subset's images, relative to the output directory. Subsets may share one."""
        return f"images/{subset_name}"

    def round_box(self, box: Box, size: tuple[int, int]) -> Box:
        """Return `box` at the format's precision, for an image of the (width, height) `size`.

        A box within the first pixel grows to whole pixels, because readers would take its edges for fractions.
        """
        box = box.replace_edges(*(round(edge, PIXEL_DECIMALS) for edge in box.edges))
        if is_fractional(box):
            return box.replace_edges(math.floor(box.x1), math.floor(box.y1), math.ceil(box.x2), math.ceil(box.y2))
        return box

    @abstractmethod
    def write_subset(self, subset: Subset) -> None:
        """Write the labels of one subset."""

    def write_metadata(self, subsets: Sequence[Subset]) -> None:  # noqa: B027 (optional)
        """Write the files that describe all subsets. Called last."""

    def create_binary_file(self, path: str) -> BinaryIO:
        """Create the file `path`, relative to the output directory. Raise FileExistsError if it exists."""
        file = self.output_directory / path
        file.parent.mkdir(parents=True, exist_ok=True)
        return file.open("xb")

    def create_text_file(self, path: str) -> TextIO:
        """Like `create_binary_file`, for UTF-8 text whose line ends are written as they are."""
        return io.TextIOWrapper(self.create_binary_file(path), encoding="utf-8", newline="")

    def build_box_table(self, subset: Subset) -> pd.DataFrame:
        """Return the boxes with BOX_COLUMNS, where `image` is an index into `subset.images`."""
        rows = [
            (index, self.label_by_name[box.name], *box.edges, box.difficult, box.crowd, track)
            for index, image in enumerate(subset.images)
            for box in image.boxes
            for track in [NO_TRACK if box.track is None else box.track]
        ]
        return pd.DataFrame(rows, columns=list(BOX_COLUMNS)).astype(BOX_COLUMNS)
