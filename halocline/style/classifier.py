"""The domain classifier f (DSP equations 3 and 4), whose softmax is the soft domain label."""

import math
from pathlib import Path

import h5py
import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.io.tensor_file import read_tensors, write_tensors
from halocline.runtime.progress import track_progress
from halocline.style.encoder import Encoder, collect_vectors

HIDDEN_FEATURES = 256
BATCH_SIZE = 64
MIN_INFORMATION_FRACTION = 0.02
MAX_TOP_PROBABILITY = 0.98


class DomainClassifier(nn.Module):
    """Two trained layers on the channel means and standard deviations of a frozen network's first two stages."""

    centre: Tensor
    scale: Tensor

    def __init__(self, backbone: str, domain_count: int, weights_dir: Path | None) -> None:
        super().__init__()
        self.name = backbone
        self.domain_count = domain_count
        self.encoder = Encoder(backbone, weights_dir, depth=2)
        feature_count = 2 * self.encoder.channels
        self.register_buffer("centre", torch.zeros(feature_count))
        self.register_buffer("scale", torch.ones(()))
        self.head = nn.Sequential(
            nn.Linear(feature_count, HIDDEN_FEATURES), nn.ReLU(), nn.Linear(HIDDEN_FEATURES, domain_count)
        )

    def forward(self, pixels: Tensor) -> Tensor:
        """Map (N, 3, H, W) pixels in 0..255 to (N, domain_count) logits."""
        return self._compute_logits(self.encoder.compute_statistics(pixels))

    def _compute_logits(self, statistics: Tensor) -> Tensor:
        return self.head((statistics - self.centre) / self.scale)

    def fit(self, pairs: h5py.File, steps: int, lr: float) -> dict[str, float]:
        """Train on the file that `pairs.write_pairs` made, and return accuracies in percent."""
        device = self.centre.device
        images = pairs["images"]
        domain_count, images_per_domain = images.shape[:2]
        batches = (
            torch.from_numpy(images[domain])
            for domain in track_progress(range(domain_count), domain_count, "Encoding pairs")
        )
        statistics = torch.from_numpy(
            collect_vectors(self.encoder.compute_statistics, batches, domain_count * images_per_domain, device)
        )
        statistics = statistics.to(device)
        index = torch.arange(domain_count * images_per_domain, device=device)
        domain = index // images_per_domain
        is_held_out = index % images_per_domain < int(pairs.attrs["held_out"])
        training_indices = index[~is_held_out]

        # Per-channel scales would amplify the channels that contain only the decoder's noise.
        self.centre.copy_(statistics[training_indices].mean(0))
        self.scale.copy_((statistics[training_indices] - self.centre).std().clamp(min=1e-6))
        optimizer = torch.optim.Adam(self.head.parameters(), lr, fused=True)
        for _ in track_progress(range(steps), steps, "Domain classifier"):
            batch = training_indices[torch.randint(len(training_indices), (BATCH_SIZE,))]
            optimizer.zero_grad()
            F.cross_entropy(self._compute_logits(statistics[batch]), domain[batch]).backward()
            optimizer.step()

        correct_percent = 100.0 * (self._compute_logits(statistics).argmax(1) == domain)
        return {
            "held_out_accuracy": correct_percent[is_held_out].mean().item(),
            "training_accuracy": correct_percent[training_indices].mean().item(),
            "chance_accuracy": 100 / domain_count,
        }

    def save(self, path: Path) -> None:
        write_tensors(path, self.state_dict(), {"backbone": self.name, "domains": self.domain_count})

    @classmethod
    def load(cls, path: Path) -> "DomainClassifier":
        tensors, metadata = read_tensors(path)
        model = cls(metadata["backbone"], metadata["domains"], weights_dir=None)
        model.load_state_dict(tensors)
        return model


def summarise_labels(labels: np.ndarray) -> dict[str, float]:
    """Compute entropies of (N, K) soft labels, in nats.

    `entropy` is 0 if all are one-hot and `uniform_entropy` if all are uniform. `information`, the entropy of the mean
    label less `entropy`, is 0 if all are equal: it is the most that a discriminator could learn.
    """
    probabilities = torch.from_numpy(labels)
    entropy = torch.special.entr(probabilities).sum(1).mean().item()
    return {
        "entropy": entropy,
        "uniform_entropy": math.log(labels.shape[1]),
        "information": torch.special.entr(probabilities.mean(0)).sum().item() - entropy,
        "top_probability": probabilities.amax(1).mean().item(),
    }


def get_label_warning(summary: dict[str, float]) -> str | None:
    """Return why labels with this `summarise_labels` result are unsuitable for DSP, or None."""
    if summary["information"] <= MIN_INFORMATION_FRACTION * summary["uniform_entropy"]:
        return (
            "all images have nearly the same label, so the discriminator has nothing to learn. "
            "Raise domain_classifier.steps, lower domain_labels.temperature, or train on more varied images."
        )
    if summary["top_probability"] > MAX_TOP_PROBABILITY:
        return "the labels are nearly one-hot. Lower domain_classifier.steps or raise domain_labels.temperature."
    return None
