"""Write Pascal VOC: `JPEGImages`, `Annotations` and `ImageSets/Main/SUBSET.txt`."""

import json
from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement

from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, Writer, WrittenImage
from halocline.formats.writers.xml_elements import add_text_elements, write_element


class VocWriter(Writer):
    features = frozenset({"difficult", "track", "empty image"})
    crowd_replacement = "difficult boxes, which evaluation ignores"

    def get_image_directory(self, subset_name: str) -> str:
        return "JPEGImages"

    def round_box(self, box: Box, size: tuple[int, int]) -> Box:
        """Many readers of VOC accept only integers. A box keeps at least one pixel in each direction."""
        x1 = min(round(box.x1), size[0] - 1)
        y1 = min(round(box.y1), size[1] - 1)
        return box.replace_edges(x1, y1, max(round(box.x2), x1 + 1), max(round(box.y2), y1 + 1))

    def write_subset(self, subset: Subset) -> None:
        """An underscore would mark the image set as a per-class list, `CLASS_SET.txt`, which Datumaro skips."""
        with self.create_text_file(f"ImageSets/Main/{subset.name.replace('_', '-')}.txt") as file:
            file.writelines(f"{image.stem}\n" for image in subset.images)
        for image in subset.images:
            with self.create_binary_file(f"Annotations/{image.stem}.xml") as annotation_file:
                write_element(annotation_file, _build_annotation(image))

    def write_metadata(self, subsets: Sequence[Subset]) -> None:
        """Without this file, Datumaro accepts only VOC's own 20 classes. Its `labelmap.txt` cannot hold a colon."""
        with self.create_text_file("dataset_meta.json") as file:
            json.dump({"labels": list(self.classes)}, file)


def _build_annotation(image: WrittenImage) -> Element:
    """Pixels count from 1, and both ends are included. A track id is an attribute, as CVAT writes it."""
    root = Element("annotation")
    add_text_elements(root, folder="JPEGImages", filename=image.name)
    add_text_elements(SubElement(root, "size"), width=image.size[0], height=image.size[1], depth=3)
    for box in image.boxes:
        element = SubElement(root, "object")
        add_text_elements(element, name=box.name, pose="Unspecified", truncated=0)
        add_text_elements(element, difficult=int(box.difficult or box.crowd))
        add_text_elements(SubElement(element, "bndbox"), xmin=box.x1 + 1, ymin=box.y1 + 1, xmax=box.x2, ymax=box.y2)
        if box.track is not None:
            attribute = SubElement(SubElement(element, "attributes"), "attribute")
            add_text_elements(attribute, name="track_id", value=box.track)
    return root
