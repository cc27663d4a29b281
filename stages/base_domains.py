"""Select the K views whose style statistics are farthest apart."""

from pathlib import Path

from halocline.config.schema import Params
from halocline.media.sheets import write_contact_sheet
from halocline.pipeline import stage
from halocline.style.ffs import farthest_feature_sampling
from halocline.style.vectors import read_vectors, write_vectors


def main(params: Params) -> None:
    from halocline.style.thumbnails import Thumbnails

    rows, statistics = read_vectors(stage.STYLE_STATS)
    indices = farthest_feature_sampling(statistics, params.base_domains.count, params.seed)
    if len(indices) < params.base_domains.count:
        print(f"Using {len(indices)} base domains, not {params.base_domains.count}: there are no more distinct styles.")
    write_vectors(stage.BASES, rows[indices], statistics[indices])
    tiles = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, side=72).load(rows[indices])
    write_contact_sheet(stage.BASES.with_name(stage.SHEET), tiles.numpy(), columns=16)


if __name__ == "__main__":
    stage.run("base_domains", main)
