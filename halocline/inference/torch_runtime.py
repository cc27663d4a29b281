"""Run a detector in torch: on a GPU, or on the CPU if it has no graph."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import TypeVar

import numpy as np
import torch

from halocline.inference.detections import DetectionRows
from halocline.inference.engine import batch_by_size, convert_to_tensor, detect_batch
from halocline.modeling.detector import Detector
from halocline.runtime.devices import choose_precision
from halocline.runtime.environment import get_worker_count
from halocline.runtime.prefetch import load_batches, prefetch

Item = TypeVar("Item")
Result = TypeVar("Result")


class TorchRuntime:
    """Implements `Runtime`. Consecutive images of one size form a batch."""

    def __init__(self, detector: Detector, device: torch.device, fp32: bool) -> None:
        self.detector = detector.to(device)
        self.device = device
        self.is_cpu = device.type == "cpu"
        self.precision = choose_precision("fp32" if fp32 else "auto", device)

    def map_in_threads(self, function: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
        """The threads run concurrently with a detector on a GPU, and alternate with one on the CPU."""
        if not self.is_cpu:
            return prefetch(function, items)
        remaining = iter(items)
        batches = iter(lambda: list(islice(remaining, get_worker_count())), [])
        return chain.from_iterable(load_batches(function, batches, False))

    def detect_all(
        self, inputs: Iterable[tuple[Item, np.ndarray]], score_threshold: float
    ) -> Iterator[tuple[Item, DetectionRows]]:
        for batch in batch_by_size(inputs, lambda item: item[1].shape, self.device):
            keys, images = zip(*batch, strict=True)
            yield from zip(keys, self._detect_batch(images, score_threshold), strict=True)

    def detect_one(self, pixels: np.ndarray, score_threshold: float) -> DetectionRows:
        return self._detect_batch([pixels], score_threshold)[0]

    def _detect_batch(self, images: Iterable[np.ndarray], score_threshold: float) -> list[DetectionRows]:
        tensors = [convert_to_tensor(pixels, self.device) for pixels in images]
        sizes = [(tensor.shape[2], tensor.shape[1]) for tensor in tensors]
        return detect_batch(self.detector, tensors, sizes, self.precision, score_threshold)
