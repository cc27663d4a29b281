"""Write sampled frames as a data set whose labels are drafts."""

import json
from collections.abc import Sequence
from pathlib import Path
from posixpath import basename

from halocline.counting.inputs import InputFinder
from halocline.counting.prediction_run import build_manifest, predict_into_directory
from halocline.formats.drafts import REVIEW_DIRECTORY, write_draft_record
from halocline.formats.writers.base import Subset
from halocline.formats.writers.dataset import RENAMED_IMAGES_FILE, SourceImage, write_dataset
from halocline.formats.writers.output_directory import stage_output_directory
from halocline.inference.predictor import Predictor
from halocline.io.spreadsheet import CsvWriter
from halocline.sampling.frames import SampledFrame
from halocline.structures.tables import format_frame_name

SUBSET_NAME = "frames"
SOURCES_FILE = "sources.csv"
# The writers' files that hold class names or image lists, and no box. Readers need them for saved labels.
_METADATA_FILES = {"data.yaml", "dataset_meta.json", "labeling_config.xml", "ImageSets", RENAMED_IMAGES_FILE}


def write_drafts(
    frames: Sequence[SampledFrame], classes: Sequence[str], format_name: str, output_directory: Path
) -> list[Path]:
    """Write the images, the draft labels, their record and SOURCES_FILE, and return the images' paths.

    If this raises, nothing is left.
    """
    frames_by_name = {
        format_frame_name(frame.record.name, frame.number) if frame.record.is_video else frame.record.name: frame
        for frame in frames
    }
    images = [
        SourceImage(name, Path(frame.record.path), frame.boxes, frame.number, size=frame.size, seconds=frame.seconds)
        for name, frame in frames_by_name.items()
    ]
    with stage_output_directory(output_directory) as directory:
        (subset,) = write_dataset({SUBSET_NAME: images}, format_name, directory, classes).subsets
        if format_name == "label-studio":
            _convert_annotations_to_predictions(directory / f"{SUBSET_NAME}.json")
        write_draft_record(directory, _list_label_files(directory, subset), (image.name for image in subset.images))
        with (directory / SOURCES_FILE).open("w", encoding="utf-8", newline="") as file:
            writer = CsvWriter(file, ["written", "source", "source_frame", "seconds"])
            for image in subset.images:
                frame = frames_by_name[image.source_name]
                position = (frame.number, round(frame.seconds or 0, 3)) if frame.record.is_video else (None, None)
                writer.write_row([basename(image.path), frame.record.name, *position])
    return [output_directory / image.path for image in subset.images]


def write_review_results(
    predictor: Predictor, model_path: Path, images: Sequence[Path], output_directory: Path
) -> None:
    """Store the detections in the written `images`, down to the lowest scores, for `halocline review`."""
    directory = output_directory / REVIEW_DIRECTORY
    manifest = build_manifest(predictor, model_path, InputFinder(images, directory).records)
    predict_into_directory(predictor, manifest, directory, "none", keep_assignments=False)


def _list_label_files(directory: Path, subset: Subset) -> list[Path]:
    images = {directory / image.path for image in subset.images}
    files = (path for path in directory.rglob("*") if path.is_file() and path not in images)
    return [path for path in files if path.relative_to(directory).parts[0] not in _METADATA_FILES]


def _convert_annotations_to_predictions(path: Path) -> None:
    """Label Studio would export imported annotations even for the tasks that nobody opened."""
    tasks = json.loads(path.read_bytes())
    for task in tasks:
        task["predictions"] = task.pop("annotations")
    path.write_text(json.dumps(tasks, indent=1) + "\n", encoding="utf-8")
