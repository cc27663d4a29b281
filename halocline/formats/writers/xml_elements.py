"""Build and serialise the XML of the VOC and CVAT writers."""

from typing import BinaryIO
from xml.etree.ElementTree import Element, SubElement, indent, tostring

XML_DECLARATION = b'<?xml version="1.0" encoding="utf-8"?>\n'


def add_text_elements(parent: Element, **texts: object) -> None:
    """Append a child per keyword, with the value as its text."""
    for tag, text in texts.items():
        SubElement(parent, tag).text = str(text)


def write_element(file: BinaryIO, element: Element, level: int = 0) -> None:
    """Write `element` in UTF-8, indented as a descendant at depth `level`."""
    indent(element, level=level)
    file.write(f"{'  ' * level}{tostring(element, encoding='unicode')}\n".encode())
