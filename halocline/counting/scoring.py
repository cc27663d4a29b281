"""The stored detections of a results directory, in the form that `halocline score` evaluates."""

from pathlib import Path

import pandas as pd

from halocline.counting.manifest import read_manifest
from halocline.counting.results import open_results
from halocline.counting.results_directory import read_checksums
from halocline.counting.store import BOX_COLUMNS
from halocline.evaluation.detection_files import Detections
from halocline.formats.coco_parser import CocoCategory, CocoImage
from halocline.io.hashing import hash_file

COCO_FILE_NAME = "detections.json"


def read_stored_detections(path: Path) -> Detections | None:
    """Return every stored box of the results directory `path`, or of the one whose detections.json `path` is.

    detections.json holds only the counted boxes, which would understate AP. The result is None if there is no store,
    or if the file has been edited or replaced since it was written.
    """
    directory = path.parent if path.name == COCO_FILE_NAME and path.is_file() else path
    if not directory.is_dir() or read_manifest(directory) is None:
        return None
    if directory != path and read_checksums(directory).get(COCO_FILE_NAME) != hash_file(path):
        return None
    results = open_results(directory)
    images: list[CocoImage] = []
    tables = []
    for deployment in results.deployments:
        data = results.load_deployment(deployment)
        stored = data.detections
        tables.append(
            stored[["score", *BOX_COLUMNS]].assign(
                image=stored["frame_index"].astype(int) + len(images), label=stored["detected_label"].astype(int)
            )
        )
        names = data.list_frame_names()
        images += map(CocoImage, names, names, data.frames["width"].tolist(), data.frames["height"].tolist())
    categories = [CocoCategory(number, name) for number, name in enumerate(results.classes, 1)]
    boxes = pd.concat(tables, ignore_index=True)
    return Detections(path, images, categories, boxes, score_threshold=results.manifest.settings.min_score)
