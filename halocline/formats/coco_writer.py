"""Streaming output of a COCO data set."""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np
import pandas as pd

from halocline.io.columnar_text import TextColumn, encode_rows, format_decimals, format_integers, join_columns


class CocoWriter:
    """Appends images and boxes to an open COCO file. Get one from `open_coco_writer`. All ids count from 1."""

    def __init__(self, annotation_file: IO[bytes], image_file: IO[bytes]) -> None:
        self._annotation_file = annotation_file
        self._image_file = image_file
        self._image_count = 0
        self._box_count = 0

    def write(self, images: pd.DataFrame, boxes: pd.DataFrame) -> None:
        """Append images and their boxes.

        Args:
            images: Columns `file_name`, `width` and `height`.
            boxes: Columns `image` (a row index in `images`), `label` (a class index) and `x1`, `y1`, `x2`, `y2`, which
                are rounded to 2 decimals. Optional: `score`, `crowd`, `difficult`, and `track` (negative for none).
        """
        x1, y1, x2, y2 = (boxes[name].to_numpy(float).round(2) for name in ("x1", "y1", "x2", "y2"))
        width = (x2 - x1).round(2)
        height = (y2 - y1).round(2)
        bbox = [part for values in (x1, y1, width, height) for part in (", ", format_decimals(values, 2))][1:]
        fields: list[TextColumn] = [
            *(', "image_id": ', format_integers(boxes["image"].to_numpy() + self._image_count + 1)),
            *(', "category_id": ', format_integers(boxes["label"].to_numpy() + 1)),
            *(', "bbox": [', *bbox, '], "area": ', format_decimals(width * height, 2)),
            *(', "iscrowd": ', format_integers(boxes["crowd"].to_numpy()) if "crowd" in boxes else "0"),
        ]
        if "score" in boxes:
            fields += [', "score": ', format_decimals(boxes["score"].to_numpy(float), 4)]
        if "difficult" in boxes:
            fields.append(np.where(boxes["difficult"].to_numpy(bool), b', "difficult": 1', b""))
        if "track" in boxes:
            tracks = boxes["track"].to_numpy()
            fields.append(np.where(tracks >= 0, join_columns([', "track_id": ', format_integers(tracks)]), b""))
        _append_objects(self._annotation_file, self._box_count, len(boxes), fields)
        self._box_count += len(boxes)

        # One call encodes all names. JSON escapes every line break inside a string, so they can be split at those.
        encoded_names = json.dumps(images["file_name"].to_numpy().tolist(), separators=("\n", ":"))[1:-1]
        file_names = np.array(encoded_names.encode().splitlines(), np.bytes_)
        fields = [
            *(', "file_name": ', file_names),
            *(', "width": ', format_integers(images["width"].to_numpy())),
            *(', "height": ', format_integers(images["height"].to_numpy())),
        ]
        _append_objects(self._image_file, self._image_count, len(images), fields)
        self._image_count += len(images)


@contextmanager
def open_coco_writer(
    file: IO[bytes], classes: Sequence[str], info: Mapping[str, Any], temporary_directory: Path
) -> Iterator[CocoWriter]:
    """Write a COCO data set to `file`. It is valid JSON only if the block ends without an exception.

    The image list is spooled to a file in `temporary_directory`, so memory does not grow with the data set.
    """
    categories = [{"id": number, "name": name} for number, name in enumerate(classes, 1)]
    file.write(f'{{"info": {json.dumps(info)},\n"categories": {json.dumps(categories)},\n"annotations": ['.encode())
    with TemporaryFile(dir=temporary_directory) as image_file:
        yield CocoWriter(file, image_file)
        file.write(b'],\n"images": [')
        image_file.seek(0)
        shutil.copyfileobj(image_file, file)
    file.write(b"]}\n")


def _append_objects(file: IO[bytes], previous_count: int, count: int, fields: Sequence[TextColumn]) -> None:
    """Append `count` JSON objects, each an id and then its row of `fields`, to an array that has `previous_count`."""
    text = encode_rows([',\n{"id": ', format_integers(previous_count + 1 + np.arange(count)), *fields, "}"])
    file.write(text if previous_count else text[1:])
