"""Write `SUBSET.csv`: a row per box, and a row without a class for each empty image."""

from halocline.formats.writers.base import Subset, Writer
from halocline.io.spreadsheet import CsvWriter

_HEADER = ("image", "image_width", "image_height", "class", "x1", "y1", "x2", "y2", "difficult", "crowd", "track")


class CsvBoxWriter(Writer):
    features = frozenset({"crowd", "difficult", "track", "empty image"})

    def write_subset(self, subset: Subset) -> None:
        with self.create_text_file(f"{subset.name}.csv") as file:
            writer = CsvWriter(file, _HEADER)
            for image in subset.images:
                cells = [image.path, *image.size]
                for box in image.boxes:
                    writer.write_row([*cells, box.name, *box.edges, int(box.difficult), int(box.crowd), box.track])
                if not image.boxes:
                    writer.write_row(cells + [None] * (len(_HEADER) - len(cells)))
