"""Export the checked frames as a labelled data set."""

from collections import defaultdict
from pathlib import Path

from halocline.counting.results import Results
from halocline.counting.store import NO_FRAME_NUMBER
from halocline.counting.verdicts import ACCEPTED, FileVerdicts
from halocline.errors import HaloclineError
from halocline.formats.labels import Box
from halocline.formats.writers.dataset import SourceImage, write_dataset
from halocline.formats.writers.output_directory import check_output_directory
from halocline.review.media import MediaLocator
from halocline.structures.tables import format_frame_name

DEFAULT_SUBSET = "reviewed"


def export_checked_frames(results: Results, locator: MediaLocator, output_directory: Path) -> int:
    """Write each checked frame without drawings, and its animals as COCO, in one subset per site.

    Returns the number of frames. Frames with other decisions are left out: they may have unlabelled animals.
    """
    subsets = defaultdict(list)
    for deployment in results.deployments:
        for record in (chapter.record for chapter in deployment.chapters):
            file = results.verdicts.get(record.fingerprint)
            if file is None or not file.checked_frames:
                continue
            path = locator.find_file(record)
            for frame in sorted(file.checked_frames, key=lambda frame: frame.number):
                boxes = list_accepted_boxes(file, frame.number)
                name = record.name if frame.number == NO_FRAME_NUMBER else format_frame_name(record.name, frame.number)
                image = SourceImage(name, path, boxes, max(0, frame.number), seconds=frame.seconds)
                subsets[deployment.site or DEFAULT_SUBSET].append(image)
    if not subsets:
        raise HaloclineError(
            f"No frame of {results.directory} is checked yet. Confirm frames on the review page first."
        )
    check_output_directory(output_directory, {image.file.parent for images in subsets.values() for image in images})
    write_dataset(subsets, "coco", output_directory, results.classes)
    return sum(map(len, subsets.values()))


def list_accepted_boxes(file: FileVerdicts, frame_number: int) -> list[Box]:
    is_accepted = (file.numbers == frame_number) & (file.verdicts == ACCEPTED)
    pairs = zip(file.labels[is_accepted].tolist(), file.boxes[is_accepted].tolist(), strict=True)
    return [Box(file.classes[label], *box) for label, box in pairs]
