"""What the methods that align two domains share. The source is domain 0 and the target domain 1."""

from abc import abstractmethod
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from halocline.methods.component import Batch, Component, LossOutput
from halocline.modeling.detector import Detector
from halocline.runtime.torch_internals import Tree, map_tensors
from halocline.structures.batches import Features, compute_masked_mean

FOCAL_GAMMA = 5


class Alignment(Component):
    """Each domain has its own forward pass. Each loss is the mean over the two domains, times `options.weight`."""

    needs_instances = True

    @abstractmethod
    def compute_domain_losses(self, features: Features, domain: int) -> dict[str, Tensor]: ...

    def compute_losses(self, batch: Batch, features: Features) -> LossOutput:
        source = self.compute_domain_losses(select_source(batch, features), 0)
        target = self.compute_domain_losses(compute_target_features(self.detector, batch, self.needs_instances), 1)
        return LossOutput({name: self.options.weight * (source[name] + target[name]) / 2 for name in source}, {})


def select_source(batch: Batch, values: Tree) -> Tree:
    """Return the rows of the tensors in `values` that belong to the sampled source images, without appended ones."""
    return map_tensors(lambda tensor: tensor[: len(batch.view_rows)], values)


def compute_target_features(detector: Detector, batch: Batch, with_instances: bool = True) -> Features:
    """Run `detector` on `batch.adapt`: up to its best proposals' vectors if `with_instances`, else the backbone."""
    assert batch.adapt is not None
    if not with_instances:
        return detector.run_backbone(batch.adapt)
    heads: Any = detector.heads
    features = detector(batch.adapt)
    return features._replace(instances=heads.compute_instances(features))


def compute_region_outputs(detector: Detector, vectors: Tensor) -> tuple[Tensor, Tensor]:
    """Map (N, R, D) region `vectors` to logits (N, R, classes + 1) and box deltas (N, R, classes, 4)."""
    heads: Any = detector.heads
    return heads.compute_outputs(vectors)


def compute_binary_loss(logits: Tensor, label: int) -> Tensor:
    """Return the binary cross-entropy of each of `logits` with `label`, which is 0 or 1."""
    return F.softplus((1 - 2 * label) * logits.float())


def compute_cell_cross_entropy(logits: Tensor, sizes: Tensor, stride: int, domain: int) -> Tensor:
    """Return the mean cross-entropy of an (N, domains, H, W) map of `logits` with `domain`."""
    return -compute_masked_mean(logits.float().log_softmax(1)[:, domain, None], sizes, stride).mean()


def compute_least_squares_loss(domain_probability: Tensor, sizes: Tensor, stride: int, domain: int) -> Tensor:
    """Return the mean squared difference between an (N, 1, H, W) map of probabilities and `domain`."""
    return compute_masked_mean((domain_probability - domain).square(), sizes, stride).mean()


def compute_focal_loss(logits: Tensor, domain: int, gamma: int = FOCAL_GAMMA) -> Tensor:
    """Return −(1 − p)^gamma log p for (..., 2) `logits`, where p is the probability of `domain`."""
    log_probability = F.log_softmax(logits.float(), -1)[..., domain]
    return -((1 - log_probability.exp()) ** gamma) * log_probability


def compute_selected_mean(values: Tensor, is_selected: Tensor) -> Tensor:
    """Return the mean of `values` where the mask `is_selected` is true, or 0 if it is true nowhere."""
    return (values * is_selected).sum() / is_selected.sum().clamp(min=1)
