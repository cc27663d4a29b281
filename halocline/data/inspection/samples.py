"""Draw a contact sheet of labelled images, on which misread or misplaced boxes are visible."""

import hashlib
import os
import tempfile
from itertools import chain, count, zip_longest
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from halocline.data.inspection.inspection import Inspection
from halocline.media.drawing import draw_boxes, get_class_colour, load_font
from halocline.media.images import load_image
from halocline.media.sheets import write_contact_sheet

DEFAULT_SHEET_STEM = "halocline-samples"
SAMPLE_COUNT = 20
COLUMN_COUNT = 5
TILE_WIDTH = 384
TILE_HEIGHT = 288
TITLE_HEIGHT = 18
FONT_SIZE = 13


def write_sample_sheet(inspection: Inspection, path: Path) -> None:
    """Write the sheet in the format of the suffix of `path`, replacing any file there."""
    tiles = [np.asarray(_draw_tile(inspection, row)) for row in _select_samples(inspection)]
    write_contact_sheet(path, np.stack(tiles).transpose(0, 3, 1, 2), COLUMN_COUNT)


def write_default_sample_sheet(inspection: Inspection, directory: Path) -> Path:
    """Write `halocline-samples.jpg` in `directory`, and return its path.

    Only an unedited sheet from this function is replaced. It is recognised by the SHA-256 of its JPEG data, which is
    appended to the file, where decoders ignore it. Otherwise the name gets the first free number: `-2`, `-3`, ….
    """
    names = chain([f"{DEFAULT_SHEET_STEM}.jpg"], (f"{DEFAULT_SHEET_STEM}-{number}.jpg" for number in count(2)))
    path = next(directory / name for name in names if _is_replaceable(directory / name))
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)
        write_sample_sheet(inspection, temporary_path)
        jpeg = temporary_path.read_bytes()
    path.write_bytes(jpeg + hashlib.sha256(jpeg).digest())
    return path


def _is_replaceable(path: Path) -> bool:
    if not os.path.lexists(path):
        return True
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK | os.W_OK):
        return False
    content = path.read_bytes()
    digest_size = hashlib.sha256().digest_size
    return hashlib.sha256(content[:-digest_size]).digest() == content[-digest_size:]


def _select_samples(inspection: Inspection) -> list[int]:
    """Return rows of `domain_images`: one image per class, rarest first, alternating with images of each domain."""
    boxes = inspection.boxes.sample(frac=1, random_state=0)
    images = inspection.images.sample(frac=1, random_state=0)
    if len(boxes):
        images = images[images.index.isin(boxes.image)]
    class_rows = boxes.groupby("label").image.first()[boxes.label.value_counts(ascending=True).index].tolist()
    domain_rows = images.groupby("domain").cumcount().sort_values(kind="stable").index[:SAMPLE_COUNT].tolist()
    rows = dict.fromkeys(row for row in chain(*zip_longest(class_rows, domain_rows)) if row is not None)
    return sorted(list(rows)[:SAMPLE_COUNT])


def _draw_tile(inspection: Inspection, row: int) -> Image.Image:
    record = inspection.domain_images.loc[row]
    scale = min(TILE_WIDTH / record.width, TILE_HEIGHT / record.height)
    size = (max(1, round(record.width * scale)), max(1, round(record.height * scale)))
    image = Image.fromarray(load_image(inspection.locate_image(record.path), size))

    boxes = inspection.select_boxes(inspection.domain_images.loc[[row]])
    colours = [get_class_colour(label) for label in boxes.label]
    captions = [
        None if is_repeat else inspection.classes[label]
        for label, is_repeat in zip(boxes.label, boxes.label.duplicated(), strict=True)
    ]
    draw_boxes(image, boxes[["x1", "y1", "x2", "y2"]] * scale, colours, captions, line_width=2, font_size=FONT_SIZE)

    tile = Image.new("RGB", (TILE_WIDTH, TILE_HEIGHT + TITLE_HEIGHT), "#202020")
    tile.paste(image, ((TILE_WIDTH - size[0]) // 2, TITLE_HEIGHT + (TILE_HEIGHT - size[1]) // 2))
    ImageDraw.Draw(tile).text((4, 1), f"{record.domain}: {Path(record.path).name}", "white", load_font(FONT_SIZE))
    return tile
