"""Transfer the style of each base domain to training images."""

from pathlib import Path

from halocline.config.schema import Params
from halocline.io.atomic import open_atomic
from halocline.media.sheets import write_contact_sheet
from halocline.pipeline import stage
from halocline.style.vectors import read_vectors


def main(params: Params) -> None:
    from halocline.runtime.devices import choose_device
    from halocline.style.adain import StyleTransfer
    from halocline.style.pairs import render_preview, write_pairs
    from halocline.style.thumbnails import Thumbnails

    thumbnails = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, params.style_stats.image_size)
    transfer = StyleTransfer.load(stage.DECODER).to(choose_device())
    bases = thumbnails.load(read_vectors(stage.BASES)[0])
    with open_atomic(stage.PAIRS) as file:  # Given a path, HDF5 crashes on a full disk.
        metrics = write_pairs(file, transfer, thumbnails, bases, params.stylize.images_per_domain, params.seed)
    stage.write_metrics("stylize", metrics)
    tiles = render_preview(transfer, thumbnails, bases)
    write_contact_sheet(stage.PAIRS.with_name(stage.SHEET), tiles.flatten(0, 1).numpy(), tiles.shape[1], side=128)


if __name__ == "__main__":
    stage.run("stylize", main)
