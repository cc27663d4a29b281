"""YOLO: one text file per image, with class names and splits in a data.yaml."""

import re
from collections.abc import Iterator
from functools import cached_property
from posixpath import dirname, join
from typing import Any

from halocline.config import limits
from halocline.errors import FileError
from halocline.formats.base import SidecarFormat, UnlistedPolicy
from halocline.formats.directory import DirectoryDomain
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex
from halocline.formats.image_lookup import locate_entry, locate_images
from halocline.formats.label_search import get_label_search
from halocline.formats.labels import MAX_FRACTION, Box, Labels, enclose_points
from halocline.formats.sidecars import find_sidecars, read_sidecars
from halocline.formats.unlisted_images import imply_empty_labels
from halocline.formats.writers.yolo import YoloWriter
from halocline.formats.yolo_classes import ClassNameMap, find_class_names, parse_yaml_class_names, read_dataset_yaml
from halocline.registry import register_format
from halocline.structures.problems import Problem

_SETTING_KEYS = {"path", "names", "nc", "download", "kpt_shape", "flip_idx", "channels"}
_NUMBER_ROW = re.compile(r"^[ \t]*\S{1,200}(?:[ \t,;]{1,20}[-+]?[\d.][\d.eE+-]{0,40}){4}", re.MULTILINE)


@register_format("yolo")
class Yolo(SidecarFormat):
    title = "YOLO"
    writer = YoloWriter
    suffixes = (".txt",)
    order = 20
    unlisted_images = "empty if rare"
    class_names: ClassNameMap | None = None  # the default is the nearest file of names

    def detect(self) -> bool:
        return not self.head.strip() or _NUMBER_ROW.search(self.head) is not None

    def read(self, image: str) -> Labels:
        lines = self.index.read_lines(self.file, limits.MAX_LABEL_BYTES)
        self.index.check_box_count(self.file, len(lines))
        class_names = self.class_names or find_class_names(self.index, self.file, image)
        boxes = []
        for number, line in lines:
            try:
                boxes.append(_parse_line(line, class_names))
            except ValueError as error:
                raise self.build_error(
                    f"line {number}, {line[:60]!r}: {error}", "Correct or remove the line"
                ) from error
        return Labels(self.file, boxes)

    @classmethod
    def find_domains(cls, index: FileIndex, source_index: FileIndex) -> Iterator[Domain]:
        for file in index.list_files(".yaml", ".yml"):
            if not index.find_link_above(file) and (settings := read_dataset_yaml(index, file)):
                for key, value in settings.items():
                    if isinstance(key, str) and key not in _SETTING_KEYS and value and isinstance(value, str | list):
                        yield YoloSplit(index, file, settings, key)


class YoloSplit(Domain):
    """The directories or image lists that `key` names in `settings`, the content of `file`."""

    kind = "YOLO split"
    requires_all_labels = False
    is_directory_alias = True

    def __init__(self, index: FileIndex, file: str, settings: dict[Any, Any], key: str) -> None:
        self.index = index
        self.file = file
        self.settings = settings
        self.name = join(dirname(file), key)
        self.address = f"{file}:{key}"
        self.entries = settings[key] if isinstance(settings[key], list) else [settings[key]]

    def list_images(self) -> list[str]:
        return self._images

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        images = self._images if images is None else images
        files = find_sidecars(self.index, images, Yolo.suffixes)
        class_names = self.read_class_names() if files else None
        readers = {image: Yolo(self.index, file) for image, file in files.items()}
        for reader in readers.values():
            reader.class_names = class_names
        labels = read_sidecars(self.index, readers, problems)
        unlisted = [image for image in dict.fromkeys(images) if image not in files]
        # Images without a YOLO file may be labelled in another format, and then none is known to be empty.
        directory = DirectoryDomain(get_label_search(self.index), "")
        policy: UnlistedPolicy = Yolo.unlisted_images
        try:
            found = directory.read_labels([], unlisted)
        except FileError:
            found = {}
            policy = "unlabelled"
        if others := {image: each for image, each in found.items() if not each.is_implied}:
            labels |= directory.read_labels(problems, list(others))
            unlisted = [image for image in unlisted if image not in others]
            policy = "unlabelled"
        return labels | imply_empty_labels(self.index, unlisted, labels, policy, problems)

    def read_class_names(self) -> ClassNameMap | None:
        """Return the names that the split declares, or None to use the nearest file of names."""
        return parse_yaml_class_names(self.index, self.file, self.settings)

    def supersedes(self, directory: Domain) -> bool:
        return not set(self._images).isdisjoint(directory.list_images())

    @cached_property
    def _images(self) -> list[str]:
        images = []
        for entry in self.entries:
            path = locate_entry(self.index, self.file, join(str(self.settings.get("path") or ""), str(entry)))
            if self.index.list_directories_below(path):
                images += self.index.list_images_below(path)
            else:
                images += locate_images(self.index, path, [line for _, line in self.index.read_lines(path)])
        return images


def _parse_line(line: str, class_names: ClassNameMap) -> Box:
    """Parse a class number, and then a centre and a size (perhaps with a score or keypoints) or a polygon."""
    try:
        number, *values = map(float, line.partition("#")[0].split())
    except ValueError:
        raise ValueError("expected numbers with decimal points, separated by spaces") from None
    if not number.is_integer() or int(number) not in class_names.names:
        is_blank = number.is_integer() and 0 <= number < max(class_names.names, default=0)
        raise ValueError(f"{class_names.file} has no class {number:g}{', as its entry is blank' if is_blank else ''}")
    name = class_names.names[int(number)]
    is_box = len(values) in (4, 5) or (len(values) > 5 and (class_names.has_keypoints or _has_keypoints(values)))
    if not is_box and (len(values) < 6 or len(values) % 2):
        raise ValueError("expected a class, centre x, centre y, width and height, or a class and a polygon")
    if all(value > MAX_FRACTION for value in values[:4]):
        raise ValueError("these look like pixels, but YOLO coordinates are fractions of the image's sides")
    if len(values) == 5 and not (0 <= values[4] <= 1 or (values[4] > 0 and values[4].is_integer())):
        raise ValueError("its last value is neither a score nor a track id; give a rotated box as its four corners")
    if not is_box:
        return enclose_points(name, values)._replace(normalised=True)
    x, y, width, height = values[:4]
    return Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2, normalised=True)


def _has_keypoints(values: list[float]) -> bool:
    """Tell whether a box is followed by `x, y, visibility` triples, where no `kpt_shape` says so.

    A polygon has an even number of values, and none of 2. If that does not decide, the keypoints must be in the box.
    """
    visibilities = values[6::3]
    if len(values) % 3 != 1 or not set(visibilities) <= {0, 1, 2}:
        return False
    if len(values) % 2 or 2 in visibilities:
        return True
    x, y, width, height = values[:4]
    return all(
        abs(point_x - x) <= width / 2 and abs(point_y - y) <= height / 2 if visibility else point_x == point_y == 0
        for point_x, point_y, visibility in zip(values[4::3], values[5::3], visibilities, strict=True)
    )
