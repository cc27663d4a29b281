"""Pascal VOC: one XML file per image, and lists of image names under ImageSets."""

import math
import re
from collections.abc import Iterator
from functools import cached_property
from posixpath import basename, dirname, join
from xml.etree.ElementTree import Element

from halocline.config import limits
from halocline.formats.base import SidecarFormat
from halocline.formats.documents import parse_number, parse_xml
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, get_distinctive_words, get_stem, get_suffix
from halocline.formats.labels import (
    BOOLEAN_VALUES,
    Box,
    Labels,
    enclose_points,
    enclose_rotated_box,
    is_fractional,
    parse_track_id,
)
from halocline.formats.sidecars import find_sidecars, read_sidecars
from halocline.formats.writers.voc import VocWriter
from halocline.media.images import IMAGE_SUFFIXES
from halocline.registry import register_format
from halocline.structures.problems import Problem

_IMAGE_SET = re.compile(r"(?:(.*)/)?ImageSets/(?:Main/)?[^/]+", re.IGNORECASE)


@register_format("voc")
class Voc(SidecarFormat):
    title = "VOC"
    writer = VocWriter
    suffixes = (".xml",)
    order = 10

    def detect(self) -> bool:
        return re.search(r"<annotation[\s/>]", self.head, re.IGNORECASE) is not None

    def read(self, image: str) -> Labels:
        """An object's parts are ignored, and so is `filename`, which is often stale."""
        root = parse_xml(self.index.read_bytes(self.file, limits.MAX_LABEL_BYTES), "annotation")
        objects = root.findall("object")
        self.index.check_box_count(self.file, len(objects))
        boxes = [_parse_object(each, n) for n, each in enumerate(objects, 1) if _get_text(each, "deleted") != "1"]
        try:
            size = float(_get_text(root, "size/width")), float(_get_text(root, "size/height"))
        except ValueError:
            return Labels(self.file, boxes)
        return Labels(self.file, boxes, size)

    @classmethod
    def find_domains(cls, index: FileIndex, source_index: FileIndex) -> Iterator[Domain]:
        matches = map(_IMAGE_SET.fullmatch, index.list_files(".txt"))
        return (ImageSet(index, match[0], match[1] or "") for match in matches if match)


class ImageSet(Domain):
    """The list `file` in the VOC directory `base_directory`."""

    kind = "VOC image set"

    def __init__(self, index: FileIndex, file: str, base_directory: str) -> None:
        self.index = index
        self.base_directory = base_directory
        self.name = join(base_directory, get_stem(file))
        self.address = file
        self.aliases = (re.sub(r"(?i)/VOC20\d\d(?=/[^/]+$)", "", self.name),)

    def list_images(self) -> list[str]:
        return self._images

    def read_labels(self, problems: list[Problem], images: list[str] | None = None) -> dict[str, Labels]:
        files = find_sidecars(self.index, self._images if images is None else images, Voc.suffixes)
        return read_sidecars(self.index, {image: Voc(self.index, file) for image, file in files.items()}, problems)

    def supersedes(self, directory: Domain) -> bool:
        """S-UODAC2020 keeps an unlabelled directory of images for each image set, under the same name."""
        files = (
            file for below in self.index.list_directories_below(directory.name) for file in self.index.files[below]
        )
        if not any(get_suffix(file) in (".xml", ".txt", ".json") for file in files):
            return True
        return not set(map(get_stem, self._images)).isdisjoint(map(get_stem, directory.list_images()))

    @cached_property
    def _images(self) -> list[str]:
        alike = self.index.directories_by_words[get_distinctive_words(self.base_directory)]
        directories = [directory for directory in alike if directory in self.index.images]
        directories = [each for each in directories if basename(each).lower() == "jpegimages"] or directories
        directories = directories or [join(self.base_directory, "JPEGImages")]
        return [self._find_image(directories, number, line) for number, line in self.index.read_lines(self.address)]

    def _find_image(self, directories: list[str], line_number: int, line: str) -> str:
        """A line is a stem or a file name, perhaps after a directory, perhaps before the flag of a per-class list."""
        path = line.replace("\\", "/")
        scopes = [[join(each, dirname(path)) for each in directories], directories] if "/" in path else [directories]
        for entry in (path, re.sub(r"\s(-1|0|1)$", "", path).strip()):
            names = [(basename(entry), IMAGE_SUFFIXES)]
            if get_suffix(entry) in IMAGE_SUFFIXES:
                names.insert(0, (get_stem(entry), frozenset([get_suffix(entry)])))
            for stem, suffixes in names:
                for scope in scopes:
                    images = [image for each in scope for image in self.index.find_files(each, stem, suffixes)]
                    if len(images) > 1:
                        cause = f"line {line_number} could be {' or '.join(images)}"
                        raise self.index.build_error(self.address, cause, "Keep one")
                    if images:
                        return images[0]
        cause = f"line {line_number} lists {line[:200]!r}, but {directories[0]} has no such image"
        raise self.index.build_error(self.address, cause, "Restore the image or remove the line")


def _get_text(element: Element, path: str) -> str:
    return element.findtext(path, "").strip()


def _parse_object(element: Element, number: int) -> Box:
    """CVAT keeps a box's rotation and track among its attributes."""
    if not (name := _get_text(element, "name")):
        raise ValueError(f"object {number} has no <name>")
    difficult = BOOLEAN_VALUES.get(_get_text(element, "difficult").lower())
    if difficult is None:
        raise ValueError(f"<difficult> of object {number} is {_get_text(element, 'difficult')[:60]!r}, not 0 or 1")
    box = _parse_shape(element, name, number)._replace(difficult=difficult)
    for attribute in element.iterfind("attributes/attribute"):
        value = _get_text(attribute, "value")
        if _get_text(attribute, "name") == "rotation":
            box = enclose_rotated_box(box, parse_number(value or "0", f"the rotation of object {number}"))
        elif _get_text(attribute, "name") == "track_id":
            box = box._replace(track=parse_track_id(value))
    return box


def _parse_shape(element: Element, name: str, number: int) -> Box:
    """Parse VOC's <bndbox>, roLabelImg's <robndbox> or LabelMe's <polygon>."""

    def parse_values(parent: Element, *tags: str) -> list[float]:
        return [parse_number(parent.findtext(tag), f"<{tag}> of object {number}") for tag in tags]

    if (edges := element.find("bndbox")) is not None:
        xmin, ymin, xmax, ymax = parse_values(edges, "xmin", "ymin", "xmax", "ymax")
        if is_fractional(box := Box(name, xmin, ymin, xmax, ymax)) and min(xmax, ymax) < 1:
            return box._replace(normalised=True)
        return Box(name, xmin - 1, ymin - 1, xmax, ymax)  # pixels count from 1, and both ends are included
    if (rotated := element.find("robndbox")) is not None:
        x, y, width, height, radians = parse_values(rotated, "cx", "cy", "w", "h", "angle")
        box = Box(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return enclose_rotated_box(box, math.degrees(radians))
    if points := element.findall("polygon/pt"):
        return enclose_points(name, [value for point in points for value in parse_values(point, "x", "y")])
    raise ValueError(f"object {number} has no <bndbox>")
