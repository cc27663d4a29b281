"""Write the demo data set in S-UODAC2020's layout."""

from pathlib import Path

import numpy as np

from halocline.data.synthetic.scene import HEIGHT, WIDTH, Box, draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater

TEST_WATER = "type7"


def write_demo(output_directory: Path, seed: int, images_per_water: int, test_images: int) -> None:
    """Write `output_directory`/VOC2007. Each image has its own seed, so higher counts keep the earlier images."""
    image_directory, annotation_directory, set_directory = (
        output_directory / "VOC2007" / name for name in ("JPEGImages", "Annotations", "ImageSets")
    )
    for directory in (image_directory, annotation_directory, set_directory):
        directory.mkdir(parents=True, exist_ok=True)
    for water_index, (domain, water) in enumerate(WATERS.items()):
        names = [f"{domain}_{index:04}" for index in range(test_images if domain == TEST_WATER else images_per_water)]
        for index, name in enumerate(names):
            rng = np.random.default_rng([seed, water_index, index])
            scene, animals = draw_scene(rng)
            render_underwater(rng, scene, water).save(image_directory / f"{name}.jpg", quality=90)
            (annotation_directory / f"{name}.xml").write_text(_format_annotation(name, animals), newline="\n")
        (set_directory / f"{domain}.txt").write_text("".join(f"{name}\n" for name in names), newline="\n")


def _format_annotation(name: str, animals: list[tuple[str, Box]]) -> str:
    """Return VOC XML, whose boxes are 1-based and inclusive."""
    objects = "".join(
        f"  <object><name>{animal}</name><difficult>0</difficult><bndbox>"
        f"<xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for animal, (x1, y1, x2, y2) in animals
    )
    size = f"<size><width>{WIDTH}</width><height>{HEIGHT}</height><depth>3</depth></size>"
    return f"<annotation>\n  <filename>{name}.jpg</filename>\n  {size}\n{objects}</annotation>\n"
