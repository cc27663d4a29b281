"""Train the detector that the component `distillation` learns from."""

from copy import copy

from halocline.config.schema import Params, Train
from halocline.pipeline import stage


def main(params: Params) -> None:
    from halocline.pipeline.training import run_training

    labeller_params = copy(params)
    vars(labeller_params).update(params.labeller, method="deepall", train=Train(**dict(params.labeller.train)))
    run_training(labeller_params, stage.LABELLER)


if __name__ == "__main__":
    stage.run("labeller", main, distributed=True)
