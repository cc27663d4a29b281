"""Sample the SCG* views of each training image."""

from pathlib import Path

import numpy as np

from halocline.config.schema import Params
from halocline.media.sheets import write_contact_sheet
from halocline.pipeline import stage
from halocline.pipeline.outputs import SKIPPED_OUTPUT
from halocline.structures.tables import read_images
from halocline.style.views import sample_views


def main(params: Params) -> None:
    images = read_images(stage.TABLES / "train")
    views = sample_views(images, params.scg, params.seed)
    views.to_parquet(stage.VIEWS, index=False)
    if not params.scg.enabled:
        stage.VIEWS.with_name(stage.SHEET).write_bytes(SKIPPED_OUTPUT)
        return
    from halocline.style.thumbnails import Thumbnails

    preview_indices = np.linspace(0, len(images) - 1, 6).astype(int)
    rows = np.flatnonzero(views["image"].isin(preview_indices) & (views["view"] <= 8))
    tiles = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, side=128).load(rows)
    write_contact_sheet(stage.VIEWS.with_name(stage.SHEET), tiles.numpy(), columns=1 + min(8, params.scg.views))


if __name__ == "__main__":
    stage.run("scg", main)
