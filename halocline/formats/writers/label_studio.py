"""Write Label Studio tasks as `SUBSET.json`, and the project's `labeling_config.xml`."""

import json
from collections.abc import Sequence
from typing import Any
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement

from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, Writer, WrittenImage
from halocline.formats.writers.xml_elements import write_element

_PERCENT_DECIMALS = 6


class LabelStudioWriter(Writer):
    """Images are local files, relative to LABEL_STUDIO_LOCAL_FILES_DOCUMENT_ROOT."""

    features = frozenset({"empty image"})
    image_suffixes = Writer.image_suffixes - {".tif", ".tiff"}  # most browsers do not display TIFF

    def round_box(self, box: Box, size: tuple[int, int]) -> Box:
        return box

    def write_subset(self, subset: Subset) -> None:
        with self.create_text_file(f"{subset.name}.json") as file:
            file.write("[")
            for index, image in enumerate(subset.images):
                file.write(("," if index else "") + "\n" + json.dumps(_build_task(index + 1, image)))
            file.write("\n]\n")

    def write_metadata(self, subsets: Sequence[Subset]) -> None:
        view = Element("View")
        SubElement(view, "Image", name="image", value="$image", zoom="true")
        labels = SubElement(view, "RectangleLabels", name="label", toName="image")
        for name in self.classes:
            SubElement(labels, "Label", value=name)
        with self.create_binary_file("labeling_config.xml") as file:
            write_element(file, view)


def _build_task(task_id: int, image: WrittenImage) -> dict[str, Any]:
    """An empty image has one annotation without results. A task without annotations would be unlabelled."""
    results = [_build_result(f"{task_id}-{index}", box, *image.size) for index, box in enumerate(image.boxes)]
    data = {"image": f"/data/local-files/?d={quote(image.path)}"}
    return {"id": task_id, "data": data, "annotations": [{"result": results}]}


def _build_result(result_id: str, box: Box, width: int, height: int) -> dict[str, Any]:
    fractions = {
        "x": box.x1 / width,
        "y": box.y1 / height,
        "width": (box.x2 - box.x1) / width,
        "height": (box.y2 - box.y1) / height,
    }
    percentages = {key: round(100 * fraction, _PERCENT_DECIMALS) for key, fraction in fractions.items()}
    return {
        "id": result_id,
        "type": "rectanglelabels",
        "from_name": "label",
        "to_name": "image",
        "original_width": width,
        "original_height": height,
        "image_rotation": 0,
        "value": {**percentages, "rotation": 0, "rectanglelabels": [box.name]},
    }
