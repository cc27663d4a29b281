"""Train the detector."""

from halocline.config.schema import Params
from halocline.pipeline import stage


def main(params: Params) -> None:
    # These imports take seconds. Here the signal handlers are installed, and a launcher process skips them.
    from halocline.pipeline.training import run_training
    from halocline.structures.tables import read_split

    run_training(params, stage.WEIGHTS, stage.METRICS, read_split(stage.TABLES / "val"))


if __name__ == "__main__":
    stage.run("train", main, distributed=True)
