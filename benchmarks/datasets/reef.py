"""reef: ten camera sites of UnderWater Fish Detection, with one COCO file per site."""

import json
from collections.abc import Sequence
from pathlib import Path

from PIL import Image

from benchmarks.datasets.source import JPEG_QUALITY, SourceImage

PUBLISHED_COUNTS = {
    "site_7117": 206,
    "site_9852": 70,
    "site_9862": 62,
    "site_9866": 187,
    "site_9870": 95,
    "site_9892": 44,
    "site_9894": 81,
    "site_9898": 6,
    "site_9907": 45,
    "site_9908": 149,
}
LONG_SIDE = 512


def build_reef(images: Sequence[SourceImage], output_directory: Path) -> dict[str, int]:
    """Write the data set, and return the image count of each domain. Images of other sites are skipped.

    A DeepFish file name starts with its site, as in 7117_Caranx_sexfasciatus_juvenile_f000000.jpg.
    """
    images_by_domain: dict[str, list[SourceImage]] = {}
    for image in images:
        domain = f"site_{image.original_name.partition('_')[0]}"
        if domain in PUBLISHED_COUNTS:
            images_by_domain.setdefault(domain, []).append(image)
    for domain, site_images in images_by_domain.items():
        _write_site(site_images, output_directory / domain)
    return {domain: len(site_images) for domain, site_images in images_by_domain.items()}


def _write_site(images: Sequence[SourceImage], directory: Path) -> None:
    directory.mkdir()
    image_records = []
    annotations: list[dict[str, object]] = []
    for image_id, image in enumerate(images, 1):
        file_name = f"{image_id:04d}.jpg"
        width, height = image.fit_size(LONG_SIDE)
        pixels, boxes = image.load_resized((width, height))
        Image.fromarray(pixels).save(directory / file_name, quality=JPEG_QUALITY)
        image_records.append({"id": image_id, "file_name": file_name, "width": width, "height": height})
        for x1, y1, x2, y2 in boxes.tolist():
            bbox = [round(value, 1) for value in (x1, y1, x2 - x1, y2 - y1)]
            ids = {"id": len(annotations) + 1, "image_id": image_id, "category_id": 1}
            annotations.append(ids | {"bbox": bbox, "area": round(bbox[2] * bbox[3], 1), "iscrowd": 0})
    document = {"images": image_records, "categories": [{"id": 1, "name": "fish"}], "annotations": annotations}
    (directory / "annotations.json").write_text(json.dumps(document))
