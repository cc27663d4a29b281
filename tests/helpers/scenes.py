"""Random images and boxes for model tests."""

import torch

from halocline.methods.component import Batch
from halocline.structures.batches import IGNORED, ImageBatch, Targets


def sample_boxes(count, height, width):
    size = 4 + torch.rand(count, 2) ** 2 * torch.tensor([width - 4, height - 4])
    corner = torch.rand(count, 2) * (torch.tensor([width, height]) - size)
    return torch.cat([corner, corner + size], 1)


def sample_scenes(*shapes, classes=3):
    """Return an image for each (height, width, boxes, ignored boxes), and their targets."""
    images = [torch.randint(256, (3, height, width), dtype=torch.uint8) for height, width, _, _ in shapes]
    boxes = [sample_boxes(count + ignored, *size) for *size, count, ignored in shapes]
    labels = [
        torch.cat([torch.randint(classes, (count,)), torch.full((ignored,), IGNORED)]) for *_, count, ignored in shapes
    ]
    return images, Targets.from_lists(boxes, labels)


def sample_batch(*shapes, progress=0.5):
    """Return a batch with the view rows 1 and 0, and as many target images of another size."""
    images, targets = sample_scenes(*shapes)
    adapt, _ = sample_scenes(*[(70, 50, 0, 0)] * len(shapes))
    adapt_targets = Targets(torch.tensor([[[5.0, 5, 40, 30]]] * len(shapes)), torch.ones(len(shapes), 1).long())
    return Batch(
        ImageBatch.from_images(images),
        targets,
        torch.tensor([1, 0][: len(shapes)]),
        torch.tensor(progress),
        ImageBatch.from_images(adapt),
        adapt_targets,
    )
