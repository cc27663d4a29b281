"""Write a grid of images to one file."""

import math
from pathlib import Path

import numpy as np
from PIL import Image

GAP_PIXELS = 2


def write_contact_sheet(path: Path, tiles: np.ndarray, columns: int, side: int | None = None) -> None:
    """Lay out `tiles`, (N, 3, H, W) in 0..255, row by row, resized to `side` if it is given."""
    height = side or tiles.shape[2]
    width = side or tiles.shape[3]
    columns = min(columns, len(tiles))
    rows = math.ceil(len(tiles) / columns)
    sheet = Image.new(
        "RGB", (columns * (width + GAP_PIXELS) - GAP_PIXELS, rows * (height + GAP_PIXELS) - GAP_PIXELS), "white"
    )
    for index, tile in enumerate(tiles.round().astype(np.uint8).transpose(0, 2, 3, 1)):
        row, column = divmod(index, columns)
        sheet.paste(
            Image.fromarray(tile).resize((width, height)), (column * (width + GAP_PIXELS), row * (height + GAP_PIXELS))
        )
    sheet.save(path)
