"""Image-formation augmentation: what water, fog, dusk, lamps, optics and sensors do to an image.

Each effect takes (N, 3, H, W) `images` in 0..1, and an (N, 1, 1, 1) `amount` that is 0 for an unchanged image.
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from halocline.config.schema import Effect
from halocline.methods.augmentations.schedule import sample_augmentation_mask
from halocline.methods.augmentations.warp import sample_uniform
from halocline.methods.component import Batch, Component
from halocline.registry import register_component
from halocline.runtime.devices import disable_autocast


def change_saturation(images: Tensor, amount: Tensor) -> Tensor:
    """Multiply the saturation by 0 to 1.5."""
    return torch.lerp(
        images, images.mean(1, keepdim=True), amount * sample_uniform(images, -0.5, 1.3, 1, 1, 1).clamp(max=1)
    )


def add_veil(images: Tensor, amount: Tensor) -> Tensor:
    """Attenuate each channel, at a random rate, towards a random veil colour, over a smoothly varying distance."""
    distance = F.interpolate(
        sample_uniform(images, 0.5, 1.5, 1, 3, 3), images.shape[2:], mode="bilinear", align_corners=True
    )
    rate = amount * sample_uniform(images, 0, 1.4, 1, 1, 1) * sample_uniform(images, 0.4, 1.6, 3, 1, 1)
    return torch.lerp(sample_uniform(images, 0, 0.8, 3, 1, 1), images, (distance * -rate).exp_())


def change_exposure(images: Tensor, amount: Tensor) -> Tensor:
    """Apply a random gamma and gain, which darken more often than they brighten."""
    gamma = (amount * sample_uniform(images, -0.6, 0.9, 1, 1, 1)).exp()
    gain = (amount * sample_uniform(images, -0.9, 0.4, 1, 1, 1)).exp()
    return images.clamp(min=1e-4).log_().mul_(gamma).exp_().mul_(gain)


def add_glare(images: Tensor, amount: Tensor) -> Tensor:
    """Add eight Gaussian highlights with log-uniform radii."""
    spot_count = 8
    side = min(images.shape[2:])
    radius = side * sample_uniform(images, -4.6, -2.2, spot_count, 1).exp()
    rows, columns = (
        _compute_gaussian(
            (torch.arange(length, device=images.device) - sample_uniform(images, 0, length, spot_count, 1)) / radius
        )
        for length in images.shape[2:]
    )
    tint = amount * sample_uniform(images, 0, 1.2, 1, spot_count, 1) * sample_uniform(images, 0.8, 1, 3, spot_count, 1)
    return images + (rows[:, None] * tint).mT @ columns[:, None]


def apply_blur(images: Tensor, amount: Tensor) -> Tensor:
    """Apply a Gaussian blur, with a standard deviation of up to two pixels for each axis."""
    image_count, _, height, width = images.shape
    deviation = (amount * sample_uniform(images, 0.3, 2, 2, 1, 1)).clamp(min=0.1).repeat_interleave(3, 0)
    kernel = (-0.5 * (torch.arange(-3, 4, device=images.device) / deviation) ** 2).softmax(3)
    images = F.conv2d(images.reshape(1, -1, height, width), kernel[:, :1], padding=(0, 3), groups=3 * image_count)
    return F.conv2d(images, kernel[:, 1:].mT, padding=(3, 0), groups=3 * image_count).view(
        image_count, 3, height, width
    )


def add_noise(images: Tensor, amount: Tensor) -> Tensor:
    grain = torch.randn(images.shape[1:], device=images.device)
    return torch.addcmul(images, grain, amount * sample_uniform(images, 0, 0.06, 1, 1, 1))


def _compute_gaussian(distance: Tensor) -> Tensor:
    return (-distance.square().clamp(max=30)).exp()  # Denormal numbers would slow a CPU down.


# In the order of image formation.
EFFECTS: dict[Effect, Callable[[Tensor, Tensor], Tensor]] = {
    "colour": change_saturation,
    "veil": add_veil,
    "exposure": change_exposure,
    "glare": add_glare,
    "blur": apply_blur,
    "noise": add_noise,
}


@register_component("weather", order=60, options=("weather", "augmentation"))
class Weather(Component):
    def transform_batch(self, batch: Batch) -> Batch:
        options = self.options
        strength = (batch.progress / max(options.ramp, 1e-9)).clamp(max=1)
        strength = strength * sample_augmentation_mask(self.context, batch)[..., None, None]
        images = batch.images.pixels.contiguous() / 255
        with disable_autocast(images):
            for name, effect in EFFECTS.items():
                if name not in options.effects:
                    continue
                amount = strength * (sample_uniform(images, 0, 1, 1, 1, 1) < options.probability)
                if not images.is_cpu:
                    images = effect(images, amount)
                    continue
                for image, image_amount in zip(images.split(1), amount.split(1), strict=True):
                    if image_amount > 0:
                        image.copy_(effect(image, image_amount))
        pixels = images.clamp_(0, 1).mul_(255).contiguous(memory_format=torch.channels_last)
        return batch._replace(images=batch.images._replace(pixels=pixels))
