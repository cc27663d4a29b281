"""waters: Aquarium Combined under seven simulated water types, with VOC labels."""

from collections.abc import Sequence
from pathlib import Path
from xml.etree.ElementTree import Element, ElementTree, SubElement

import numpy as np

from benchmarks.datasets.source import JPEG_QUALITY, SourceImage
from halocline.data.synthetic.water import WATERS, render_underwater

PUBLISHED_COUNTS = {f"type{number}": 80 for number in range(1, 6)} | {"type6": 78, "type7": 160, "type7_adapt": 478}
LONG_SIDE = 512
TEST_DOMAIN = "type7"
ADAPT_DOMAIN = "type7_adapt"
# Consecutive photographs resemble each other, so they are assigned in blocks, to these domains in turn.
BLOCK_SIZE = 4
DOMAIN_CYCLE = ("type1", "type7", "type2", "type3", "type4", "type7", "type5", "type6")


def build_waters(images: Sequence[SourceImage], output_directory: Path) -> dict[str, int]:
    """Write the data set, and return the image count of each domain."""
    root = output_directory / "VOC2007"
    for name in ("JPEGImages", "Annotations", "ImageSets"):
        (root / name).mkdir(parents=True)
    samples = [(image, DOMAIN_CYCLE[index // BLOCK_SIZE % len(DOMAIN_CYCLE)]) for index, image in enumerate(images)]
    samples += [(image, ADAPT_DOMAIN) for image, domain in samples if domain != TEST_DOMAIN]
    ids_by_domain: dict[str, list[str]] = {}
    for number, (image, domain) in enumerate(samples, 1):
        image_id = f"{number:06d}"
        size = image.fit_size(LONG_SIDE)
        pixels, boxes = image.load_resized(size)
        scene = pixels.transpose(2, 0, 1).astype(np.float32) / 255
        water = WATERS[TEST_DOMAIN if domain == ADAPT_DOMAIN else domain]
        rendered = render_underwater(np.random.default_rng(number), scene, water)
        rendered.save(root / "JPEGImages" / f"{image_id}.jpg", quality=JPEG_QUALITY)
        _write_annotation(root / "Annotations" / f"{image_id}.xml", size, image.class_names, boxes)
        ids_by_domain.setdefault(domain, []).append(image_id)
    for domain, image_ids in ids_by_domain.items():
        (root / "ImageSets" / f"{domain}.txt").write_text("\n".join(image_ids) + "\n")
    return {domain: len(image_ids) for domain, image_ids in ids_by_domain.items()}


def _write_annotation(path: Path, size: tuple[int, int], class_names: Sequence[str], boxes: np.ndarray) -> None:
    def add_children(parent: Element, **values: object) -> Element:
        for tag, value in values.items():
            SubElement(parent, tag).text = str(value)
        return parent

    annotation = add_children(Element("annotation"), filename=f"{path.stem}.jpg")
    add_children(SubElement(annotation, "size"), width=size[0], height=size[1], depth=3)
    for name, (x1, y1, x2, y2) in zip(class_names, boxes.round().astype(int), strict=True):
        element = add_children(SubElement(annotation, "object"), name=name, difficult=0)
        # VOC's pixel indices are 1-based and inclusive.
        add_children(SubElement(element, "bndbox"), xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
    ElementTree(annotation).write(path, encoding="utf-8")
