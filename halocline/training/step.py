"""The losses and gradients of one micro-batch."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from halocline.methods.component import Batch, Component, LossOutput
from halocline.modeling.detector import Detector
from halocline.runtime.devices import autocast


def seed_micro_batch(device: torch.device, seed: int, step: int, micro_batch_index: int) -> None:
    """Seed torch from these numbers alone, so that a checkpoint needs no generator state."""
    derived_seed = int(np.random.SeedSequence([seed, step, micro_batch_index]).generate_state(1)[0])
    torch.default_generator.manual_seed(derived_seed)  # torch.manual_seed seeds every device type, which is slow.
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(derived_seed)


def compute_step_losses(detector: Detector, components: Sequence[Component], batch: Batch) -> LossOutput:
    """Return the losses and metrics of the detector and of `components`, after their transforms."""
    for component in components:
        batch = component.transform_batch(batch)

    def transform_features(stride: int, features: Tensor) -> Tensor:
        for component in components:
            features = component.transform_features(batch, stride, features)
        return features

    features = detector(batch.images, transform_features)
    losses, instances = detector.compute_losses(features, batch.targets)
    output = LossOutput(losses, {"detection": torch.stack(list(losses.values())).sum()})
    for component in components:
        losses, metrics = component.compute_losses(batch, features._replace(instances=instances))
        output.losses.update(losses)
        output.metrics.update(metrics)
    return output


def accumulate_gradients(
    detector: Detector, precision: str, batch: Batch, components: Sequence[Component]
) -> tuple[list[str], Tensor]:
    """Add the batch's gradients to each `.grad`, and return the names and values of its losses and metrics."""
    with autocast(batch.view_rows.device, precision):
        losses, metrics = compute_step_losses(detector, components, batch)
    loss = torch.stack(list(losses.values())).sum()
    loss.backward()
    values = {"loss": loss} | losses | metrics
    return list(values), torch.stack([value.detach().float() for value in values.values()])
