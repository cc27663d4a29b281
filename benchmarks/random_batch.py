"""A preset's detector with random weights and a batch of noise, for benchmarks that need no data set."""

import torch

from halocline.config.presets import load_preset_params
from halocline.modeling.detector import Detector
from halocline.runtime.devices import autocast
from halocline.structures.batches import ImageBatch, Targets

BOXES_PER_IMAGE = 8


class RandomBatch:
    """`size` is the (width, height) of the inputs. It and `batch_size` default to the preset's."""

    def __init__(
        self, preset: str, device: torch.device, size: tuple[int, int] | None = None, batch_size: int | None = None
    ) -> None:
        torch.manual_seed(0)
        params = load_preset_params(preset)
        self.size = width, height = size or (params.detector.long_side, params.detector.short_side)
        self.detector = Detector(params.detector, ["fish", "crab"], None).to(device)
        batch_size = batch_size or params.train.batch_size
        self.images = ImageBatch.from_images(list(torch.randint(256, (batch_size, 3, height, width)).byte().to(device)))
        corners = 0.7 * height * torch.rand(batch_size, BOXES_PER_IMAGE, 2)
        boxes = torch.cat([corners, corners + height * (0.05 + 0.25 * torch.rand_like(corners))], 2)
        self._targets = Targets(boxes.to(device), torch.randint(2, boxes.shape[:2]).to(device))

    def compute_gradients(self, precision: str = "fp32") -> None:
        self.detector.train().zero_grad()
        with autocast(self.images.pixels.device, precision):
            losses, _ = self.detector.compute_losses(self.detector(self.images), self._targets)
        torch.stack(list(losses.values())).sum().backward()
