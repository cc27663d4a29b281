"""keras-retinanet's CSV: `path,x1,y1,x2,y2,class` without a header. `path,,,,,` is an image without objects."""

from collections.abc import Iterator

from halocline.formats.base import ListFormat, Record
from halocline.formats.csv_rows import (
    TABLE_SUFFIXES,
    create_number_parser,
    find_headerless_row,
    is_comment,
    is_integer,
    is_number,
    read_headerless_rows,
    report_line,
)
from halocline.formats.file_index import get_suffix
from halocline.formats.labels import Box
from halocline.media.images import IMAGE_SUFFIXES, UNSUPPORTED_IMAGE_SUFFIXES
from halocline.registry import register_format

_EDGE_NAMES = ("x1", "y1", "x2", "y2")
_MAX_INVERTED_FRACTION = 0.1  # of the boxes; with more, the columns are probably not two corners
_ADD_HEADER = "Add a header that names the columns, such as image,x,y,width,height,class"


@register_format("retinanet")
class RetinaNet(ListFormat):
    title = "keras-retinanet CSV"
    suffixes = TABLE_SUFFIXES
    order = 95
    unlisted_images = "empty if rare"

    def detect(self) -> bool:
        return bool(find_headerless_row(self.head, _is_row))

    def read(self) -> Iterator[Record]:
        lines = read_headerless_rows(self.index, self.file, _is_row)
        lines = [(number, cells) for number, cells in lines if _is_image(cells[0]) or not is_comment(cells)]
        parse_number = create_number_parser(cell for _, cells in lines for cell in cells[1:5])
        boxes = []
        for line_number, cells in lines:
            with report_line(self.index, self.file, line_number):
                if len(cells) not in (1, 6) or not cells[0]:
                    raise ValueError(f"expected path,x1,y1,x2,y2,class, but it has {len(cells)} cells")
                if len(cells) == 6:
                    x1, y1, x2, y2 = map(parse_number, cells[1:5], _EDGE_NAMES)
                    boxes.append(Box(cells[5], x1, y1, x2, y2))
            yield Record(cells[0], boxes[-1:] if len(cells) == 6 else [])
        inverted_count = sum(box.x2 < box.x1 or box.y2 < box.y1 for box in boxes)
        if inverted_count > _MAX_INVERTED_FRACTION * len(boxes):
            cause = f"has no header, and read as path,x1,y1,x2,y2,class, {inverted_count:,} of its boxes are inverted"
            raise self.build_error(cause, _ADD_HEADER)


def _is_image(cell: str) -> bool:
    return get_suffix(cell) in IMAGE_SUFFIXES or get_suffix(cell) in UNSUPPORTED_IMAGE_SUFFIXES


def _is_row(cells: list[str]) -> bool:
    """A fraction in the place of the class would be a score."""
    if len(cells) < 6 or any(cells[6:]) or not _is_image(cells[0]):
        return False
    has_class = bool(cells[5]) and (is_integer(cells[5]) or not is_number(cells[5]))
    return not any(cells[1:]) or (has_class and all(map(is_number, cells[1:5])))
