"""Choose among several annotations of one image."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

from halocline.data.classes import normalise_class_name
from halocline.formats.file_index import FileIndex
from halocline.formats.labels import Labels
from halocline.structures.problems import Problem

_TOLERANCE = 2  # pixels by which conversion between formats can move an edge


def choose_labels(
    index: FileIndex, image: str, size: tuple[int, int], candidates: Sequence[Labels], problems: list[Problem]
) -> Labels:
    """Return one of `candidates`, whose boxes are in pixels. Raise FileError if they differ and none has precedence.

    A labelling tool's own file takes precedence over an export in another format, unless it is older.
    """
    if len(candidates) == 1:
        return candidates[0]
    edited = [labels for labels in candidates if labels.is_from_editor]
    first = (edited or candidates)[0]
    differing = [labels for labels in candidates if not _have_equal_boxes(first, labels, size)]
    if not differing:
        return max(candidates, key=lambda labels: sum(box.crowd or box.difficult for box in labels.boxes))

    def get_modification_time(labels: Labels) -> int:
        return index.resolve_file(labels.file).stat().st_mtime_ns

    for other in differing:
        if other.file == first.file:
            fix = "Give each image its own file name, or merge the entries"
            raise index.build_error(first.file, f"lists {image} twice, with different boxes", fix)
        if not edited or other.is_from_editor or get_modification_time(first) < get_modification_time(other):
            cause = f"labelled differently by {first.file} and {other.file}"
            raise index.build_error(image, cause, "Remove the outdated labels, or name the current file as the domain")
    cause = f"its boxes for {image} differ from those in the older {differing[0].file}"
    problems.append(Problem(first.file, cause, "newer labels used", "Remove the outdated labels"))
    return first


def _have_equal_boxes(first: Labels, second: Labels, size: tuple[int, int]) -> bool:
    return first is second or (_is_subset(first, second, size) and _is_subset(second, first, size))


def _is_subset(first: Labels, second: Labels, size: tuple[int, int]) -> bool:
    """Tell whether `second` has each box of `first`, except crowd and difficult ones, which conversions drop."""

    def clip_boxes(labels: Labels) -> list[tuple[list[float], str, bool]]:
        boxes = []
        for box in labels.boxes:
            edges = [min(max(edge, 0), side) for edge, side in zip(box.edges, size * 2, strict=True)]
            if edges[0] < edges[2] and edges[1] < edges[3]:
                boxes.append((edges, normalise_class_name(box.name), box.crowd or box.difficult))
        return sorted(boxes)

    others = clip_boxes(second)
    lefts = [edges[0] for edges, _, _ in others]
    for edges, name, is_optional in clip_boxes(first):
        nearby = range(bisect_left(lefts, edges[0] - _TOLERANCE), bisect_right(lefts, edges[0] + _TOLERANCE))
        if not is_optional and not any(
            others[i][1] == name and all(abs(a - b) <= _TOLERANCE for a, b in zip(edges, others[i][0], strict=True))
            for i in nearby
        ):
            return False
    return True
