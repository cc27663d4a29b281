"""Label Studio's JSON and JSON-MIN exports: a list of tasks, each an image or a video with shapes in percent."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from posixpath import basename
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from pydantic import AliasChoices, Field

from halocline.formats.base import Exclusion, ListFormat, Record
from halocline.formats.documents import JsonModel, parse_json, validate_json
from halocline.formats.file_index import get_suffix, normalise_name
from halocline.formats.image_lookup import locate_videos
from halocline.formats.labels import DEFAULT_CLASS, Box, compute_rotation, enclose_ellipse, enclose_points
from halocline.formats.video_labels import KeyFrame, find_frame_at, interpolate_tracks, read_video_size
from halocline.formats.writers.label_studio import LabelStudioWriter
from halocline.media.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from halocline.media.video import VIDEO_SUFFIXES
from halocline.registry import register_format
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name

_TASK_LIST = re.compile(r'"(annotations|completions|predictions)"\s*:\s*\[')
_RESULT_LIST = re.compile(r'"result"\s*:\s*\[')
_TASK_DATA = re.compile(r'"data"\s*:\s*\{')
_MIN_TASK_KEYS = re.compile(r'"(annotator|annotation_id|original_width)"\s*:')
_URL = re.compile(r"[a-z][a-z0-9+-]+://|/data/", re.IGNORECASE)
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}-")
_MEDIA_SUFFIXES = frozenset({*IMAGE_SUFFIXES, *UNSUPPORTED_IMAGE_SUFFIXES, *VIDEO_SUFFIXES})
_CLASS_KEYS = ("rectanglelabels", "polygonlabels", "ellipselabels", "keypointlabels", "brushlabels", "labels")
Size = tuple[float, float]


class _Rectangle(JsonModel):
    x: float
    y: float
    width: float
    height: float
    rotation: float | None = None


class _Ellipse(JsonModel):
    x: float
    y: float
    radius_x: float = Field(alias="radiusX")
    radius_y: float = Field(alias="radiusY")
    rotation: float | None = None


class _Polygon(JsonModel):
    points: list[tuple[float, float]]


class _Key(_Rectangle):
    frame: int = Field(ge=0, lt=2**53)
    time: float | None = None
    enabled: bool = True


class _Track(JsonModel):
    sequence: list[_Key]


class _Result(JsonModel):
    id: str | None = None
    value: dict[str, Any] | None = None  # a relation has none
    original_width: float | None = None
    original_height: float | None = None


class _Annotation(JsonModel):
    result: list[_Result] | None = None
    was_cancelled: bool | None = Field(None, validation_alias=AliasChoices("was_cancelled", "skipped"))
    ground_truth: bool | None = None
    updated_at: str | None = None


class _TaskModel(JsonModel):
    data: dict[str, Any]
    annotations: list[_Annotation] | None = Field(None, validation_alias=AliasChoices("annotations", "completions"))


class _Region(NamedTuple):
    name: str  # empty if it has no class
    value: dict[str, Any]
    size: Size | None


class _Task(NamedTuple):
    location: str  # in the document, for messages
    path: str
    regions: list[_Region] | None  # None if nobody has labelled the task
    has_results: bool


@register_format("label-studio")
class LabelStudio(ListFormat):
    title = "Label Studio"
    writer = LabelStudioWriter
    auxiliary_suffixes = ("labeling_config.xml",)
    suffixes = (".json",)
    order = 40
    lists_empty_images = True
    is_editor_format = True
    has_generated_name = True

    def detect(self) -> bool:
        head = self.head
        is_list = head.lstrip().startswith("[")
        if _TASK_LIST.search(head):
            return bool(_RESULT_LIST.search(head) or (is_list and _TASK_DATA.search(head)))
        return is_list and len(set(_MIN_TASK_KEYS.findall(head))) > 1

    def explain_exclusion(self) -> Exclusion | None:
        labelled = [task for task in self._tasks if task.regions is not None]
        if not labelled:
            cause = "holds Label Studio tasks that have predictions or drafts at most, and no annotation"
            return Exclusion(cause, "Submit the tasks in Label Studio, and export them again")
        regions = (region for task in labelled for region in task.regions or ())
        if any(task.has_results for task in labelled) and not any(_has_extent(each.value) for each in regions):
            cause = "holds Label Studio points, brush masks or whole-image choices, and no box"
            return Exclusion(cause, "Draw a rectangle or a polygon around each object")
        return None

    def read(self) -> Iterator[Record]:
        tasks = [task for task in self._tasks if task.regions is not None]
        is_video = [get_suffix(task.path) in VIDEO_SUFFIXES for task in tasks]
        videos = iter(locate_videos(self.index, self.file, [t.path for t, v in zip(tasks, is_video, strict=True) if v]))
        for task, has_video in zip(tasks, is_video, strict=True):
            try:
                yield from self._read_video(task, next(videos)) if has_video else [_read_image(task)]
            except ValueError as error:
                raise ValueError(f"{task.location}, {task.path}: {error}") from error
        regions = [region for task in tasks for region in task.regions or () if _has_extent(region.value)]
        if 0 < (unnamed_count := sum(not region.name for region in regions)) < len(regions):
            cause = f"{unnamed_count:,} of its {len(regions):,} shapes have no class"
            self.problems.append(Problem(self.file, cause, f"class {DEFAULT_CLASS} used", "Give each shape a label"))

    def read_image_list(self) -> Iterable[Record]:
        return [Record(task.path) for task in self._tasks if get_suffix(task.path) not in VIDEO_SUFFIXES] or self.read()

    @cached_property
    def _tasks(self) -> list[_Task]:
        document = parse_json(self.index.read_bytes(self.file))
        entries = document if isinstance(document, list) else [document]
        if not any(isinstance(entry, dict) and "data" in entry for entry in entries):
            entries = _expand_minimal_tasks(entries)
        tasks = []
        for index, entry in enumerate(entries):
            entries[index] = None  # frees the parsed task
            location = f"tasks[{index}]"
            task = validate_json(entry, _TaskModel, location)
            path = self._find_media_path(task.data, location)
            annotation = self._choose_annotation(task.annotations or [], path)
            results = (annotation.result or []) if annotation else []
            tasks.append(_Task(location, path, _merge_results(results) if annotation else None, bool(results)))
        return tasks

    def _choose_annotation(self, annotations: list[_Annotation], path: str) -> _Annotation | None:
        """Each annotator labels the whole image, so one annotation is used: the ground truth, or else the latest."""
        submitted = [each for each in reversed(annotations) if not each.was_cancelled]
        chosen = max(submitted, key=lambda each: (bool(each.ground_truth), each.updated_at or ""), default=None)
        if chosen and len(submitted) > 1 and not chosen.ground_truth:
            cause = f"{path} has {len(submitted)} annotations, and none is marked as the ground truth"
            self.problems.append(Problem(self.file, cause, "latest annotation used", "Mark one, or delete the others"))
        return chosen

    def _find_media_path(self, data: dict[str, Any], location: str) -> str:
        """The key of the image is the project's choice."""
        paths = {key: self._convert_url(value) for key, value in data.items() if isinstance(value, str)}
        media = {key: path for key, path in paths.items() if get_suffix(path) in _MEDIA_SUFFIXES}
        for candidates in (media, paths):
            if path := candidates.get("image") or candidates.get("video"):
                return path
            if len({basename(path) for path in media.values()}) == 1:
                return next(iter(media.values()))
        raise ValueError(f"{location}.data names {len(media)} images or videos, and none has the key `image`")

    def _convert_url(self, url: str) -> str:
        """Return the path that `url` means. An upload may be stored under its name from before it was uploaded."""
        path = url.strip()
        if "?d=" in path:
            path = unquote(path.partition("?d=")[2])
        elif _URL.match(path):
            path = unquote(urlsplit(path).path)
            if "/upload/" in path:
                path = basename(path)
        name = basename(path)
        stored_names = self.index.compute_once(LabelStudio, self._index_media_names)
        for candidate in (name, unquote(name), name[9:] if _UPLOAD_PREFIX.match(name) else name):
            if stored_name := stored_names.get(normalise_name(candidate)):
                is_renamed = normalise_name(stored_name) != normalise_name(candidate)
                return path.removesuffix(name) + (stored_name if is_renamed else candidate)
        return path

    def _index_media_names(self) -> dict[str, str]:
        """Map each file name to itself, and the name that an upload of it gets, if no other file would get it."""
        names = {basename(path) for path in self.index.list_files(*_MEDIA_SUFFIXES)}
        by_upload_name = defaultdict(list)
        for name in names:
            by_upload_name[re.sub(r"[^-\w.]", "", normalise_name(name).replace(" ", "_"))].append(name)
        uploads = {key: originals[0] for key, originals in by_upload_name.items() if len(originals) == 1}
        return uploads | {normalise_name(name): name for name in names}

    def _read_video(self, task: _Task, video: str) -> Iterator[Record]:
        """Frames count from 1, at the project's frame rate. A key's `time` is its number divided by that rate."""
        tracks = []
        for track, region in enumerate(region for region in task.regions or () if "sequence" in region.value):
            keys = []
            for key in validate_json(region.value, _Track).sequence:
                frame = max(0, key.frame - 1)
                if key.time and key.frame:
                    frame = find_frame_at(self.index, video, key.time * frame / key.frame)
                size = read_video_size(self.index, video) if key.rotation else None
                box = _enclose_rectangle(region.name or DEFAULT_CLASS, key, size)
                keys.append(KeyFrame(frame, box._replace(track=track), key.enabled))
            tracks.append(keys)
        for frame, boxes in interpolate_tracks(tracks).items():
            yield Record(format_frame_name(video, frame), boxes, is_located=True)


def _expand_minimal_tasks(entries: list[Any]) -> list[Any]:
    """Convert JSON-MIN, which has a flat entry per annotation, to tasks."""
    tasks: dict[str, Any] = {}
    for index, entry in enumerate(entries):
        if not isinstance(entry, dict):
            raise ValueError(f"tasks[{index}] is not an object")
        values = [each for value in entry.values() if isinstance(value, list) for each in value]
        results = [{**value, "id": None, "value": value} for value in values if isinstance(value, dict)]
        task = tasks.setdefault(str(entry.get("id", f"#{index}")), {"data": entry, "annotations": []})
        if results or entry.get("annotation_id"):
            task["annotations"].append({**entry, "result": results})
    return list(tasks.values())


def _merge_results(results: list[_Result]) -> list[_Region]:
    """Results with one id describe one region: its shape, and perhaps separately its label or choice."""
    groups: dict[object, list[_Result]] = defaultdict(list)
    for index, result in enumerate(results):
        if result.value and not result.value.keys().isdisjoint({"x", "points", "sequence", "rle"}):
            shape = [result.value.get(key) for key in ("x", "y", "width", "height", "points")]
            groups[(result.id, str(shape)) if result.id else index].append(result)
    regions = []
    for group in groups.values():
        value = {key: each for result in reversed(group) for key, each in (result.value or {}).items() if each != []}
        name = next(filter(None, (value.get(key) for key in (*_CLASS_KEYS, "taxonomy", "choices"))), "")
        if isinstance(name, list):
            name = name[0]
        if isinstance(name, list):  # a path from the root of a taxonomy
            name = name[-1] if name else ""
        width = group[0].original_width or 0
        height = group[0].original_height or 0
        regions.append(_Region(str(name).strip(), value, (width, height) if width > 1 and height > 1 else None))
    return regions


def _has_extent(value: dict[str, Any]) -> bool:
    """A key point has a `width`, which is that of its marker."""
    return not value.keys().isdisjoint({"height", "radiusX", "points", "sequence"})


def _read_image(task: _Task) -> Record:
    boxes = []
    other_shapes = []
    regions = task.regions or []
    size = next((region.size for region in regions if region.size), None)
    for region in regions:
        name = region.name or DEFAULT_CLASS
        if "points" in region.value:
            points = validate_json(region.value, _Polygon).points
            box = enclose_points(name, [value / 100 for point in points for value in point])
            boxes.append(box._replace(normalised=True))
        elif "radiusX" in region.value:
            boxes.append(_enclose_ellipse(name, validate_json(region.value, _Ellipse), size))
        elif "rle" in region.value:
            other_shapes.append(f"{name} brush mask")
        elif "height" in region.value or "rectanglelabels" in region.value:
            boxes.append(_enclose_rectangle(name, validate_json(region.value, _Rectangle), size))
        else:
            other_shapes.append(f"{name} point")
    return Record(task.path, boxes, size, other_shapes)


def _enclose_rectangle(name: str, shape: _Rectangle, size: Size | None) -> Box:
    """The rectangle is rotated clockwise about its corner (x, y), in pixels. Its sides may be negative."""
    aspect = _get_aspect(shape.rotation, size)
    cos, sin = compute_rotation(shape.rotation or 0)
    corners = [(across, down) for across in (0, shape.width * aspect) for down in (0, shape.height)]
    points = [(shape.x + (x * cos - y * sin) / aspect, shape.y + x * sin + y * cos) for x, y in corners]
    return enclose_points(name, [value / 100 for point in points for value in point])._replace(normalised=True)


def _enclose_ellipse(name: str, shape: _Ellipse, size: Size | None) -> Box:
    aspect = _get_aspect(shape.rotation, size)
    box = enclose_ellipse(name, shape.x * aspect, shape.y, shape.radius_x * aspect, shape.radius_y, shape.rotation or 0)
    return Box(name, box.x1 / aspect / 100, box.y1 / 100, box.x2 / aspect / 100, box.y2 / 100, normalised=True)


def _get_aspect(rotation: float | None, size: Size | None) -> float:
    """Return the factor that gives horizontal percentages the unit of vertical ones, if a rotation requires it."""
    if not rotation:
        return 1
    if not (size and 0 < size[0] / size[1] < float("inf")):
        raise ValueError("a rotated shape has no original_width and original_height")
    return size[0] / size[1]
