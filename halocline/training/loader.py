"""Load the pixels and boxes of the sampled images as batches."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from halocline.io.hashing import ImageHashVerifier
from halocline.media.images import load_image
from halocline.methods.component import Batch
from halocline.runtime.environment import get_cache_bytes
from halocline.runtime.prefetch import prefetch
from halocline.runtime.torch_internals import map_tensors
from halocline.structures.batches import IGNORED, ImageBatch, Targets
from halocline.structures.tables import Split
from halocline.training.sampler import SampleSpec, StepSpec

# Each new shape costs a GPU seconds. So for a GPU, the box count is padded to a power of two from MIN_GPU_SLOT_COUNT,
# and images to this percentile of the sizes of their orientation.
MIN_GPU_SLOT_COUNT = 64
PADDED_SIZE_PERCENTILE = 95

# Maps an image's width and height to those that it is resized to.
InputSizeFunction = Callable[[int, int], tuple[int, int]]


class ImageCache:
    """The resized images of one split. The first ones stay in memory, up to `max_bytes`."""

    def __init__(self, root: Path, split: Split, get_input_size: InputSizeFunction, max_bytes: int) -> None:
        self.root = root
        self.paths = split.images["path"].tolist()
        self.hash_verifier = ImageHashVerifier(root, self.paths, split.images["sha256"])
        self.sizes = [get_input_size(*size) for size in split.images[["width", "height"]].to_numpy().tolist()]
        self.is_cacheable = np.cumsum([3 * width * height for width, height in self.sizes]) <= max_bytes
        self.cache: dict[int, Tensor] = {}

    @cached_property
    def padded_sizes(self) -> dict[bool, tuple[int, int]]:
        """The minimum height and width of a GPU's batch, by whether its first image is portrait."""
        sizes = np.array(self.sizes)[:, ::-1]
        is_portrait = sizes[:, 0] > sizes[:, 1]
        return {
            key: tuple(np.percentile(sizes[is_portrait == key], PADDED_SIZE_PERCENTILE, 0, method="higher").tolist())
            for key in set(is_portrait.tolist())
        }

    def load_images(self, samples: list[SampleSpec], for_gpu: bool = False) -> ImageBatch:
        miss_count = sum(sample.image not in self.cache for sample in samples)
        images = list((prefetch if miss_count > 1 and not for_gpu else map)(self._load_pixels, samples))
        if not for_gpu:
            return ImageBatch.from_images(images)
        return ImageBatch.from_images(images, self.padded_sizes[images[0].shape[1] > images[0].shape[2]])

    def _load_pixels(self, sample: SampleSpec) -> Tensor:
        pixels = self.cache.get(sample.image)
        if pixels is None:
            self.hash_verifier.check(sample.image)
            pixels = torch.from_numpy(load_image(self.root / self.paths[sample.image], self.sizes[sample.image]))
            if self.is_cacheable[sample.image]:
                self.cache[sample.image] = pixels
        return (pixels.flip(1) if sample.flip else pixels).permute(2, 0, 1)


class TargetTable:
    """The boxes of one split, scaled to the (width, height) `sizes` that its images are resized to."""

    def __init__(self, split: Split, sizes: list[tuple[int, int]]) -> None:
        self.sizes = sizes
        boxes = split.boxes
        image_index = boxes["image"].to_numpy()
        scale = np.tile(np.array(sizes) / split.images[["width", "height"]].to_numpy(), 2)[image_index]
        self.boxes = torch.tensor(boxes[["x1", "y1", "x2", "y2"]].to_numpy() * scale, dtype=torch.float32)
        self.labels = torch.tensor(boxes["label"].mask(boxes["difficult"] | boxes["crowd"], IGNORED).to_numpy())
        self.box_offsets = np.searchsorted(image_index, np.arange(len(split.images) + 1))
        self.max_box_count = int(np.diff(self.box_offsets).max())

    def load_targets(self, samples: list[SampleSpec], for_gpu: bool) -> Targets:
        boxes, labels = zip(*map(self._get_boxes, samples), strict=True)
        slot_count = max(1, *map(len, labels))
        if for_gpu:
            slot_count = max(1, min(self.max_box_count, max(MIN_GPU_SLOT_COUNT, 1 << (slot_count - 1).bit_length())))
        return Targets.from_lists(boxes, labels, slot_count)

    def _get_boxes(self, sample: SampleSpec) -> tuple[Tensor, Tensor]:
        rows = slice(self.box_offsets[sample.image], self.box_offsets[sample.image + 1])
        boxes = self.boxes[rows].clone()
        if sample.flip:
            boxes[:, [2, 0]] = self.sizes[sample.image][0] - boxes[:, [0, 2]]
        return boxes, self.labels[rows]


class Loader:
    def __init__(self, root: Path, split: Split, get_input_size: InputSizeFunction, adapt: Split | None = None) -> None:
        """`split` holds the labelled source images, and `adapt` the target images with their pseudo-labels, if any."""
        max_bytes = get_cache_bytes() // (2 if adapt else 1)
        self.source = ImageCache(root, split, get_input_size, max_bytes)
        self.source_labels = TargetTable(split, self.source.sizes)
        self.target = ImageCache(root, adapt, get_input_size, max_bytes) if adapt else None
        self.target_labels = TargetTable(adapt, self.target.sizes) if adapt and self.target else None

    def load_batches(self, steps: Iterable[StepSpec], device: torch.device) -> Iterator[Batch]:
        """Yield each step's batch on `device`.

        A GPU's batches are prefetched, for CUDA into pinned memory. On the CPU, a decoding thread that preempts one of
        torch's threads stalls them all, so each batch is decoded between steps, on every core.
        """
        if device.type == "cpu":
            return (self._load_batch(step, for_gpu=False) for step in steps)

        def load_host_batch(step: StepSpec) -> Batch:
            batch = self._load_batch(step, for_gpu=True)
            return map_tensors(Tensor.pin_memory, batch) if device.type == "cuda" else batch

        def copy_to_device(values: Tensor) -> Tensor:
            return values.to(device, non_blocking=device.type == "cuda")

        return (map_tensors(copy_to_device, batch) for batch in prefetch(load_host_batch, steps))

    def list_image_paths(self, step: StepSpec) -> list[str]:
        target_paths = [self.target.paths[sample.image] for sample in step.target] if self.target else []
        return [*(self.source.paths[sample.image] for sample in step.source), *target_paths]

    def _load_batch(self, step: StepSpec, for_gpu: bool) -> Batch:
        return Batch(
            self.source.load_images(step.source, for_gpu),
            self.source_labels.load_targets(step.source, for_gpu),
            torch.tensor([sample.view_row for sample in step.source]),
            torch.tensor(step.progress),
            self.target.load_images(step.target, for_gpu) if self.target else None,
            self.target_labels.load_targets(step.target, for_gpu) if self.target_labels else None,
        )
