"""Train the classifier that predicts the base domain of an image."""

from pathlib import Path

import h5py

from halocline.config.schema import Params
from halocline.pipeline import stage


def main(params: Params) -> None:
    import torch

    from halocline.runtime.devices import choose_device
    from halocline.style.classifier import DomainClassifier

    settings = params.domain_classifier
    torch.manual_seed(params.seed)
    with h5py.File(stage.PAIRS) as pairs:
        classifier = DomainClassifier(settings.backbone, len(pairs["images"]), Path(params.weights_dir))
        accuracy = classifier.to(choose_device()).fit(pairs, settings.steps, settings.lr)
    classifier.save(stage.CLASSIFIER)
    stage.write_metrics("domain_classifier", accuracy)
    print(f"Held-out accuracy {accuracy['held_out_accuracy']:.1f}% (chance {accuracy['chance_accuracy']:.1f}%)")


if __name__ == "__main__":
    stage.run("domain_classifier", main)
