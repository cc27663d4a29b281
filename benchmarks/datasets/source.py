"""Read an unpacked Roboflow export, in any label format that Halocline reads."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from halocline.data.dataset import DataSet
from halocline.data.reading import read_tables
from halocline.errors import HaloclineError
from halocline.media.images import load_image

SPLIT_DIRECTORIES = ("train", "valid", "test")
JPEG_QUALITY = 90  # of the images that the builders write


class SourceImage(NamedTuple):
    path: Path
    size: tuple[int, int]  # (width, height)
    class_names: Sequence[str]  # one per box
    boxes: np.ndarray  # (N, 4) x1, y1, x2, y2 in pixels

    @property
    def original_name(self) -> str:
        """Roboflow exports `a.jpg` as `a_jpg.rf.HASH.jpg`, with another hash for each augmented copy."""
        return self.path.name.partition(".rf.")[0]

    def load_resized(self, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
        """Return the (H, W, 3) uint8 pixels and the boxes at `size`, which is (width, height)."""
        return load_image(self.path, size), self.boxes * np.tile(np.divide(size, self.size), 2)

    def fit_size(self, long_side: int) -> tuple[int, int]:
        """Return the (width, height) with this image's aspect ratio and a longer side of `long_side`."""
        scale = long_side / max(self.size)
        return round(self.size[0] * scale), round(self.size[1] * scale)


def read_export(directory: Path) -> list[SourceImage]:
    """Return the images of all splits, sorted by original name, with one copy of each."""
    domains = [name for name in SPLIT_DIRECTORIES if (directory / name).is_dir()]
    if not domains:
        raise HaloclineError(
            f"{directory} has none of the directories {', '.join(SPLIT_DIRECTORIES)}. Pass the unpacked download."
        )
    reading = read_tables(DataSet(directory), {"test": domains})
    split = reading.splits["test"]
    if not split.images["labelled"].all():
        path = split.images.loc[~split.images["labelled"], "path"].iloc[0]
        raise HaloclineError(f"{directory / path} has no labels. Unpack the complete download.")
    box_indices = split.boxes.groupby("image").indices
    images = []
    for index, record in enumerate(split.images.to_dict("records")):
        boxes = split.boxes.iloc[box_indices.get(index, [])]
        class_names = [reading.classes[label] for label in boxes["label"]]
        size = (record["width"], record["height"])
        images.append(
            SourceImage(directory / record["path"], size, class_names, boxes[["x1", "y1", "x2", "y2"]].to_numpy())
        )
    images_by_name: dict[str, SourceImage] = {}
    for image in sorted(images, key=lambda image: (image.original_name, image.path.name)):
        images_by_name.setdefault(image.original_name, image)
    return list(images_by_name.values())
