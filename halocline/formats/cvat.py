"""CVAT 1.1: one XML file of images with their shapes, or of tracks through the frames of a task or project."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import accumulate
from posixpath import dirname, join
from xml.etree.ElementTree import Element

from halocline.formats.base import ListFormat, Record
from halocline.formats.documents import parse_number, parse_xml
from halocline.formats.file_index import get_stem, get_suffix
from halocline.formats.image_lookup import locate_videos
from halocline.formats.labels import Box, enclose_ellipse, enclose_points, enclose_rotated_box, parse_track_id
from halocline.formats.video_labels import find_default_video, has_video_nearby, read_video_size
from halocline.formats.writers.cvat import CvatWriter
from halocline.media.video import VIDEO_SUFFIXES
from halocline.registry import register_format
from halocline.structures.problems import Problem
from halocline.structures.tables import format_frame_name

_FRAME_STEM = re.compile(r"frame_(\d{6,12})", re.IGNORECASE)
_FRAME_NUMBER = re.compile(r"[0-9]{1,12}")
_Frames = dict[int, list[Element]]  # the shapes by frame number


@register_format("cvat")
class Cvat(ListFormat):
    title = "CVAT"
    writer = CvatWriter
    suffixes = (".xml",)
    lists_empty_images = True
    is_editor_format = True

    def detect(self) -> bool:
        return re.search(r"<annotations[\s>]", self.head, re.IGNORECASE) is not None

    def read(self) -> Iterator[Record]:
        root = self._parse()
        has_video = self._has_video(root) and has_video_nearby(self.index, self.file)
        frames_by_task: dict[str, _Frames] = defaultdict(dict)
        for image in root.iterfind("image"):
            path = self._get_image_path(image)
            if has_video and (match := _FRAME_STEM.fullmatch(get_stem(path))) and not self.index.has_image_stem(path):
                frames_by_task[image.get("task_id", "")][int(match[1])] = list(image)
            else:
                sides = [parse_number(image.get(side) or "0", f"{side} of an <image>") for side in ("width", "height")]
                yield _build_record(path, image, (sides[0], sides[1]), clip=self._get_clip(image, path))
        for task_id, frames in frames_by_task.items():
            yield from self._read_video(root, _list_tasks(root), task_id, frames)
        if root.find("image") is None:
            yield from self._read_tracks(root)

    def read_image_list(self) -> Iterable[Record]:
        return [Record(self._get_image_path(image)) for image in self._parse().iterfind("image")] or self.read()

    def _parse(self) -> Element:
        return parse_xml(self.index.read_bytes(self.file), "annotations")

    def _get_image_path(self, image: Element) -> str:
        """A project's export keeps each subset in a directory that the names leave out."""
        if not (name := image.get("name", "").strip()):
            raise ValueError("an <image> has no name")
        directory = join("images", image.get("subset", ""))
        has_directory = image.get("subset") and self.index.list_directories_below(join(dirname(self.file), directory))
        return join(directory, name) if has_directory else name

    def _get_clip(self, image: Element, path: str) -> str:
        """CVAT names the frames of a video task frame_000000 and so on."""
        if not _FRAME_STEM.fullmatch(get_stem(path)):
            return ""
        return "/".join(filter(None, [dirname(path), image.get("task_id")])) or "default"

    def _read_tracks(self, root: Element) -> Iterator[Record]:
        """Frame numbers restart in each subset of a project, and run on through the tasks of one subset."""
        tasks = _list_tasks(root)
        subsets: dict[str, dict[str, _Frames]] = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
        for track in root.iterfind("track"):
            frames = subsets[track.get("subset", "")][track.get("task_id", "")]
            for number, shape in _list_track_shapes(track):
                frames[number].append(shape)
        for subset, frames_by_task in (subsets or {"": {}}).items():
            if stills := self._find_stills(subset, tasks, has_video=self._has_video(root)):
                yield from self._read_stills(stills, subset, frames_by_task.values(), tasks)
            else:
                for task_id, frames in frames_by_task.items():
                    yield from self._read_video(root, tasks, task_id, frames)

    def _has_video(self, root: Element) -> bool:
        return any(
            get_suffix((source.text or "").strip()) in VIDEO_SUFFIXES for source in root.iterfind("meta//source")
        )

    def _find_stills(self, subset: str, tasks: list[Element], has_video: bool) -> dict[int, str]:
        """Return the images by frame number: from names such as frame_000012, or else in CVAT's default order."""
        base = dirname(self.file)
        directories = [join(base, "images", subset).rstrip("/"), join(base, "images"), base]
        for directory in directories:
            matches = {image: _FRAME_STEM.fullmatch(get_stem(image)) for image in self.index.images.get(directory, ())}
            if numbered := {int(match[1]): image for image, match in matches.items() if match}:
                return numbered
        images = self.index.list_images_below(directories[0]) or self.index.images.get(base, [])
        if has_video or not images:
            return {}
        own_tasks = [task for task in tasks if not subset or task.findtext("subset", subset) == subset]
        if len(own_tasks) > 1 or any(
            task.findtext("size", "").strip() not in ("", str(len(images))) for task in own_tasks
        ):
            cause = f"its tracks give frame numbers, which cannot be matched to the {len(images):,} images beside it"
            raise self.build_error(cause, 'Export it as "CVAT for images"')
        cause = "its tracks give frame numbers, and no image names"
        fix = 'If the task was not sorted lexicographically, export it as "CVAT for images"'
        self.problems.append(Problem(self.file, cause, "frames matched to images in name order", fix))
        return dict(enumerate(sorted(images)))

    def _read_stills(
        self, stills: dict[int, str], subset: str, task_frames: Iterable[_Frames], tasks: list[Element]
    ) -> Iterator[Record]:
        """Each task is a clip."""
        own_tasks = [task for task in tasks if task.findtext("subset", "") == subset]
        starts = list(accumulate(map(_count_frames, own_tasks[:-1])))
        shapes: _Frames = {number: [] for number in stills}
        for frames in task_frames:
            for number, own_shapes in frames.items():
                if number not in stills:
                    cause = f"lists the frame {number}, whose image is missing"
                    raise self.build_error(cause, "Restore it, or export the task with its images")
                shapes[number] += own_shapes
        for number, image in stills.items():
            clip = f"{subset or 'default'}/{bisect_right(starts, number)}"
            yield _build_record(image, shapes[number], clip=clip, is_located=True)

    def _read_video(self, root: Element, tasks: list[Element], task_id: str, frames: _Frames) -> Iterator[Record]:
        task = next((task for task in tasks if task.findtext("id", "").strip() == task_id), None)
        source = (root if task is None else task).findtext(".//source", "").strip()
        if get_suffix(source) in VIDEO_SUFFIXES:
            [video] = locate_videos(self.index, self.file, [source])
        else:
            video = find_default_video(self.index, self.file)
        offset = _compute_frame_offset(tasks, task)
        size = self._read_stated_size(root if task is None else task)
        for number, shapes in frames.items():
            if number < offset:
                raise ValueError(f"task {task_id} starts at frame {offset}, but has a shape in frame {number}")
            record = _build_record(format_frame_name(video, number - offset), shapes, size, is_located=True)
            if size and (displayed := read_video_size(self.index, video)) != size and displayed[1] == size[1]:
                # CVAT shows the stored pixels, which in DV and HDV are not square.
                scale = displayed[0] / size[0]
                boxes = [box._replace(x1=box.x1 * scale, x2=box.x2 * scale) for box in record.boxes]
                record = replace(record, boxes=boxes, size=displayed)
            yield record

    def _read_stated_size(self, task: Element) -> tuple[float, float] | None:
        if (size := task.find(".//original_size")) is None:
            return None
        width, height = (parse_number(size.findtext(side), f"<{side}>") for side in ("width", "height"))
        return (width, height) if width > 0 and height > 0 else None


def _list_tasks(root: Element) -> list[Element]:
    return [*root.iterfind("meta/project/tasks/task"), *root.iterfind("meta/task"), *root.iterfind("meta/job")]


def _compute_frame_offset(tasks: list[Element], task: Element | None) -> int:
    """Count the frames of the tasks that precede `task` in its subset."""
    if task is None:
        return 0
    preceding = tasks[: tasks.index(task)]
    return sum(_count_frames(other) for other in preceding if other.findtext("subset") == task.findtext("subset"))


def _count_frames(task: Element) -> int:
    """Count the frame numbers that a task takes up in its project."""
    step = (task.findtext("frame_filter") or "").partition("=")[2] or "1"
    return int(task.findtext("start_frame") or 0) + int(step) * int(task.findtext("size") or 0)


def _list_track_shapes(track: Element) -> Iterator[tuple[int, Element]]:
    """Yield each visible shape with its frame number. Older exports nest a track per joint in a skeleton's track."""
    joints = track.findall("track")
    skeleton_frames = set()
    for shape in [shape for joint in joints for shape in joint] + [shape for shape in track if shape.tag != "track"]:
        if shape.tag == "attribute" or shape.get("outside") == "1":
            continue
        if not _FRAME_NUMBER.fullmatch(frame := shape.get("frame", "")):
            raise ValueError(f"a <{shape.tag}> of track {track.get('id')} has the frame {frame[:60]!r}")
        if joints:
            if frame in skeleton_frames:
                continue
            skeleton_frames.add(frame)
            shape = Element("skeleton")
        shape.set("label", track.get("label", ""))
        shape.set("track_id", track.get("id", ""))
        yield int(frame), shape


def _build_record(
    path: str,
    shapes: Iterable[Element],
    size: tuple[float, float] | None = None,
    clip: str = "",
    is_located: bool = False,
) -> Record:
    boxes = []
    other_shapes = []
    for shape in shapes:
        if shape.tag == "tag" or shape.get("outside") == "1":
            continue
        try:
            box = _parse_shape(shape)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        if box is None:
            other_shapes.append(f"{shape.get('label')} {shape.tag}")
        else:
            attributes = {each.get("name"): (each.text or "").strip() for each in shape.iterfind("attribute")}
            difficult, crowd = (attributes.get(name, "").lower() in ("true", "1") for name in ("difficult", "crowd"))
            track = parse_track_id(shape.get("track_id", attributes.get("track_id")))
            boxes.append(box._replace(difficult=difficult, crowd=crowd, track=track))
    return Record(path, boxes, size, other_shapes, clip, is_located=is_located)


def _parse_shape(shape: Element) -> Box | None:
    """Return the upright box around a shape, or None for one without an extent, such as points."""

    def parse_values(*names: str) -> list[float]:
        return [parse_number(shape.get(name), f"{name} of a <{shape.tag}>") for name in names]

    if not (name := shape.get("label", "").strip()):
        raise ValueError(f"a <{shape.tag}> has no label")
    degrees = parse_number(shape.get("rotation") or "0", f"rotation of a <{shape.tag}>")
    match shape.tag:
        case "polygon":
            values = re.split("[,;]", shape.get("points", "").strip("; "))
            return enclose_points(name, [parse_number(value, "a point of a <polygon>") for value in values])
        case "mask":
            left, top, width, height = parse_values("left", "top", "width", "height")
            return Box(name, left, top, left + width, top + height)
        case "box":
            x1, y1, x2, y2 = parse_values("xtl", "ytl", "xbr", "ybr")
            return enclose_rotated_box(Box(name, x1, y1, x2, y2), degrees)
        case "ellipse":
            x, y, radius_x, radius_y = parse_values("cx", "cy", "rx", "ry")
            return enclose_ellipse(name, x, y, radius_x, radius_y, degrees)
    return None
