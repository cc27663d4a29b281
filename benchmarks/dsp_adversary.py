"""What DSP's labels contain, and what its discriminator and backbone learn, in each run of a `halocline compare`.

Run `python -m benchmarks.dsp_adversary metrics/compare/runs.csv` in that project. It prints a CSV line per run.
Information is in nats. docs/dsp.md explains the columns.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from dvc.api import DVCFileSystem
from scipy.special import entr

from halocline.config.loading import load_params
from halocline.media.images import load_image
from halocline.modeling.layers.normalisation import compute_moments
from halocline.modeling.serialization import load_model
from halocline.pipeline import stage
from halocline.runtime.devices import choose_device
from halocline.structures.batches import ImageBatch
from halocline.structures.tables import read_images
from halocline.style.vectors import read_vectors

LOSSES = stage.METRICS / "losses.csv"
ACCURACIES = stage.METRICS / "discriminator.csv"
PARAMS = Path("params.yaml")
FILES = [PARAMS, LOSSES, ACCURACIES, stage.TABLES / "train/images.parquet", stage.VIEWS, stage.DOMAIN_LABELS]
FINAL_FRACTION = 0.1
PROBE_SIZE = (192, 160)
PROBE_BATCH_SIZE = 32
RIDGE_PENALTY = 10.0


def describe_run(directory: Path) -> dict[str, float]:
    """`directory` holds a run's FILES and model."""
    params = load_params(directory / PARAMS)
    images = read_images(directory / stage.TABLES / "train")
    domains = pd.factorize(images["domain"])[0]
    statistics = compute_map_statistics(directory, Path(params.data.root), images, params.domain_adversary.stride)
    result = {
        "map_deviation": statistics[:, statistics.shape[1] // 2 :].mean(),
        "probe_accuracy": compute_probe_accuracy(statistics, domains),
    }
    losses = pd.read_csv(directory / LOSSES)
    if "domain" not in losses or not params.domain_adversary.weight:
        return result

    views = pd.read_parquet(directory / stage.VIEWS)
    labels = read_vectors(directory / stage.DOMAIN_LABELS)[1]
    is_original = (views["view"] == 0).to_numpy()
    view_probability = params.train.view_probability * (not is_original.all())
    # How often training samples each view.
    weights = np.where(is_original, 1 - view_probability, view_probability / params.scg.views) / len(images)
    prior_entropy = entr(weights @ labels).sum()
    joint = np.eye(domains.max() + 1)[domains[views["image"]]].T @ (weights[:, None] * labels)
    final_rows = slice(-max(1, int(FINAL_FRACTION * len(losses))), None)
    cross_entropies = losses["domain"] / params.domain_adversary.weight
    return result | {
        "label_information": prior_entropy - weights @ entr(labels).sum(1),
        "named_domain_information": prior_entropy + entr(joint.sum(1)).sum() - entr(joint).sum(),
        "discriminator_information": prior_entropy - cross_entropies.iloc[final_rows].mean(),
        "max_cross_entropy": cross_entropies.max(),
        "discriminator_accuracy": pd.read_csv(directory / ACCURACIES)["discriminator_accuracy"].iloc[final_rows].mean(),
        "majority_accuracy": 100 * np.bincount(labels.argmax(1), weights).max(),
    }


def compute_map_statistics(directory: Path, root: Path, images: pd.DataFrame, stride: int) -> np.ndarray:
    """Return (images, 2C): the channel means, then the standard deviations, of the backbone's map of this `stride`."""
    device = choose_device()
    detector = load_model(directory / stage.WEIGHTS)[0].to(device)
    pixels = torch.stack([torch.from_numpy(load_image(root / path, PROBE_SIZE)) for path in images["path"]])
    statistics = []
    with torch.no_grad():
        for chunk in pixels.permute(0, 3, 1, 2).split(PROBE_BATCH_SIZE):
            features = detector.run_backbone(ImageBatch.from_images(list(chunk.to(device))))
            statistics.append(
                torch.cat(compute_moments(features.maps[stride], features.sizes, stride, 0), 1).flatten(1)
            )
    return torch.cat(statistics).cpu().double().numpy()


def compute_probe_accuracy(statistics: np.ndarray, domains: np.ndarray) -> float:
    """Return the leave-one-out accuracy, in percent, of a ridge regression from `statistics` to one-hot `domains`."""
    inputs = (statistics - statistics.mean(0)) / (statistics.std(0) + 1e-6)
    kernel = inputs @ inputs.T + 1
    inverse = np.linalg.inv(kernel + RIDGE_PENALTY * np.eye(len(kernel)))
    targets = np.eye(domains.max() + 1)[domains]
    held_out_predictions = targets - inverse @ targets / inverse.diagonal()[:, None]
    return float(100 * (held_out_predictions.argmax(1) == domains).mean())


def main(runs_path: Path) -> None:
    records = []
    for run in pd.read_csv(runs_path)[["row", "seed", "experiment"]].drop_duplicates().to_dict("records"):
        files = DVCFileSystem(".", rev=run["experiment"])
        with tempfile.TemporaryDirectory() as directory:
            for path in [*FILES, stage.WEIGHTS]:
                Path(directory, path).parent.mkdir(parents=True, exist_ok=True)
                Path(directory, path).write_bytes(files.read_bytes(path.as_posix()))
            records.append(run | describe_run(Path(directory)))
    print(pd.DataFrame(records).drop(columns="experiment").round(3).to_csv(index=False), end="")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
