"""BIIGLE's CSV reports of image and video annotations: a row per label of a shape, whose points are JSON."""

import math
from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import NamedTuple

from halocline.formats.base import Exclusion, ListFormat, Record
from halocline.formats.csv_rows import TABLE_SUFFIXES, find_header, iterate_rows, report_line
from halocline.formats.documents import parse_json_cell
from halocline.formats.image_lookup import locate_videos
from halocline.formats.labels import Box, enclose_circle, enclose_points, parse_track_id
from halocline.formats.video_labels import KeyFrame, find_frame_at, interpolate_tracks
from halocline.registry import register_format
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name

_POINT_COUNTS = {"point": 2, "circle": 3, "rectangle": 8, "ellipse": 8}  # the length of `points`
_SHAPES = {*_POINT_COUNTS, "polygon", "linestring", "wholeframe"}
_Points = list[float]


class _Annotation(NamedTuple):
    line_number: int
    id: str
    file_name: str
    name: str
    shape: str  # one of _SHAPES
    points: str  # JSON
    times: str  # JSON; empty for an image
    size: tuple[float, float] | None


@register_format("biigle")
class Biigle(ListFormat):
    title = "BIIGLE"
    suffixes = TABLE_SUFFIXES
    order = 40
    unlisted_images = "empty if rare"
    has_generated_name = True

    @cached_property
    def header(self) -> list[str]:
        return find_header(self.head, _is_header)[0]

    def detect(self) -> bool:
        return bool(self.header)

    def explain_exclusion(self) -> Exclusion | None:
        if "points" not in self.header:
            return Exclusion("is a BIIGLE report without shapes", "Request the CSV annotation report instead")
        annotations = self._annotations
        for annotation in annotations:
            with report_line(self.index, self.file, annotation.line_number):
                if any(_enclose_shape(annotation, points) for points in _parse_points(annotation) if points):
                    return None
        shapes = " and ".join(sorted({annotation.shape for annotation in annotations}))
        cause = f"is a BIIGLE report whose {len(annotations):,} annotations ({shapes}) have no extent, so it has no box"
        return Exclusion(cause, "Draw a rectangle, circle or polygon around each object") if annotations else None

    def read(self) -> Iterator[Record]:
        if "videofilename" in self.header:
            yield from self._read_videos()
            return
        for annotation in self._annotations:
            with report_line(self.index, self.file, annotation.line_number):
                box = _enclose_shape(annotation, _parse_points(annotation)[0])
            other_shapes = [] if box else [f"{annotation.name} {annotation.shape}"]
            yield Record(annotation.file_name, [box] if box else [], annotation.size, other_shapes)

    def _read_videos(self) -> Iterator[Record]:
        """An annotation is a track. A time of null is a gap, in which the object is not visible."""
        annotations = [annotation for annotation in self._annotations if annotation.shape != "wholeframe"]
        by_video = defaultdict(list)
        videos = locate_videos(self.index, self.file, [annotation.file_name for annotation in annotations])
        for video, annotation in zip(videos, annotations, strict=True):
            by_video[video].append(annotation)
        for video, own_annotations in by_video.items():
            tracks = []
            other_shapes = defaultdict(list)
            for number, annotation in enumerate(own_annotations):
                track = parse_track_id(annotation.id or number)
                keys = []
                with report_line(self.index, self.file, annotation.line_number):
                    for seconds, points, is_continued in _list_keys(annotation):
                        frame = find_frame_at(self.index, video, seconds)
                        if box := _enclose_shape(annotation, points):
                            keys.append(KeyFrame(frame, box._replace(track=track), is_continued))
                        else:
                            other_shapes[frame].append(f"{annotation.name} {annotation.shape}")
                tracks.append(keys)
            size = own_annotations[0].size
            for frame, boxes in interpolate_tracks(tracks, other_shapes).items():
                yield Record(format_frame_name(video, frame), boxes, size, other_shapes[frame], is_located=True)

    @cached_property
    def _annotations(self) -> list[_Annotation]:
        header, rows = iterate_rows(self.index, self.file, _is_header)
        file_column = "videofilename" if "videofilename" in header else "filename"
        required = {file_column, "labelname", "shapename", "points", *(["frames"] if "videofilename" in header else [])}
        if missing := required.difference(header):
            raise ValueError(f"it has no column {', '.join(sorted(missing))}")
        labels: dict[_Annotation, list[tuple[str, str]]] = {}
        first_rows: dict[tuple, _Annotation] = {}
        for line_number, row in rows:
            with report_line(self.index, self.file, line_number):
                shape = "".join(row["shapename"].lower().split())
                if shape not in _SHAPES:
                    raise ValueError(f"shape_name is {row['shapename'][:60]!r}, which is no shape of BIIGLE")
                if not (row["labelname"] and row[file_column]):
                    raise ValueError("the label or the file name is empty")
                id = row.get("annotationid", "")
                geometry = shape, row["points"], row.get("frames", "")
                size = _parse_size(row.get("attributes", ""))
                annotation = _Annotation(line_number, id, row[file_column], "", *geometry, size)
            annotation = first_rows.setdefault((id, row[file_column], *geometry), annotation)
            labels.setdefault(annotation, []).append((row["labelname"], row.get("labelhierarchy") or row["labelname"]))
        hierarchies = defaultdict(set)
        for name, hierarchy in (label for own_labels in labels.values() for label in own_labels):
            hierarchies[name].add("".join(hierarchy.casefold().split()))
        annotations = []
        for annotation, own_labels in labels.items():
            name, hierarchy = self._choose_label(annotation, own_labels)
            # A label tree may use one name in several branches, such as `Sponges > Erect` and `Corals > Erect`.
            annotations.append(annotation._replace(name=hierarchy if len(hierarchies[name]) > 1 else name))
        return annotations

    def _choose_label(self, annotation: _Annotation, labels: list[tuple[str, str]]) -> tuple[str, str]:
        """Return the first of the (name, hierarchy) pairs of one shape that is no ancestor of another."""
        if len(labels) == 1:
            return labels[0]
        ancestors = {" > ".join(parts[:end]) for parts in map(_split_hierarchy, labels) for end in range(len(parts))}
        specific = [label for label in dict.fromkeys(labels) if " > ".join(_split_hierarchy(label)) not in ancestors]
        if len(specific) > 1:
            names = " and ".join(name for name, _ in specific[:5])
            cause = f"the {annotation.shape} in line {annotation.line_number} has the labels {names}"
            self.problems.append(Problem(self.file, cause, "first label used", "Detach all labels but one"))
        return (specific or labels)[0]


def _is_header(header: list[str]) -> bool:
    return {"shapename", "points"} <= set(header) or "imagelabelid" in header or "videolabelid" in header


def _split_hierarchy(label: tuple[str, str]) -> list[str]:
    return [part.strip() for part in label[1].split(">", 50)]


@lru_cache(maxsize=64)
def _parse_size(attributes: str) -> tuple[float, float] | None:
    """PHP writes an object without keys as `[]`."""
    values = parse_json_cell(attributes or "null", dict[str, object] | list | None, "attributes")
    sides = [values.get(side) for side in ("width", "height")] if isinstance(values, dict) else []
    numbers = [side for side in sides if isinstance(side, int | float) and 0 < side < 2**31]
    return (numbers[0], numbers[1]) if len(numbers) == 2 else None


def _parse_points(annotation: _Annotation) -> list[_Points]:
    """Return the points of each key frame. An image has one."""
    if annotation.times:
        return parse_json_cell(annotation.points, list[_Points], "points")
    return [parse_json_cell(annotation.points, _Points, "points")]


def _list_keys(annotation: _Annotation) -> list[tuple[float, _Points, bool]]:
    """Return the seconds and the points of each key frame, and whether another follows it without a gap."""
    times = parse_json_cell(annotation.times, list[float | None], "frames")
    all_points = _parse_points(annotation)
    if len(times) != len(all_points):
        raise ValueError(f"frames has {len(times)} entries, but points has {len(all_points)}")
    keys = zip(times, all_points, [*times[1:], None], strict=False)
    return [(seconds, points, following is not None) for seconds, points, following in keys if seconds is not None]


def _enclose_shape(annotation: _Annotation, points: _Points) -> Box | None:
    """Return the upright box around a shape, or None for a point or an open line."""
    shape = annotation.shape
    if shape in ("point", "wholeframe") or (shape == "linestring" and (len(points) < 8 or points[:2] != points[-2:])):
        return None
    if len(points) != _POINT_COUNTS.get(shape, len(points)):
        raise ValueError(f"points has {len(points)} numbers, but a {shape} has {_POINT_COUNTS[shape]}")
    if shape == "circle":
        return enclose_circle(annotation.name, *points)
    if shape != "ellipse":
        return enclose_points(annotation.name, points)
    # The points are the ends of the axes, in any order. With semi-axes a and b, the half width is hypot(a.x, b.x).
    x, y = (sum(values) / 4 for values in (points[::2], points[1::2]))
    half_width = math.hypot(*(value - x for value in points[::2])) / math.sqrt(2)
    half_height = math.hypot(*(value - y for value in points[1::2])) / math.sqrt(2)
    return Box(annotation.name, x - half_width, y - half_height, x + half_width, y + half_height)
