"""A file that labels many images, as a domain."""

import gc
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from posixpath import splitext

from halocline.errors import FileError
from halocline.formats.base import EXPORT_AGAIN, Exclusion, ListFormat, Record, list_formats
from halocline.formats.clips import assign_clips
from halocline.formats.documents import parse_json
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, get_suffix
from halocline.formats.image_lookup import locate_images, locate_videos
from halocline.formats.labels import Labels, is_fractional, is_in_unit_range
from halocline.media.video import VIDEO_SUFFIXES
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name, parse_frame_name

UNKNOWN_FORMAT_FIX = "Export the labels in a format that docs/data.md lists"


def open_annotation_file(index: FileIndex, file: str) -> "AnnotationFile":
    """Return the one AnnotationFile of `file`, so that it is parsed once however many domains use it."""
    return index.compute_once((AnnotationFile, file), lambda: AnnotationFile(index, file))


@contextmanager
def _defer_full_collections() -> Iterator[None]:
    """Collect only young garbage. A full collection would visit every box parsed so far, again and again."""
    thresholds = gc.get_threshold()
    gc.set_threshold(*thresholds[:2], 2**30)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


class AnnotationFile(Domain):
    """The format is detected, and the file is parsed, on first use."""

    def __init__(self, index: FileIndex, file: str) -> None:
        self.index = index
        self.name = splitext(file)[0]
        self.address = file
        self._problems: list[Problem] = []

    @cached_property
    def reader(self) -> ListFormat | None:
        """The reader of the first format that detects the file, or None."""
        with suppress(FileError):
            head = self.index.read_head(self.address)
            formats = list_formats(ListFormat, get_suffix(self.address))  # type: ignore[type-abstract]
            return next((reader for each in formats if (reader := each(self.index, self.address, head)).detect()), None)
        return None

    @property
    def kind(self) -> str:  # type: ignore[override]
        return f"{self.reader.title} file" if self.reader else "file"

    @property
    def has_primary_name(self) -> bool:  # type: ignore[override]
        return bool(self.reader and self.reader.has_primary_name)

    @property
    def lists_empty_images(self) -> bool:  # type: ignore[override]
        return self._require_reader().lists_empty_images and not any(map(parse_frame_name, self.list_images()))

    def is_label_file(self) -> bool:
        """Tell whether the file holds labels, valid or not, that are used without its being named as a domain."""
        return self.reader is not None and self.explain_exclusion() is None

    def explain_exclusion(self) -> Exclusion | None:
        """Return why a file of a known format is not taken for labels, or None."""
        with suppress(FileError):  # reported when the file is read
            return self.index.compute_once((self, "exclusion"), self._explain_exclusion)
        return None

    def check_syntax(self) -> None:
        """Raise FileError if a file of no known format is unreadable or invalid JSON, and so may be corrupt labels."""
        self.index.resolve_file(self.address)
        if get_suffix(self.address) == ".json":
            with self._convert_errors():
                parse_json(self.index.read_bytes(self.address))

    def list_images(self) -> list[str]:
        with suppress(FileError):
            if labels := self._get_labels():
                return list(labels)
        return self.index.compute_once((self, "images"), self._read_image_list)

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        labels = self._get_labels()
        problems += self._problems
        return labels if images is None else {image: labels[image] for image in images if image in labels}

    def _require_reader(self) -> ListFormat:
        if self.reader is None:
            self.check_syntax()
            raise self.index.build_error(self.address, "not in a known label format", UNKNOWN_FORMAT_FIX)
        return self.reader

    @contextmanager
    def _convert_errors(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            cause = f"not valid {self.reader.title} ({error})" if self.reader else str(error)
            raise self.index.build_error(self.address, cause, EXPORT_AGAIN) from error

    @_defer_full_collections()
    def _explain_exclusion(self) -> Exclusion | None:
        with self._convert_errors():
            return self._require_reader().explain_exclusion()

    def _read_image_list(self) -> list[str]:
        with self._convert_errors():
            return self._locate(list(self._require_reader().read_image_list()))

    def _get_labels(self) -> dict[str, Labels]:
        return self.index.compute_once((self, "labels"), self._read_all_labels)

    @_defer_full_collections()
    def _read_all_labels(self) -> dict[str, Labels]:
        reader = self._require_reader()
        with self._convert_errors():
            records = list(reader.read())
        self._problems += reader.problems
        groups: dict[str, list[Labels]] = {}
        for image, record in zip(self._locate(records), records, strict=True):
            group = groups.setdefault(image, [])
            if not group or reader.lists_empty_images:
                clip = f"{self.address}:{record.clip}" if record.clip else ""
                group.append(Labels(self.address, size=record.size, clip=clip, is_from_editor=reader.is_editor_format))
            group[-1].boxes.extend(record.boxes)
            group[-1].other_shapes.extend(record.other_shapes)
        self._mark_fractions([each for group in groups.values() for each in group])
        return assign_clips({image: merge_alternatives(group) for image, group in groups.items()})

    def _locate(self, records: list[Record]) -> list[str]:
        """Return the image of each record. `VIDEO#INDEX` is a frame of that video."""
        frames = {record.path: frame for record in records if not record.is_located and (frame := _parse_frame(record))}
        videos = locate_videos(self.index, self.address, [video for video, _ in frames.values()])
        names = {path: format_frame_name(video, frames[path][1]) for path, video in zip(frames, videos, strict=True)}
        written = [record for record in records if not (record.is_located or record.path in names)]
        use_name = not self._require_reader().has_generated_name
        try:
            images = locate_images(self.index, self.address, [record.path for record in written], use_name)
        except FileError:
            if not (images := self._locate_alternatives(written, use_name)):
                raise
        located = iter(images)
        return [record.path if record.is_located else names.get(record.path) or next(located) for record in records]

    def _locate_alternatives(self, records: list[Record], use_name: bool) -> list[str]:
        """Match by `alternative_path` only if no image has its listed name, and the match is one to one."""
        if not all(record.alternative_path for record in records):
            return []
        if any(self.index.has_image_stem(record.path) for record in records):
            return []
        with suppress(FileError):
            images = locate_images(self.index, self.address, [record.alternative_path for record in records], use_name)
            if len(set(images)) == len({record.path for record in records}):
                cause = f"lists images such as {records[0].path}, which are stored under names such as {images[0]}"
                fix = "Check the boxes with `halocline inspect`, or give the images their listed names"
                self._problems.append(Problem(self.address, cause, "images matched by another name", fix))
                return images
        return []

    def _mark_fractions(self, all_labels: list[Labels]) -> None:
        """Mark the boxes that are in fractions. `0, 0, 1, 1` is one of them only if the file has others."""
        if not any(is_fractional(box) and not box.normalised for each in all_labels for box in each.boxes):
            return
        for labels in all_labels:
            labels.boxes[:] = [box._replace(normalised=True) if is_in_unit_range(box) else box for box in labels.boxes]
        flags = [box.normalised for labels in all_labels for box in labels.boxes]
        if not all(flags):
            cause = f"{sum(flags):,} of its {len(flags):,} boxes are in fractions, and the others in pixels"
            self._problems.append(Problem(self.address, cause, "fractions converted", "Use one unit in the file"))


def _parse_frame(record: Record) -> tuple[str, int] | None:
    frame = parse_frame_name(record.path)
    return frame if frame and get_suffix(frame[0]) in VIDEO_SUFFIXES else None


def merge_alternatives(candidates: Iterable[Labels]) -> Labels:
    """Return the first of several annotations of one image, with the others as its `alternatives`."""
    first, *others = candidates
    if not others:
        return first
    alternatives = [*first.alternatives]
    for other in others:
        alternatives += [replace(other, alternatives=()), *other.alternatives]
    return replace(first, alternatives=tuple(alternatives))
