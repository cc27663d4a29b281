"""Which images a strong augmentation is applied to."""

from torch import Tensor

from halocline.methods.augmentations.warp import sample_uniform
from halocline.methods.component import Batch, TrainingContext


def sample_augmentation_mask(context: TrainingContext, batch: Batch) -> Tensor:
    """Return (N, 1): whether to augment each image of `batch`.

    A run of few epochs underfits strongly augmented images. So the probability is the run's epoch count over
    `augmentation.full_strength_epochs`, and it is 0 for the last `augmentation.clean_fraction` of the run.
    """
    settings = context.params.augmentation
    is_selected = sample_uniform(batch.images.sizes, 0, 1, 1) * settings.full_strength_epochs <= context.epoch_count
    return is_selected & (batch.progress < 1 - settings.clean_fraction)
