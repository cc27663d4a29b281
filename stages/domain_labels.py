"""Compute the soft domain label of every training image and view."""

from pathlib import Path

import numpy as np

from halocline.config.schema import Params
from halocline.pipeline import stage
from halocline.style.vectors import write_vectors


def main(params: Params) -> None:
    from halocline.runtime.devices import choose_device
    from halocline.style.classifier import DomainClassifier, get_label_warning, summarise_labels
    from halocline.style.encoder import collect_vectors
    from halocline.style.thumbnails import Thumbnails

    thumbnails = Thumbnails(Path(params.data.root), stage.TABLES / "train", stage.VIEWS, params.style_stats.image_size)
    device = choose_device()
    rows = np.arange(len(thumbnails.views))
    temperature = params.domain_labels.temperature
    classifier = DomainClassifier.load(stage.CLASSIFIER).to(device)
    batches = thumbnails.iterate_batches(rows, "Soft labels")
    labels = collect_vectors(lambda pixels: (classifier(pixels) / temperature).softmax(1), batches, len(rows), device)
    write_vectors(stage.DOMAIN_LABELS, rows, labels)
    metrics = summarise_labels(labels)
    stage.write_metrics("domain_labels", metrics)
    print(f"Mean entropy {metrics['entropy']:.2f} (one-hot 0, uniform {metrics['uniform_entropy']:.2f})")
    if warning := get_label_warning(metrics):
        print(f"Warning: {warning}")


if __name__ == "__main__":
    stage.run("domain_labels", main)
