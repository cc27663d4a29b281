"""Map boxes to pixels of the upright image, which may have been resized or oriented since it was labelled."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Box, Labels
from halocline.media.images import ImageInfo
from halocline.media.orientation import orient_boxes, orient_size
from halocline.structures.problems import Problem

Size = tuple[float, float]


class LabelAligner:
    """Aligns the labels of one domain. `labelled_images` gives evidence on whether their stated sizes are reliable."""

    def __init__(self, index: FileIndex, labelled_images: Iterable[tuple[Labels, ImageInfo]]) -> None:
        self.index = index
        self._evidence: dict[tuple[Size, Size], set[Size]] = defaultdict(set)
        for labels, info in labelled_images:
            for each in (labels, *labels.alternatives):
                if (stated := _get_stated_size(each)) and stated != info.size:
                    self._evidence[stated, info.size] |= _find_only_fitting_size(each, stated, info.size)

    def align(self, labels: Labels, image: str, info: ImageInfo, problems: list[Problem]) -> Labels:
        """Return `labels` with boxes in upright pixels. Raise FileError if the stated size makes that uncertain."""
        if not labels.boxes:
            return labels
        size = info.size
        stored_size = orient_size(size, info.orientation.value)
        stated = _get_stated_size(labels)
        # Browsers, Qt and OpenCV, and so labelling tools, do not apply an XMP orientation.
        is_stored = info.orientation.source == "xmp" and info.orientation.value != 1
        if stated is None:
            return _transform_boxes(labels, stored_size if is_stored else size, info, is_stored)
        if stated == size:
            return _transform_boxes(labels, size, info, is_stored and stored_size == size)

        cause = f"gives {image} as {stated[0]:g}×{stated[1]:g}, but upright it is {size[0]}×{size[1]}"
        evidence = _find_only_fitting_size(labels, stated, size) or self._evidence[stated, size]
        if evidence == {size}:
            source_size: Size = size
            is_stored = False
            action = "stated size ignored, since boxes lie beyond it"
        elif len(evidence) < 2 and _has_equal_aspect(stated, size):
            source_size = stated
            is_stored = is_stored and _has_equal_aspect(stated, stored_size)
            action = "boxes rescaled"
        elif len(evidence) < 2 and _has_equal_aspect(stated, stored_size):
            source_size = stated
            is_stored = True
            action = "boxes rotated with the image"
        else:
            fix = "If the image was cropped, stretched or rotated after labelling, restore it; else correct the size"
            raise self.index.build_error(labels.file, f"{cause}, so the position of its boxes is unknown", fix)
        problems.append(Problem(labels.file, cause, action, "Check the boxes with `halocline inspect`"))
        return _transform_boxes(labels, source_size, info, is_stored)


def _get_stated_size(labels: Labels) -> Size | None:
    return labels.size if labels.size and all(0 < side < np.inf for side in labels.size) else None


def _has_equal_aspect(first: Size, second: Size) -> bool:
    """Tell whether one size is the other scaled, with each side rounded by up to a pixel."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))


def _find_only_fitting_size(labels: Labels, first: Size, second: Size) -> set[Size]:
    """Return the one of two sizes that contains the centres of all boxes, or nothing if both or neither do."""
    centres = [((box.x1 + box.x2) / 2, (box.y1 + box.y2) / 2) for box in labels.boxes if not box.normalised]
    fitting = {size for size in (first, second) if not any(x > size[0] or y > size[1] for x, y in centres)}
    return fitting if len(fitting) == 1 else set()


def _transform_boxes(labels: Labels, source_size: Size, info: ImageInfo, is_stored: bool) -> Labels:
    """The boxes were drawn on an image of `source_size` that showed the stored pixels, or else the upright ones."""
    width, height = orient_size(info.size, info.orientation.value) if is_stored else info.size

    def scale_box(box: Box) -> Box:
        scale_x, scale_y = (width, height) if box.normalised else (width / source_size[0], height / source_size[1])
        if scale_x == scale_y == 1 and not box.normalised:
            return box
        return box.replace_edges(box.x1 * scale_x, box.y1 * scale_y, box.x2 * scale_x, box.y2 * scale_y)

    boxes = list(map(scale_box, labels.boxes))
    if is_stored:
        oriented = orient_boxes([box.edges for box in boxes], info.orientation.value, (width, height))
        boxes = [box.replace_edges(*edges) for box, edges in zip(boxes, oriented.tolist(), strict=True)]
    return replace(labels, boxes=boxes)
