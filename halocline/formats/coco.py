"""COCO and COCO Camera Traps: one JSON file that lists images, categories and annotations."""

import re
from collections.abc import Iterator
from functools import cached_property

from halocline.formats.base import DETECTOR_RESULTS, Exclusion, ListFormat, Record
from halocline.formats.coco_parser import EDGE_COLUMNS, CocoData, CocoImage, parse_coco
from halocline.formats.file_index import HEAD_BYTES
from halocline.formats.labels import Box
from halocline.formats.writers.coco import CocoDatasetWriter
from halocline.registry import register_format
from halocline.structures.problems import Problem

_MAIN_LIST = re.compile(r'"(images|annotations)"\s*:\s*\[')
_OTHER_LIST = re.compile(r'"(categories|licenses|videos)"\s*:\s*\[')


@register_format("coco")
class Coco(ListFormat):
    title = "COCO"
    writer = CocoDatasetWriter
    suffixes = (".json",)
    order = 80
    lists_empty_images = True
    has_primary_name = True

    def detect(self) -> bool:
        is_truncated = len(self.head.encode()) > HEAD_BYTES / 2 - 8  # also for UTF-16
        has_list = _MAIN_LIST.search(self.head) or (is_truncated and _OTHER_LIST.search(self.head))
        return self.head.lstrip().startswith("{") and bool(has_list)

    def explain_exclusion(self) -> Exclusion | None:
        scores = self._data.boxes["score"]
        is_scored = scores.notna().all() and ((scores < 1).any() or "score_threshold" in self._data.info)
        return DETECTOR_RESULTS if is_scored else None

    def read(self) -> Iterator[Record]:
        data = self._data
        if not data.has_annotation_list:
            return
        boxes: list[list[Box]] = [[] for _ in data.images]
        other_shapes: list[list[str]] = [[] for _ in data.images]
        rows = data.boxes[~data.find_empty_markers()]
        columns = ["image", "label", "has_box", "track", *EDGE_COLUMNS, "difficult", "crowd"]
        for index, image, label, has_box, track, *values in rows[columns].itertuples(name=None):
            category_id, name = data.categories[label]
            if label >= data.listed_category_count or not name:
                cause = f"annotations[{index}] has category_id {category_id!r}, which is not in categories by name"
                raise self.build_error(cause, "Add the category or correct the id")
            if image >= data.listed_image_count:
                cause = f"annotations[{index}] has image_id {data.images[image].id!r}, which is not in images"
                fix = "List the image or remove the annotation"
                self.problems.append(Problem(self.file, cause, "box dropped", fix))
            elif has_box:
                boxes[image].append(Box(name, *values)._replace(track=track) if track >= 0 else Box(name, *values))
            else:
                other_shapes[image].append(f"{name} label")
        for index, image in enumerate(data.images[: data.listed_image_count]):
            yield _build_record(index, image, boxes[index], other_shapes[index])

    def read_image_list(self) -> Iterator[Record]:
        data = parse_coco(self.index.read_bytes(self.file), with_annotations=False)
        return (_build_record(index, image, [], []) for index, image in enumerate(data.images))

    @cached_property
    def _data(self) -> CocoData:
        return parse_coco(self.index.read_bytes(self.file))


def _build_record(index: int, image: CocoImage, boxes: list[Box], other_shapes: list[str]) -> Record:
    """FathomNet's download script names each image by its id."""
    if not image.name:
        raise ValueError(f"images[{index}].file_name is missing")
    size = (image.width, image.height) if image.width and image.height else None
    return Record(image.name, boxes, size, other_shapes, image.sequence or "", alternative_path=str(image.id))
