"""Layers that decorrelate groups of channels: IterNorm and Switchable Whitening. Both compute in float32."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from halocline.config import schema
from halocline.config.fields import Section
from halocline.modeling.layers.normalisation import INSTANCE_NORM_EPSILON, AffineNorm, compute_moments
from halocline.registry import register_layer
from halocline.runtime.devices import disable_autocast
from halocline.structures.batches import compute_valid_mask

COVARIANCE_EPSILON = 1e-5
NEWTON_ITERATION_COUNT = 5


class GroupMoments(NamedTuple):
    mean: Tensor  # (N, groups, group size, 1)
    covariance: Tensor  # (N, groups, group size, group size)
    cell_count: Tensor  # (N, 1, 1, 1)

    def pool_images(self) -> "GroupMoments":
        """Return the moments over the cells of all images, with N = 1."""
        cell_count = self.cell_count.sum(0, keepdim=True)
        weights = self.cell_count / cell_count
        mean = (weights * self.mean).sum(0, keepdim=True)
        offset = self.mean - mean
        return GroupMoments(mean, (weights * (self.covariance + offset * offset.mT)).sum(0, keepdim=True), cell_count)


def split_groups(features: Tensor, group_size: int) -> Tensor:
    """Map (N, C, H, W) `features` to float32 (N, C / group_size, group_size, H × W)."""
    return features.float().flatten(2).unflatten(1, (int(features.shape[1]) // group_size, group_size))


def compute_group_moments(features: Tensor, sizes: Tensor, stride: int, group_size: int) -> GroupMoments:
    """Return each image's moments, without its padding. Call this with autocast disabled."""
    groups = split_groups(features, group_size)
    mask = compute_valid_mask(features, sizes, stride).flatten(2)[:, None].float()
    cell_count = mask.sum(3, keepdim=True)
    mean = (groups * mask).sum(3, keepdim=True) / cell_count
    centred = (groups - mean) * mask
    return GroupMoments(mean, centred @ centred.transpose(2, 3) / cell_count, cell_count)


def compute_whitening_matrix(covariance: Tensor, identity: Tensor) -> Tensor:
    """Approximate the inverse square root of each (..., D, D) `covariance` by Newton's iteration."""
    covariance = covariance + COVARIANCE_EPSILON * identity
    trace = (covariance * identity).sum((-2, -1), keepdim=True)
    normalised = covariance / trace
    matrix = 1.5 * identity - 0.5 * normalised  # the first iteration, from the identity
    for _ in range(NEWTON_ITERATION_COUNT - 1):
        matrix = 1.5 * matrix - 0.5 * matrix @ matrix @ matrix @ normalised
    return matrix / trace.sqrt()


class GroupWhitening(nn.Module):
    """Estimates the mean and whitening matrix of one map, in the largest equal groups of up to `max_group_size`."""

    momentum: ClassVar[float]
    identity: Tensor
    running_mean: Tensor
    running_matrix: Tensor

    def __init__(self, channels: int, max_group_size: int) -> None:
        super().__init__()
        self.group_size = size = max(size for size in range(1, max_group_size + 1) if channels % size == 0)
        self.register_buffer("identity", torch.eye(size), persistent=False)
        # These have three axes, because `Detector` converts tensors with four to channels-last.
        self.register_buffer("running_mean", torch.zeros(channels // size, size, 1))
        self.register_buffer("running_matrix", torch.eye(size).repeat(channels // size, 1, 1))

    @abstractmethod
    def forward(self, features: Tensor, sizes: Tensor, stride: int, momentum: float) -> tuple[Tensor, Tensor]:
        """Return the mean and the whitening matrix, which broadcast to the shapes in `GroupMoments`."""

    @torch.no_grad()
    def update_running_statistics(self, mean: Tensor, matrix: Tensor, momentum: float) -> None:
        self.running_mean.lerp_(mean[0], momentum)
        self.running_matrix.lerp_(matrix[0], momentum)


class BatchWhitening(GroupWhitening):
    """Training uses the batch's moments. `running_matrix` is the average whitening matrix."""

    momentum = 0.1

    def forward(self, features: Tensor, sizes: Tensor, stride: int, momentum: float) -> tuple[Tensor, Tensor]:
        if not self.training:
            return self.running_mean, self.running_matrix
        mean, covariance, _ = compute_group_moments(features, sizes, stride, self.group_size).pool_images()
        matrix = compute_whitening_matrix(covariance, self.identity)
        self.update_running_statistics(mean, matrix, momentum)
        return mean, matrix


class MixedWhitening(GroupWhitening):
    """Learned mixtures of the batch's and the image's moments. `running_matrix` is the average batch covariance."""

    momentum = 0.01

    def __init__(self, channels: int, max_group_size: int) -> None:
        super().__init__(channels, max_group_size)
        self.mean_logits = nn.Parameter(torch.zeros(2))  # of the batch, then of the image
        self.covariance_logits = nn.Parameter(torch.zeros(2))

    def forward(self, features: Tensor, sizes: Tensor, stride: int, momentum: float) -> tuple[Tensor, Tensor]:
        image = compute_group_moments(features, sizes, stride, self.group_size)
        batch_mean = self.running_mean
        batch_covariance = self.running_matrix
        if self.training:
            batch_mean, batch_covariance, _ = image.pool_images()
            self.update_running_statistics(batch_mean, batch_covariance, momentum)
        mean_weights = self.mean_logits.softmax(0)
        covariance_weights = self.covariance_logits.softmax(0)
        covariance = covariance_weights[0] * batch_covariance + covariance_weights[1] * image.covariance
        mean = mean_weights[0] * batch_mean + mean_weights[1] * image.mean
        return mean, compute_whitening_matrix(covariance, self.identity)


class Whitening(AffineNorm):
    class Options(Section):
        strides: schema.NormStrides
        group_size: schema.GroupSize

    estimator_class: ClassVar[type[GroupWhitening]]

    def __init__(self, options: Any, settings: schema.Detector, channels: Mapping[int, int]) -> None:
        super().__init__(options, settings, channels)
        self.estimators: Any = nn.ModuleDict()
        for stride in self.hook_strides:
            self.estimators[str(stride)] = self.estimator_class(channels.get(stride, 1), options.group_size)

    def transform_features(self, stride: int, features: Tensor, sizes: Tensor, outputs: dict[str, Tensor]) -> Tensor:
        weight, bias = self.get_affine_parameters(stride)
        whitened = self._whiten_features(stride, features, sizes, self.estimator_class.momentum)
        result = whitened * weight.view(-1, 1, 1) + bias.view(-1, 1, 1)
        return result.to(features.dtype).contiguous(memory_format=torch.channels_last)

    @torch.no_grad()
    def initialise_from_features(self, stride: int, features: Tensor, sizes: Tensor) -> None:
        """Also set the running statistics. Five iterations leave a variance under 1, which the weight makes up for."""
        super().initialise_from_features(stride, features, sizes)
        whitened = self._whiten_features(stride, features, sizes, momentum=1.0)
        deviation = compute_moments(whitened, sizes, stride, INSTANCE_NORM_EPSILON)[1]
        self.get_affine_parameters(stride)[0].div_(deviation.mean(0).flatten())

    def _whiten_features(self, stride: int, features: Tensor, sizes: Tensor, momentum: float) -> Tensor:
        estimator = self.estimators[str(stride)]
        with disable_autocast(features):
            mean, matrix = estimator(features, sizes, stride, momentum)
            return (matrix @ (split_groups(features, estimator.group_size) - mean)).reshape_as(features)


@register_layer("iterative_normalisation")
class IterativeNormalisation(Whitening):
    estimator_class = BatchWhitening


@register_layer("switchable_whitening")
class SwitchableWhitening(Whitening):
    estimator_class = MixedWhitening
