"""Write images and their boxes as a self-contained data set in any format that has a writer."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from posixpath import basename, join
from typing import NamedTuple

from halocline.config import limits
from halocline.errors import HaloclineError
from halocline.formats.file_index import get_natural_sort_key
from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, Writer, WrittenImage
from halocline.formats.writers.images import SourceImage as SourceImage
from halocline.formats.writers.images import store_images
from halocline.formats.writers.names import (
    UNLABELLED_DIRECTORY,
    choose_image_stems,
    choose_subset_names,
    convert_to_stem,
    get_unlabelled_directory,
)
from halocline.formats.writers.output_directory import stage_output_directory
from halocline.formats.writers.tracks import separate_tracks
from halocline.io.spreadsheet import CsvWriter
from halocline.registry import FORMATS
from halocline.structures.tables import parse_frame_name

RENAMED_IMAGES_FILE = "renamed_images.tsv"
_MAX_SILENT_SHIFT = 0.01  # pixels by which rounding may move an edge before it is reported
_INVALID_CLASS_CHARACTER = re.compile(r"[\x00-\x1f\ud800-\udfff\ufffe\uffff]")
_NOTES = {
    "crowd": "{title} cannot hold crowd flags. Crowds written as {crowd_replacement}: {count:,}.",
    "difficult": "{title} cannot hold difficult flags. Boxes written without the flag: {count:,}.",
    "track": "{title} cannot hold track ids. Boxes written without their id: {count:,}.",
    "empty image": "{title} cannot mark an image as having no objects. Empty images written without a row: {count:,}.",
    "renumbered": "Tracks with a new id, because another clip, class or box had the same one: {count:,}.",
    "rounded": "Boxes rounded to whole pixels: {count:,}.",
    "unlabelled": f"Images without labels, kept apart in {UNLABELLED_DIRECTORY}/: {{count:,}}.",
    "rotated": "Images with an orientation tag, encoded again as upright 8-bit RGB: {count:,}.",
    "converted": "Images converted to 8-bit JPEG or PNG, which other tools can open: {count:,}.",
    "renamed": f"Images with a new file name, listed in {RENAMED_IMAGES_FILE}: {{count:,}}.",
}


class WriteSummary(NamedTuple):
    subsets: list[Subset]  # the labelled images, as they were written
    notes: list[str]  # sentences for the user: what the format could not hold, and what was changed


def list_writable_formats() -> list[str]:
    """Return the names of the registered formats that have a writer."""
    return [name for name in sorted(FORMATS.entries) if _find_writer(name)]


def get_writer_class(format_name: str) -> type[Writer]:
    """Return the writer of a registered format. Raise HaloclineError if there is none."""
    if not (writer_class := _find_writer(format_name)):
        choices = ", ".join(list_writable_formats())
        raise HaloclineError(f"Cannot write the format {format_name!r}. Choose from {choices}.")
    return writer_class


def _find_writer(format_name: str) -> type[Writer] | None:
    """A writer is not inherited: a format that extends another's reader has other files."""
    return vars(FORMATS.load(format_name)).get("writer") if format_name in FORMATS.entries else None


def write_dataset(
    subsets: Mapping[str, Sequence[SourceImage]],
    format_name: str,
    output_directory: Path,
    classes: Sequence[str] = (),
    roles: Mapping[str, str | None] | None = None,
) -> WriteSummary:
    """Write a data set with copies of its images. If this raises or is interrupted, nothing is left.

    Args:
        subsets: The images of each domain or split. Boxes are clipped to their image.
        format_name: One of `list_writable_formats()`.
        output_directory: A new or empty directory. To keep it out of a source, call `check_output_directory` first.
        classes: The classes in label order. Other names that the boxes have are appended, in sorted order.
        roles: The role of each subset that has one: train, val or test.
    """
    writer_class = get_writer_class(format_name)
    _check_box_counts([image for images in subsets.values() for image in images])
    names = {box.name for images in subsets.values() for image in images for box in image.boxes or ()}
    classes = list(dict.fromkeys([*classes, *sorted(names)]))
    for name in classes:
        if not name.strip() or _INVALID_CLASS_CHARACTER.search(name):
            raise HaloclineError(f"The class name {name!a} is blank or has a control character. Rename the class.")
    sources = dict(zip(choose_subset_names(subsets), subsets.values(), strict=True))
    subset_roles = [(roles or {}).get(name) for name in subsets]
    counts: Counter[str] = Counter()
    with stage_output_directory(output_directory) as staging_directory:
        writer = writer_class(staging_directory, classes)
        stored = _store_subset_images(writer, sources, counts)
        written = [
            Subset(name, _prepare_images(writer, stored[name], counts), role)
            for name, role in zip(sources, subset_roles, strict=True)
            if stored[name]
        ]
        for subset in written:
            writer.write_subset(subset)
        writer.write_metadata(written)
    fields = {"title": FORMATS.load(format_name).title, "crowd_replacement": writer.crowd_replacement}
    notes = [note.format(count=counts[key], **fields) for key, note in _NOTES.items() if counts[key]]
    return WriteSummary(written, notes + writer.notes)


def _check_box_counts(images: Sequence[SourceImage]) -> None:
    """Refuse what would exceed the readers' limits once it is written."""
    for image in images:
        if (box_count := len(image.boxes or ())) > limits.MAX_BOXES_PER_IMAGE:
            cause = f"{box_count:,} boxes are over the limit of {limits.MAX_BOXES_PER_IMAGE:,} in one image"
            raise HaloclineError(f"{image.name}: {cause}. Cut the image into tiles.")
    if (box_count := sum(len(image.boxes or ()) for image in images)) > limits.MAX_WRITTEN_BOXES:
        cause = f"{box_count:,} boxes are over the limit of {limits.MAX_WRITTEN_BOXES:,} in one written data set"
        raise HaloclineError(f"{cause}. Write fewer domains at a time.")


def _store_subset_images(
    writer: Writer, sources: Mapping[str, Sequence[SourceImage]], counts: Counter[str]
) -> dict[str, list[tuple[SourceImage, WrittenImage]]]:
    """Write every image file, and return the labelled images of each subset, still without boxes."""
    by_directory = defaultdict(list)
    for name, images in sources.items():
        labelled_directory = writer.get_image_directory(name)
        for image in images:
            directory = get_unlabelled_directory(name) if image.boxes is None else labelled_directory
            by_directory[directory].append((name, image))
    entries = [entry for own_entries in by_directory.values() for entry in own_entries]
    stems = []
    for directory, own_entries in by_directory.items():
        (writer.output_directory / directory).mkdir(parents=True, exist_ok=True)
        stems += [join(directory, stem) for stem in choose_image_stems([each.name for _, each in own_entries], sources)]
    absolute_stems = [writer.output_directory / stem for stem in stems]
    files = store_images([image for _, image in entries], absolute_stems, writer.image_suffixes)

    stored = defaultdict(list)
    renamed = []
    for index, (name, image) in enumerate(entries):
        path = stems[index] + files[index].suffix
        counts[files[index].method] += 1
        if basename(path) != basename(image.name) and not _is_default_frame_name(path, image.name):
            renamed.append((path, image.name))
        if image.boxes is None:
            counts["unlabelled"] += 1
        else:
            stored[name].append((image, WrittenImage(path, files[index].size, ())))
    if renamed:
        counts["renamed"] = len(renamed)
        with writer.create_text_file(RENAMED_IMAGES_FILE) as file:
            file.reconfigure(errors="backslashreplace")  # type: ignore[attr-defined]
            CsvWriter(file, ["written", "original"], delimiter="\t").write_rows(renamed)
    for own_images in stored.values():
        own_images.sort(key=lambda pair: get_natural_sort_key(pair[1].path))
    return stored


def _is_default_frame_name(path: str, name: str) -> bool:
    return basename(path) == f"{convert_to_stem(basename(name))}.jpg" and bool(parse_frame_name(name))


def _prepare_images(
    writer: Writer, images: Sequence[tuple[SourceImage, WrittenImage]], counts: Counter[str]
) -> list[WrittenImage]:
    """Return the images with their boxes as the format stores them, and count what it cannot."""
    clips = [source.clip or (str(source.file) if source.is_video_frame else "") for source, _ in images]
    all_boxes: Sequence[Sequence[Box]] = [list(_round_boxes(writer, *pair, counts)) for pair in images]
    if "track" in writer.features:
        all_boxes, renumbered_count = separate_tracks(list(zip(clips, all_boxes, strict=True)))
        counts["renumbered"] += renumbered_count
    for boxes in all_boxes:
        counts.update(feature for feature in _list_features(boxes) if feature not in writer.features)
    pairs = zip(images, all_boxes, strict=True)
    return [WrittenImage(image.path, image.size, boxes, source.name) for (source, image), boxes in pairs]


def _round_boxes(writer: Writer, source: SourceImage, image: WrittenImage, counts: Counter[str]) -> Iterator[Box]:
    width, height = image.size
    for box in source.boxes or ():
        x1, y1, x2, y2 = map(float, box.edges)
        clipped = box.replace_edges(max(x1, 0.0), max(y1, 0.0), min(x2, width), min(y2, height))
        if box.normalised or not (clipped.x1 < clipped.x2 and clipped.y1 < clipped.y2):
            raise HaloclineError(
                f"{source.name}: the {box.name} box ({x1:g}, {y1:g}, {x2:g}, {y2:g}) covers no pixels of the "
                f"{width}×{height} image. Correct or remove it."
            )
        rounded = writer.round_box(clipped, image.size)
        counts["rounded"] += math.dist(clipped.edges, rounded.edges) > 2 * _MAX_SILENT_SHIFT
        yield rounded


def _list_features(boxes: Sequence[Box]) -> Iterable[str]:
    if not boxes:
        yield "empty image"
    for box in boxes:
        if box.crowd:
            yield "crowd"
        if box.difficult:
            yield "difficult"
        if box.track is not None:
            yield "track"
