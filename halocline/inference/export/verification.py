"""Whether a traced graph finds what its detector finds."""

from functools import cache
from typing import NamedTuple

import numpy as np
import torch

from halocline.data.synthetic.scene import draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater
from halocline.inference.export.tracing import override_min_score
from halocline.inference.onnx_runtime import OnnxRuntime
from halocline.inference.torch_runtime import TorchRuntime
from halocline.media.image_source import resize_image
from halocline.modeling.detector import OBJECT_SCORE_THRESHOLD, Detector
from halocline.modeling.serialization import convert_weights

# Landscape, portrait, nearly square, and so thin that a pyramid level has fewer anchors than it offers.
IMAGE_SIZES = [(1280, 720), (601, 799), (75, 61), (1500, 100)]
PIXEL_TOLERANCE = 0.1  # of a box's edges, at the detector's input size
SCORE_TOLERANCE = 1e-3
# Rounding can put two nearly equal scores in the other order, which changes the box that suppression keeps.
MIN_MATCHED_FRACTION = 0.9


class GraphCheck(NamedTuple):
    size: tuple[int, int]
    box_count: int  # of the runtime that found more
    matched_count: int

    @property
    def is_passed(self) -> bool:
        return self.matched_count >= MIN_MATCHED_FRACTION * self.box_count


def compare_runtimes(graph: bytes, detector: Detector) -> list[GraphCheck]:
    """Detect in a generated scene of each of `IMAGE_SIZES`, with `min_score` 0 so that there are boxes to compare."""
    runtimes = (
        OnnxRuntime(graph, convert_weights(detector), detector.settings.model_copy(update={"min_score": 0.0})),
        TorchRuntime(detector, torch.device("cpu"), fp32=True),
    )
    checks = []
    for size, scene in zip(IMAGE_SIZES, _render_scenes(), strict=True):
        pixels = resize_image(scene, detector.get_input_size(*size))
        with override_min_score(detector, 0.0):
            found, expected = (runtime.detect_one(pixels, OBJECT_SCORE_THRESHOLD).rows for runtime in runtimes)
        is_close = (np.abs(expected[:, None] - found) <= [0, SCORE_TOLERANCE, *[PIXEL_TOLERANCE] * 4]).all(2)
        checks.append(GraphCheck(size, max(is_close.shape), int(min(is_close.any(0).sum(), is_close.any(1).sum()))))
    return checks


@cache
def _render_scenes() -> list[np.ndarray]:
    random = np.random.default_rng(0)
    waters = list(WATERS.values())[: len(IMAGE_SIZES)]
    return [np.array(render_underwater(random, draw_scene(random)[0], water)) for water in waters]
