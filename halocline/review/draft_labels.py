"""Save the checked frames of a directory that `halocline sample` wrote as labels in that directory."""

import hashlib
from io import BytesIO
from pathlib import Path

import pandas as pd
from filelock import FileLock

from halocline.counting.results import Results
from halocline.errors import HaloclineError
from halocline.formats.coco_writer import open_coco_writer
from halocline.formats.drafts import DRAFT_RECORD_NAME, REVIEW_DIRECTORY
from halocline.io.atomic import write_atomic
from halocline.review.export import list_accepted_boxes

LABEL_FILE_NAME = "reviewed.json"
HASHES_NAME = "labels.sha256"  # of the label file's last two versions, since a crash may leave either


def find_results_directory(directory: Path) -> Path:
    """Return the results directory of the drafts in `directory` if `halocline sample` wrote it, or else `directory`."""
    if (directory / REVIEW_DIRECTORY).is_dir():
        return directory / REVIEW_DIRECTORY
    if (directory / DRAFT_RECORD_NAME).is_file():
        raise HaloclineError(
            f"{directory} lacks the hidden directory {REVIEW_DIRECTORY}, which has the detections. Copy it too, or "
            "repeat `halocline sample` with another --out."
        )
    return directory


def get_label_path(results_directory: Path) -> Path | None:
    """Return the file for the labels of reviewed drafts, or None for the results of `halocline predict`."""
    return (
        results_directory.absolute().with_name(LABEL_FILE_NAME) if results_directory.name == REVIEW_DIRECTORY else None
    )


def save_labels(results: Results) -> None:
    """Write the checked frames to `get_label_path`, if there is one, as COCO. With no such frame, delete the file.

    Raises:
        HaloclineError: The file cannot be written, or something else has written it.
    """
    path = get_label_path(results.directory)
    if path is None:
        return
    hashes_path = results.directory / HASHES_NAME
    try:
        with FileLock(hashes_path.with_suffix(".lock")):
            previous_hash = hashlib.sha256(path.read_bytes()).hexdigest() if path.exists() else ""
            if previous_hash and not (hashes_path.exists() and previous_hash in hashes_path.read_text().split()):
                raise HaloclineError(
                    f"{path} was changed outside `halocline review`, so it is not replaced. Move it away; the "
                    "decisions are kept, and the next start writes them to a new file."
                )
            if content := _encode_labels(results):
                write_atomic(hashes_path, f"{previous_hash} {hashlib.sha256(content).hexdigest()}".encode())
                write_atomic(path, content)
            else:
                path.unlink(missing_ok=True)
    except OSError as error:
        raise HaloclineError(f"Cannot write {path}: {error.strerror}. Make its directory writable.") from None


def _encode_labels(results: Results) -> bytes:
    images: list[tuple[str, int, int]] = []
    boxes = []
    for record in results.manifest.inputs:
        if (file := results.verdicts.get(record.fingerprint)) and file.checked_frames:
            (frame,) = file.checked_frames
            accepted = list_accepted_boxes(file, frame.number)
            boxes += [(len(images), results.classes.index(box.name), *box.edges) for box in accepted]
            images.append((record.name, frame.width, frame.height))
    if not images:
        return b""
    content = BytesIO()
    with open_coco_writer(content, results.classes, {"description": "halocline review"}, results.directory) as writer:
        box_table = pd.DataFrame(boxes, columns=["image", "label", "x1", "y1", "x2", "y2"])
        writer.write(
            pd.DataFrame(images, columns=["file_name", "width", "height"]),
            box_table.astype({"image": int, "label": int}),
        )
    return content.getvalue()
