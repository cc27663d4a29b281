"""Open Images: a CSV file of boxes, whose class ids a second file names."""

from collections.abc import Iterator
from dataclasses import replace
from posixpath import basename, dirname

from halocline.formats.base import Exclusion, Record
from halocline.formats.csv_boxes import Csv
from halocline.formats.csv_rows import read_headerless_rows
from halocline.formats.file_index import list_ancestors
from halocline.registry import register_format
from halocline.structures.problems import Problem

_CLASS_ID_PREFIXES = ("/m/", "/g/")


@register_format("open-images")
class OpenImages(Csv):
    title = "Open Images"
    order = 60

    def detect(self) -> bool:
        return {"imageid", "labelname", "xmin"} <= set(self.header)

    def explain_exclusion(self) -> Exclusion | None:
        """Its labels have a confidence, which is always 1."""
        return super().explain_exclusion() if "score" in self.header else None

    def read(self) -> Iterator[Record]:
        names = self._read_class_names()
        unnamed: set[str] = set()
        for record in super().read():
            boxes = [box._replace(name=names.get(box.name, box.name)) for box in record.boxes]
            unnamed.update(box.name for box in boxes if box.name.startswith(_CLASS_ID_PREFIXES))
            yield replace(record, boxes=boxes)
        if unnamed:
            cause = f"no file names {len(unnamed):,} of its class ids, such as {min(unnamed)}"
            fix = "Put Open Images' class-descriptions CSV file in the data set"
            self.problems.append(Problem(self.file, cause, "ids used as class names", fix))

    def _read_class_names(self) -> dict[str, str]:
        """Merge the data set's class lists. The closest to this file wins."""
        ancestors = set(list_ancestors(dirname(self.file)))
        files = self.index.compute_once(OpenImages, self._find_class_lists)
        names: dict[str, str] = {}
        for file in sorted(files, key=lambda file: len(ancestors.intersection(list_ancestors(dirname(file))))):
            rows = read_headerless_rows(self.index, file, lambda cells: cells[0].startswith(_CLASS_ID_PREFIXES))
            names |= {cells[0]: cells[1] for _, cells in rows if len(cells) > 1 and cells[1]}
        return names

    def _find_class_lists(self) -> list[str]:
        """FiftyOne saves class-descriptions.csv as classes.csv."""
        names = {file: basename(file).lower() for file in self.index.list_files(".csv")}
        return [file for file, name in names.items() if "description" in name or name == "classes.csv"]
