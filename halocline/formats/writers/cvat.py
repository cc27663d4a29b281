"""Write CVAT for images 1.1: `SUBSET.xml`, with names relative to `images/SUBSET`."""

from xml.etree.ElementTree import Element, SubElement

from halocline.formats.labels import Box
from halocline.formats.writers.base import Subset, Writer, WrittenImage
from halocline.formats.writers.xml_elements import XML_DECLARATION, add_text_elements, write_element

_CHECKBOX = {"input_type": "checkbox", "default_value": "false", "values": "false"}
_ATTRIBUTE_SPECIFICATIONS = {
    "difficult": _CHECKBOX,
    "crowd": _CHECKBOX,
    "track_id": {"input_type": "text", "default_value": "", "values": ""},
}


class CvatWriter(Writer):
    features = frozenset({"crowd", "difficult", "track", "empty image"})

    def write_subset(self, subset: Subset) -> None:
        with self.create_binary_file(f"{subset.name}.xml") as file:
            file.write(XML_DECLARATION + b"<annotations>\n  <version>1.1</version>\n")
            write_element(file, self._build_meta(subset), level=1)
            for index, image in enumerate(subset.images):
                write_element(file, _build_image(index, image, subset.name), level=1)
            file.write(b"</annotations>\n")

    def _build_meta(self, subset: Subset) -> Element:
        meta = Element("meta")
        task = SubElement(meta, "task")
        add_text_elements(task, name=subset.name, size=len(subset.images), mode="annotation", subset=subset.name)
        labels = SubElement(task, "labels")
        for class_name in self.classes:
            label = SubElement(labels, "label")
            add_text_elements(label, name=class_name, type="rectangle")
            attributes = SubElement(label, "attributes")
            for name, specification in _ATTRIBUTE_SPECIFICATIONS.items():
                attribute = SubElement(attributes, "attribute")
                add_text_elements(attribute, name=name, mutable=False, **specification)
        return meta


def _build_image(index: int, image: WrittenImage, subset_name: str) -> Element:
    width, height = map(str, image.size)
    element = Element("image", id=str(index), name=image.name, subset=subset_name, width=width, height=height)
    for box in image.boxes:
        edges = dict(zip(("xtl", "ytl", "xbr", "ybr"), map(str, box.edges), strict=True))
        shape = SubElement(element, "box", {"label": box.name, **edges, "occluded": "0", "z_order": "0"})
        for name, value in _get_attributes(box).items():
            SubElement(shape, "attribute", name=name).text = value
    return element


def _get_attributes(box: Box) -> dict[str, str]:
    flags = {name: "true" for name, is_set in (("difficult", box.difficult), ("crowd", box.crowd)) if is_set}
    return flags if box.track is None else flags | {"track_id": str(box.track)}
