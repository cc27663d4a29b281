"""MOT: `SEQUENCE/gt/gt.txt` has a row of numbers per box, for the frames in `SEQUENCE/img1/` or in a video."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import islice, takewhile
from posixpath import basename, dirname, join
from typing import NamedTuple

from halocline.config import limits
from halocline.formats.base import DETECTOR_RESULTS, Exclusion, ListFormat, Record
from halocline.formats.csv_rows import (
    DELIMITERS,
    TABLE_SUFFIXES,
    NumberParser,
    create_number_parser,
    find_headerless_row,
    is_comment,
    is_integer,
    is_number,
    parse_integer,
    read_headerless_rows,
    report_line,
)
from halocline.formats.file_index import get_natural_sort_key, get_stem
from halocline.formats.labels import DEFAULT_CLASS, Box
from halocline.formats.video_labels import find_default_video, has_video_nearby
from halocline.formats.yolo_classes import read_class_name_file
from halocline.media.video import VIDEO_SUFFIXES
from halocline.registry import register_format
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name

_FRAME_STEM = re.compile(r"(?:frame[_-]?)?([0-9]{1,12})", re.IGNORECASE)
_VALUE_NAMES = ("left", "top", "width", "height", "the flag")


class _Row(NamedTuple):
    line_number: int
    frame: int
    track: int
    label: int  # from 1, or -1
    left: float
    top: float
    width: float
    height: float
    flag: float  # 0 for a box to ignore; a detector writes its score here


@register_format("mot")
class Mot(ListFormat):
    title = "MOT"
    suffixes = TABLE_SUFFIXES
    order = 45
    lists_empty_images = True
    has_generated_name = True

    def detect(self) -> bool:
        """Other tables of numbers could pass for short rows, so those need MOT's file name too."""
        if not self.head.strip():
            return self.file.lower().split("/")[-2:] == ["gt", "gt.txt"]
        cells = list(takewhile(bool, find_headerless_row(self.head, _is_row, self._delimiters)))
        has_class = len(cells) == 9 and cells[6] in ("0", "1") and is_integer(cells[7])
        return bool(cells) and (_has_unused_columns(cells) or has_class or bool(self._names & {"gt", "det"}))

    def explain_exclusion(self) -> Exclusion | None:
        if "gt" in self._names:
            return None
        is_scored = "det" in self._names or any(row.flag not in (0, 1) for row in self._rows)
        return DETECTOR_RESULTS if is_scored else None

    def read(self) -> Iterator[Record]:
        boxes = defaultdict(list)
        origin = self._origin
        for row in self._rows:
            with report_line(self.index, self.file, row.line_number):
                name = self._get_class_name(row.label)
            left = row.left - origin
            top = row.top - origin
            track = row.track if row.track >= 0 else None
            boxes[row.frame].append(
                Box(name, left, top, left + row.width, top + row.height, difficult=row.flag == 0, track=track)
            )
        first_frame = 0 if 0 in boxes else 1
        if not self._images:
            video = self._find_video()
            for frame, own_boxes in boxes.items():
                yield Record(format_frame_name(video, frame - first_frame), own_boxes, self._size, is_located=True)
            return
        images = self._number_images(first_frame)
        if missing := boxes.keys() - images.keys():
            cause = f"labels frame {min(missing)}, whose image is missing from {dirname(self._images[0]) or '.'}"
            raise self.build_error(cause, "Restore the image")
        length = self._get_integer_setting("seqlength")
        for frame, image in images.items():
            if frame in boxes or not length or frame < first_frame + length:
                yield Record(image, boxes.get(frame, ()), self._size, clip="sequence", is_located=True)

    def read_image_list(self) -> Iterable[Record]:
        return [Record(image, is_located=True) for image in self._images] or self.read()

    @cached_property
    def _names(self) -> set[str]:
        return {get_stem(self.file).lower(), basename(dirname(self.file)).lower()}

    @property
    def _delimiters(self) -> str:
        """Under any other name, numbers between spaces could be YOLO labels."""
        return f"{DELIMITERS} " if get_stem(self.file).lower() == "gt" else DELIMITERS

    @cached_property
    def _sequence_directory(self) -> str:
        directory = dirname(self.file)
        return dirname(directory) if basename(directory).lower() in ("gt", "det") else directory

    @cached_property
    def _rows(self) -> list[_Row]:
        lines = read_headerless_rows(self.index, self.file, _is_row, self._delimiters)
        lines = [(number, cells) for number, cells in lines if not is_comment(cells)]
        parse_number = create_number_parser(cell for _, cells in lines for cell in cells[2:7])
        rows = []
        for line_number, cells in lines:
            with report_line(self.index, self.file, line_number):
                rows.append(_parse_row(line_number, cells, parse_number))
        return rows

    @cached_property
    def _origin(self) -> int:
        """MOTChallenge counts pixels from 1. CVAT counts from 0, and writes decimals, labels.txt and no seqinfo.ini."""
        cells = find_headerless_row(self.head, _is_row, self._delimiters)
        has_decimals = len(cells) == 9 and not any(cell.lstrip("-").isdigit() for cell in (*cells[2:6], cells[8]))
        return 0 if has_decimals and self._class_names and not self._settings else 1

    @cached_property
    def _settings(self) -> dict[str, str]:
        files = self.index.find_files(self._sequence_directory, "seqinfo", [".ini"])
        lines = self.index.read_lines(files[0], limits.MAX_LABEL_BYTES) if files else []
        pairs = (line.partition("=") for _, line in lines)
        return {key.strip().lower(): value.strip() for key, _, value in pairs}

    def _get_integer_setting(self, key: str) -> int:
        value = self._settings.get(key, "")
        return parse_integer(value, key) if is_integer(value) else 0

    @cached_property
    def _size(self) -> tuple[int, int] | None:
        size = self._get_integer_setting("imwidth"), self._get_integer_setting("imheight")
        return size if all(size) else None

    @cached_property
    def _class_names(self) -> dict[int, str]:
        """By class number, from 1."""
        for directory in (dirname(self.file), self._sequence_directory):
            files = self.index.find_files(directory, "labels", [".txt"])
            if files and files[0] != self.file:
                return {number + 1: name for number, name in read_class_name_file(self.index, files[0]).names.items()}
        return {}

    def _get_class_name(self, label: int) -> str:
        names = self._class_names
        if not names:
            return DEFAULT_CLASS if label in (-1, 1) else f"{DEFAULT_CLASS} {label}"
        if label == -1 and len(names) == 1:
            return next(iter(names.values()))
        if label not in names:
            raise ValueError(f"labels.txt has no class {label}; its lines count from 1")
        return names[label]

    @cached_property
    def _images(self) -> list[str]:
        """The images in `imDir`, in a directory named like the file, or in the only one of the sequence."""
        sequence = self._sequence_directory
        is_own = dirname(self.file) != sequence or get_stem(self.file).lower() in ("gt", "det")
        if not is_own and self.index.find_files(sequence, get_stem(self.file), VIDEO_SUFFIXES):
            return []
        named = [join(base, get_stem(self.file)) for base in dict.fromkeys([sequence, dirname(sequence)])]
        for base in [*named, sequence]:
            for name in (self._settings.get("imdir", "img1"), "img1"):
                if images := self.index.images.get(join(base, name)):
                    return images
            directories = list(islice(filter(self.index.images.get, self.index.list_directories_below(base)), 2))
            if len(directories) == 1 and not (base == sequence and sequence in self.index.videos):
                return self.index.images[directories[0]]
        return []

    def _find_video(self) -> str:
        sequence = self._sequence_directory
        videos = self.index.find_files(dirname(sequence), basename(sequence), VIDEO_SUFFIXES)
        if not (videos or has_video_nearby(self.index, self.file)):
            raise self.build_error("its frames or video are missing", f"Put the frames in {join(sequence, 'img1')}")
        return videos[0] if len(videos) == 1 else find_default_video(self.index, self.file)

    def _number_images(self, first_frame: int) -> dict[int, str]:
        """Return the images by frame number. Names that count from 0 still start at `first_frame`."""
        matches = [_FRAME_STEM.fullmatch(get_stem(image)) for image in self._images]
        numbered = {int(match[1]): image for match, image in zip(matches, self._images, strict=True) if match}
        if len(numbered) < len(list(filter(None, matches))):
            raise self.build_error("two of its images have the same frame number", "Keep one image per frame")
        if numbered:
            offset = first_frame if 0 in numbered else 0
            return {number + offset: image for number, image in numbered.items()}
        if (length := self._get_integer_setting("seqlength")) not in (0, len(self._images)):
            cause = f"its {length:,} frames cannot be matched to {len(self._images):,} images without frame numbers"
            raise self.build_error(cause, "Name the images 000001.jpg, 000002.jpg and so on")
        cause = "its rows give frame numbers, which the names of the images lack"
        fix = "Check the boxes with `halocline inspect`"
        self.problems.append(Problem(self.file, cause, "frames matched to images in name order", fix))
        return dict(enumerate(sorted(self._images, key=get_natural_sort_key), first_frame))


def _is_row(cells: list[str]) -> bool:
    cells = list(takewhile(bool, cells))
    return 6 <= len(cells) <= 10 and is_integer(cells[0]) and is_integer(cells[1]) and all(map(is_number, cells))


def _has_unused_columns(cells: list[str]) -> bool:
    return len(cells) == 10 and all(is_integer(cell) and parse_integer(cell, "") == -1 for cell in cells[8:])


def _parse_row(line_number: int, cells: list[str], parse_number: NumberParser) -> _Row:
    """Nine columns end with the class and the visibility. Ten end with a position in the world, or with -1."""
    if not 6 <= len(cells) <= 10:
        raise ValueError(f"it has {len(cells)} cells, not 6 to 10")
    if (frame := parse_integer(cells[0], "the frame number")) < 0:
        raise ValueError(f"the frame number is {frame}, but frames count from 1")
    has_class = len(cells) in (8, 9) or (_has_unused_columns(cells) and is_integer(cells[7]))
    label = parse_integer(cells[7], "the class") if has_class else -1
    values = map(parse_number, [*cells[2:7], "1"], _VALUE_NAMES)
    return _Row(line_number, frame, parse_integer(cells[1], "the track id"), label, *values)
