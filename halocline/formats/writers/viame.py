"""Write VIAME CSV, which DIVE also reads."""

import io
from collections.abc import Sequence
from typing import IO

import numpy as np
import pandas as pd

from halocline.formats.predict_output import VIAME_MARK
from halocline.formats.writers.base import PIXEL_DECIMALS, Subset, Writer
from halocline.io.columnar_text import format_decimals, format_integers, format_text_cells, write_csv_columns
from halocline.io.spreadsheet import CsvWriter
from halocline.structures.tables import NO_TRACK

_HEADER = [
    "# 1: Detection or Track-id",
    "2: Video or Image Identifier",
    "3: Unique Frame Identifier",
    *("4-7: Img-bbox(TL_x", "TL_y", "BR_x", "BR_y)"),
    "8: Detection or Length Confidence",
    "9: Target Length (0 or -1 if invalid)",
    *("10-11+: Repeated Species", "Confidence Pairs or Attributes"),
]


def write_viame_header(file: IO[bytes], frame_rate: float = 0, is_prediction: bool = False) -> None:
    """Write the legend, and a metadata line if `frame_rate` is not 0 or the rows are a detector's."""
    text = io.StringIO(newline="")
    writer = CsvWriter(text, _HEADER)
    metadata = [f"fps: {frame_rate:g}"] if frame_rate else []
    if is_prediction:
        metadata.append(VIAME_MARK)
    if metadata:
        writer.write_row(["# metadata", *metadata])
    file.write(text.getvalue().encode())


def write_viame_rows(
    file: IO[bytes],
    ids: np.ndarray,
    identifiers: Sequence[str],
    frame_numbers: np.ndarray,
    boxes: pd.DataFrame,
    class_cells: np.ndarray,
) -> None:
    """Append a row per box.

    Args:
        file: The CSV file, after its header.
        ids: The track id of each box. See `assign_viame_ids`.
        identifiers: The image name or the time stamp of each box.
        frame_numbers: The frame of each box, from 0.
        boxes: Columns `x1`, `y1`, `x2`, `y2`, `score`, and `label`, which is an index into `class_cells`.
        class_cells: The class names, from `format_text_cells`.
    """
    scores = format_decimals(boxes["score"].to_numpy(), 4)
    corners = [format_decimals(boxes[name].to_numpy(), PIXEL_DECIMALS) for name in ("x1", "y1", "x2", "y2")]
    classes = class_cells.take(boxes["label"].to_numpy())
    position = [format_integers(ids), format_text_cells(identifiers), format_integers(frame_numbers)]
    write_csv_columns(file, [*position, *corners, scores, "-1", classes, scores])


def assign_viame_ids(tracks: np.ndarray) -> np.ndarray:
    """Return `tracks` with an unused id in place of each NO_TRACK, since every row needs one."""
    return np.where(tracks == NO_TRACK, tracks.max(initial=0) + 1 + np.arange(len(tracks)), tracks)


class ViameDatasetWriter(Writer):
    """A subset is one image sequence: a directory with its images and `annotations.csv`."""

    features = frozenset({"track"})

    def get_image_directory(self, subset_name: str) -> str:
        return subset_name

    def write_subset(self, subset: Subset) -> None:
        boxes = self.build_box_table(subset).assign(score=1.0)
        names = [image.name for image in subset.images]
        frame_numbers = boxes["image"].to_numpy()
        ids = assign_viame_ids(boxes["track"].to_numpy())
        with self.create_binary_file(f"{subset.name}/annotations.csv") as file:
            write_viame_header(file)
            identifiers = [names[index] for index in frame_numbers]
            write_viame_rows(file, ids, identifiers, frame_numbers, boxes, format_text_cells(self.classes))
