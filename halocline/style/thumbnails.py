"""Render views as small squares, the input of every style stage."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from halocline.media.images import load_image
from halocline.runtime.prefetch import prefetch
from halocline.runtime.progress import track_progress
from halocline.structures.tables import read_images
from halocline.style.scg import Styles, render_views

PIXELS_PER_BATCH = 2**17


class Thumbnails:
    """Renders views, which are identified by their row in the table of views, at `side`×`side` pixels."""

    def __init__(self, root: Path, tables: Path, views: Path, side: int) -> None:
        self.root = root
        self.side = side
        self.paths = read_images(tables)["path"].tolist()
        self.views = pd.read_parquet(views)
        self.styles = Styles.from_views(self.views)
        self.batch_size = max(1, PIXELS_PER_BATCH // side**2)

    def select_rows(self, last_view: int) -> np.ndarray:
        """Return the rows of each image's views 0 to `last_view`."""
        return np.flatnonzero(self.views["view"] <= last_view)

    def iterate_batches(self, rows: np.ndarray, title: str) -> Iterator[Tensor]:
        """Yield (B, 3, side, side) pixels in 0..255, in the order of `rows`, prefetching a few batches."""
        chunks = self._split_rows(rows)
        return track_progress(prefetch(self._render, chunks), len(chunks), title)

    rows = select_rows
    batches = iterate_batches

    def load(self, rows: np.ndarray) -> Tensor:
        """Return all of `rows` as (N, 3, side, side) uint8."""
        return torch.cat([batch.round().byte() for batch in prefetch(self._render, self._split_rows(rows))])

    def _split_rows(self, rows: np.ndarray) -> list[np.ndarray]:
        return [rows[start : start + self.batch_size] for start in range(0, len(rows), self.batch_size)]

    def _render(self, rows: np.ndarray) -> Tensor:
        images, inverse_indices = np.unique(self.views["image"].to_numpy()[rows], return_inverse=True)
        pixels = np.stack([load_image(self.root / self.paths[image], (self.side, self.side)) for image in images])
        return render_views(torch.from_numpy(pixels[inverse_indices]).permute(0, 3, 1, 2), self.styles.take(rows))
