"""Adversarial learning among the source domains: on DSP's soft labels (equations 5 and 6), or on their names."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from halocline.methods.component import Batch, Component, LossOutput, TrainingContext
from halocline.methods.losses.reversal import compute_reversal_factor, reverse_gradient
from halocline.modeling.layers.discriminators import ChannelNorm
from halocline.ops.convolution import build_strided_convolution
from halocline.registry import register_component
from halocline.structures.batches import Features, compute_masked_mean
from halocline.style.vectors import read_vectors


class Discriminator(nn.Module):
    """The paper's h: two strided convolutions, an average and a linear layer."""

    def __init__(self, channels: int, domain_count: int, kernel_sizes: tuple[int, int] = (3, 3)) -> None:
        super().__init__()
        self.convolutions = nn.Sequential(
            build_strided_convolution(channels, 128, bias=True, side=kernel_sizes[0]),
            nn.ReLU(),
            build_strided_convolution(128, 64, bias=True, side=kernel_sizes[1]),
            nn.ReLU(),
        )
        self.linear = nn.Linear(64, domain_count)

    def forward(self, features: Tensor, sizes: Tensor, stride: int) -> Tensor:
        return self.linear(compute_masked_mean(self.convolutions(features), sizes, 4 * stride)).float()


@register_component("domain_adversary", order=80, requires=("domain_labels",))
class DomainAdversary(Component):
    """The discriminator minimises a soft cross-entropy, and the backbone, behind a gradient reversal, maximises it."""

    labels: Tensor
    loss_prefix = ""

    def __init__(self, context: TrainingContext) -> None:
        super().__init__(context)
        self.settings = context.params.domain_adversary
        self.register_buffer("labels", self.build_view_labels(), persistent=False)
        self.norm = ChannelNorm() if self.settings.standardise else nn.Identity()
        self.discriminator = Discriminator(context.detector.channels[self.settings.stride], self.labels.shape[1])

    def build_view_labels(self) -> Tensor:
        """Return (views, domains) probabilities, a row for each row of the table of views."""
        return torch.from_numpy(read_vectors(self.context.domain_labels)[1])

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        stride = self.settings.stride
        labels = self.labels[batch.view_rows]
        factor = compute_reversal_factor(batch.progress)
        reversed_map = reverse_gradient(features.maps[stride][: len(labels)], factor)
        logits = self.discriminator(self.norm(reversed_map), features.sizes[: len(labels)], stride)
        return LossOutput(
            {f"{self.loss_prefix}domain": self.settings.weight * F.cross_entropy(logits, labels)},
            {"discriminator_accuracy": 100 * (logits.argmax(1) == labels.argmax(1)).float().mean()},
        )


@register_component("dann", order=82, requires=("named_domains",), options=("domain_adversary",))
class Dann(DomainAdversary):
    """One-hot labels of the domains in `data.train`."""

    loss_prefix = "named_"

    def build_view_labels(self) -> Tensor:
        return F.one_hot(torch.tensor(self.context.view_domains).long()).float()


@register_component("els", order=84, requires=("named_domains",), options=("domain_adversary", "els"))
class Els(Dann):
    """Environment label smoothing (Zhang et al., 2023): `els.smoothing` is divided among the other domains."""

    loss_prefix = "smoothed_"

    def build_view_labels(self) -> Tensor:
        one_hot = super().build_view_labels()
        smoothing = self.context.params.els.smoothing
        return one_hot * (1 - smoothing) + (1 - one_hot) * smoothing / max(1, one_hot.shape[1] - 1)
