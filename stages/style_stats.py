"""Measure the style of each training image and of some of its views."""

from pathlib import Path

from halocline.config.schema import Params
from halocline.pipeline import stage
from halocline.style.vectors import write_vectors


def main(params: Params) -> None:
    from halocline.runtime.devices import choose_device
    from halocline.style.encoder import Encoder, collect_vectors
    from halocline.style.thumbnails import Thumbnails

    thumbnails = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, params.style_stats.image_size)
    device = choose_device()
    rows = thumbnails.select_rows(params.style_stats.views)
    encoder = Encoder(params.style_stats.encoder, Path(params.weights_dir)).to(device)
    batches = thumbnails.iterate_batches(rows, "Style statistics")
    write_vectors(stage.STYLE_STATS, rows, collect_vectors(encoder.compute_statistics, batches, len(rows), device))


if __name__ == "__main__":
    stage.run("style_stats", main)
