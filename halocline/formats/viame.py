"""VIAME CSV, as DIVE exports it: a row per box, without a header, for a sequence of images or a video."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from itertools import takewhile
from posixpath import dirname
from typing import NamedTuple

from halocline.formats.base import DETECTOR_RESULTS, Exclusion, ListFormat, Record
from halocline.formats.csv_rows import (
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
from halocline.formats.file_index import get_natural_sort_key, get_stem, get_suffix
from halocline.formats.image_lookup import locate_videos
from halocline.formats.labels import DEFAULT_CLASS, Box
from halocline.formats.predict_output import VIAME_MARK
from halocline.formats.video_labels import compute_frame_rate, find_default_video, find_frame_at, has_video_nearby
from halocline.formats.writers.viame import ViameDatasetWriter
from halocline.media.images import IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES
from halocline.registry import register_format
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name

_LEGEND = re.compile(r"1:\s*Detection or Track-id", re.IGNORECASE)
_FRAME_RATE = re.compile(r"""\bfps["']?\s*[:=]\s*["']?([0-9]{1,6}(?:[.,][0-9]+)?)""", re.IGNORECASE)
_TIME_STAMP = re.compile(r"(?:([0-9]{1,4}):)?([0-9]{1,2}):([0-9]{1,2})(?:[.,]([0-9]{1,12}))?")
_TAGGED_CELL = re.compile(r"\((kp|atr|trk-atr|note|poly|hole|mask|\+kp)\)", re.IGNORECASE)
_EDGE_NAMES = ("left", "top", "right", "bottom")
_MAX_SCORED_FRACTION = 0.9  # of rows with a confidence below 1; a file with more is a detector's output


class _Row(NamedTuple):
    line_number: int
    section: int  # counts the exports that were concatenated
    identifier: str  # the name of an image or a video, a time stamp, or empty
    frame: int
    box: Box  # its name is empty if the row has no class
    is_scored: bool


@register_format("viame")
class Viame(ListFormat):
    title = "VIAME"
    writer = ViameDatasetWriter
    suffixes = TABLE_SUFFIXES
    order = 40
    unlisted_images = "empty"

    def detect(self) -> bool:
        if _LEGEND.search(self.head):
            return True
        cells = find_headerless_row(self.head, _is_row)
        has_class = len(cells) > 10 and not is_number(cells[9]) and is_number(cells[10])
        return bool(cells) and (has_class or _names_media(cells[1]))

    def explain_exclusion(self) -> Exclusion | None:
        """A box that a person drew has the confidence 1."""
        if VIAME_MARK in self.head:
            return DETECTOR_RESULTS
        rows, _ = self._content
        is_scored = sum(row.is_scored for row in rows) > _MAX_SCORED_FRACTION * len(rows)
        return DETECTOR_RESULTS if is_scored and "truth" not in get_stem(self.file).lower() else None

    def read(self) -> Iterator[Record]:
        rows, frame_rates = self._content
        self._check_time_stamps(rows, frame_rates)
        names = {row.identifier for row in rows if get_suffix(row.identifier) in VIDEO_SUFFIXES}
        videos = dict(zip(sorted(names), locate_videos(self.index, self.file, sorted(names)), strict=True))
        for row, box in zip(rows, self._apply_tracks(rows), strict=True):
            with report_line(self.index, self.file, row.line_number):
                if row.identifier and row.identifier not in videos and not _TIME_STAMP.fullmatch(row.identifier):
                    record = Record(row.identifier, [box])
                elif row.identifier not in videos and self._sequence:
                    record = Record(self._get_sequence_image(row.frame), [box], is_located=True)
                else:
                    video = videos.get(row.identifier) or self._default_video
                    frame = self._find_frame(video, row, frame_rates.get(row.section))
                    record = Record(format_frame_name(video, frame), [box], is_located=True)
            yield record

    @cached_property
    def _content(self) -> tuple[list[_Row], dict[int, float]]:
        """The rows, and the frame rate that each section states."""
        lines = read_headerless_rows(self.index, self.file, _is_row)
        numbers = (cell for _, cells in lines if not is_comment(cells) for cell in cells[3:8])
        parse_number = create_number_parser(numbers)
        rows: list[_Row] = []
        frame_rates = {}
        section = 0
        for line_number, cells in lines:
            if _LEGEND.search(cells[0]):
                section += 1
            elif not is_comment(cells):
                with report_line(self.index, self.file, line_number):
                    rows.append(_Row(line_number, section, *_parse_row(cells, parse_number)))
            elif match := next(filter(None, map(_FRAME_RATE.search, cells)), None):
                frame_rates[section] = float(match[1].replace(",", "."))
        return rows, frame_rates

    def _apply_tracks(self, rows: list[_Row]) -> list[Box]:
        """Give each box the class of its track's last row, and an id that no other section uses.

        If an id has two boxes in one frame, the file's ids are no tracks.
        """
        tracks: dict[tuple, list[int]] = defaultdict(list)
        for index, row in enumerate(rows):
            if row.box.track is not None:
                video = row.identifier if get_suffix(row.identifier) in VIDEO_SUFFIXES else ""
                tracks[row.section, video, row.box.track].append(index)
        boxes = [row.box for row in rows]
        if any(_has_two_boxes_in_a_frame([rows[index] for index in indices]) for indices in tracks.values()):
            tracks.clear()
            boxes = [box._replace(track=None) for box in boxes]
        id_stride = 1 + max((track for _, _, track in tracks), default=0)
        for (section, _, track), indices in tracks.items():
            names = [boxes[index].name for index in sorted(indices, key=lambda index: rows[index].frame)]
            name = next(filter(None, reversed(names)), "")
            if other_name := next((each for each in names if each not in ("", name)), None):
                cause = f"track {track} is {other_name} in one row and {name} in its last"
                fix = "If these are two objects, give each its own id"
                self.problems.append(Problem(self.file, cause, "class of the last row used", fix))
            for index in indices:
                boxes[index] = boxes[index]._replace(name=name, track=track + (section - rows[0].section) * id_stride)
        unnamed = [row for row, box in zip(rows, boxes, strict=True) if not box.name]
        if 0 < len(unnamed) < len(rows):
            cause = f"{len(unnamed):,} rows, such as line {unnamed[0].line_number}, have no class"
            self.problems.append(Problem(self.file, cause, f"class {DEFAULT_CLASS} used", "Give each track a class"))
        return [box if box.name else box._replace(name=DEFAULT_CLASS) for box in boxes]

    def _check_time_stamps(self, rows: list[_Row], frame_rates: dict[int, float]) -> None:
        """A spreadsheet rounds time stamps, after which only the frame rate locates a frame."""
        frames: dict[tuple[int, str], int] = {}
        for row in rows:
            if not frame_rates.get(row.section) and (match := _TIME_STAMP.fullmatch(row.identifier)):
                is_repeated = frames.setdefault((row.section, row.identifier), row.frame) != row.frame
                if (is_repeated or match[1] is None) and not self._sequence:
                    cause = f"line {row.line_number} has the rounded time {row.identifier}, and no line gives the fps"
                    raise self.build_error(cause, "Add the line `# metadata,fps: N`, or export it again")

    def _find_frame(self, video: str, row: _Row, frame_rate: float | None) -> int:
        """DIVE counts frames at its own rate. If that is below the video's, it shows the next frame that starts."""
        match = _TIME_STAMP.fullmatch(row.identifier)
        if match and (not frame_rate or len(match[4] or "") >= 3):
            seconds = int(match[1] or 0) * 3600 + int(match[2]) * 60 + float(f"{match[3]}.{match[4] or 0}")
        elif frame_rate:
            seconds = row.frame / frame_rate
        else:
            return row.frame
        frame_rate = frame_rate or (row.frame / seconds if seconds else 0)
        is_downsampled = frame_rate < 0.999 * compute_frame_rate(self.index, video)
        return find_frame_at(self.index, video, seconds, round_up=is_downsampled)

    @cached_property
    def _default_video(self) -> str:
        return find_default_video(self.index, self.file)

    @cached_property
    def _sequence(self) -> list[str]:
        """The images that frame numbers refer to if there is no video: those of the only directory at the file."""
        below = self.index.list_directories_below(dirname(self.file))
        directories = [directory for directory in below if directory in self.index.images]
        if len(directories) != 1 or has_video_nearby(self.index, self.file):
            return []
        cause = "its rows give frame numbers, and no image names"
        fix = "Check the boxes with `halocline inspect`, or put the video beside the file"
        self.problems.append(Problem(self.file, cause, "frames matched to images in name order", fix))
        return sorted(self.index.images[directories[0]], key=get_natural_sort_key)

    def _get_sequence_image(self, frame: int) -> str:
        if frame >= len(self._sequence):
            cause = f"labels frame {frame}, but no video and only {len(self._sequence):,} images lie beside it"
            raise self.build_error(cause, "Put the video in the same directory")
        return self._sequence[frame]


def _is_row(cells: list[str]) -> bool:
    return len(cells) >= 9 and is_integer(cells[0]) and is_integer(cells[2]) and all(map(is_number, cells[3:7]))


def _names_media(cell: str) -> bool:
    return get_suffix(cell) in IMAGE_SUFFIXES | VIDEO_SUFFIXES or _TIME_STAMP.fullmatch(cell) is not None


def _has_two_boxes_in_a_frame(rows: list[_Row]) -> bool:
    return len({(row.identifier, row.frame) for row in rows}) < len({row[2:5] for row in rows})


def _parse_row(cells: list[str], parse_number: NumberParser) -> tuple[str, int, Box, bool]:
    """Return the fields of `_Row` after `section`. The corners may be in either order."""
    if len(cells) < 7:
        raise ValueError(f"it has {len(cells)} cells, but the box is in columns 4 to 7")
    track = parse_integer(cells[0], "the track id")
    if (frame := parse_integer(cells[2], "the frame number")) < 0:
        raise ValueError(f"the frame number is {frame}, but frames count from 0")
    x1, y1, x2, y2 = map(parse_number, cells[3:7], _EDGE_NAMES)
    if x2 < x1:
        x1, x2 = x2, x1
    if y2 < y1:
        y1, y2 = y2, y1
    confidence = parse_number(cells[7], "the confidence") if len(cells) > 7 and cells[7] else 1
    # The pairs of a class and a score end at the first tagged cell.
    names = list(takewhile(lambda cell: not _TAGGED_CELL.match(cell), cells[9::2]))
    scores = [_parse_score(cell) for cell in cells[10::2][: len(names)]] + [1.0]
    name = max(zip(names, scores, strict=False), key=lambda pair: pair[1] if pair[0] else -1, default=("", 0))[0]
    box = Box(name, x1, y1, x2, y2, track=track if track >= 0 else None)
    return cells[1], frame, box, 0 < confidence < 1


def _parse_score(cell: str) -> float:
    """A score is at most 1, so a comma in it is a decimal mark."""
    if cell and not is_number(cell):
        raise ValueError(f"a class's score is {cell[:60]!r}, not a number")
    return float(cell.replace(",", ".") or 0)
