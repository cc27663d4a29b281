"""Darknet: YOLO label files, with the splits and the class names given by a .data file."""

from collections.abc import Iterator
from posixpath import basename

from halocline.formats.base import Format
from halocline.formats.domain import Domain
from halocline.formats.file_index import FileIndex, get_stem, get_suffix
from halocline.formats.image_lookup import locate_entry
from halocline.formats.yolo import YoloSplit
from halocline.formats.yolo_classes import ClassNameMap, read_class_name_file
from halocline.registry import register_format


@register_format("darknet")
class Darknet(Format):
    title = "Darknet"

    @classmethod
    def find_domains(cls, index: FileIndex, source_index: FileIndex) -> Iterator[Domain]:
        for file in index.list_files(".data"):
            lines = [] if index.find_link_above(file) else index.read_head(file).splitlines()
            pairs = (line.partition("=") for line in lines)
            settings = {key.strip(): value.strip() for key, _, value in pairs if value.strip()}
            yield from (
                DarknetSplit(index, file, settings, key) for key in ("train", "valid", "test") if key in settings
            )

    @classmethod
    def open_image_list(cls, index: FileIndex, file: str) -> Domain | None:
        return ImageList(index, file) if get_suffix(file) == ".txt" else None


class DarknetSplit(YoloSplit):
    kind = "Darknet split"
    has_primary_name = False

    def read_class_names(self) -> ClassNameMap | None:
        if "names" not in self.settings:
            return None
        return read_class_name_file(self.index, locate_entry(self.index, self.file, self.settings["names"]))


class ImageList(DarknetSplit):
    """A text file of image paths that no .data file names."""

    kind = "list of images"

    def __init__(self, index: FileIndex, file: str) -> None:
        super().__init__(index, file, {get_stem(file): basename(file)}, get_stem(file))
        self.address = file
