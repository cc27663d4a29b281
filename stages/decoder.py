"""Train AdaIN's decoder."""

from pathlib import Path

import numpy as np

from halocline.config.schema import Params
from halocline.pipeline import stage


def main(params: Params) -> None:
    import torch

    from halocline.runtime.devices import choose_device
    from halocline.style.adain import StyleTransfer
    from halocline.style.thumbnails import Thumbnails

    thumbnails = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, params.style_stats.image_size)
    rows = np.random.default_rng(params.seed).permutation(thumbnails.select_rows(params.style_stats.views))[:1000]
    torch.manual_seed(params.seed)
    transfer = StyleTransfer(params.decoder.encoder, Path(params.weights_dir)).to(choose_device())
    transfer.fit(thumbnails.load(np.sort(rows)), params.decoder.steps)
    transfer.save(stage.DECODER)


if __name__ == "__main__":
    stage.run("decoder", main)
