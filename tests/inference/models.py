"""Tiny random models whose scores and boxes differ from region to region, and images for them."""

import numpy as np
import torch

from halocline.config import schema
from halocline.data.synthetic.scene import draw_scene
from halocline.data.synthetic.water import WATERS, render_underwater
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import Calibration, TrainingMetadata
from halocline.modeling.serialization import save_model

CLASSES = ["海参", "=1+1"]
CLASS_THRESHOLDS = [0.33, 0.4]
BACKGROUND_LOGIT = 2.0
SMALL = {
    "backbone": "test_resnet.r160_in1k",
    "long_side": 128,
    "short_side": 96,
    "fpn_channels": 16,
    "head_channels": 32,
    "frozen_stride": 2,
    "max_detections": 4,
    "proposals": 16,
}
MODELS = {
    "pyramid": ({"coarsest_stride": 64}, {"colour_norm": {}, "instance_norm": {}}),
    "meaa": (
        {"architecture": "faster_rcnn_single"},
        {"entropy_attention": {"variant": "binary_entropy"}, "entropy_context": {"variant": "binary_entropy"}},
    ),
    "baselines": (
        {},
        {
            "strong_weak_context": {},
            "transferability_calibration": {},
            "switchable_whitening": {"strides": [8], "group_size": 16},
            "iterative_normalisation": {"strides": [4], "group_size": 64},
            "fixed_instance_norm": {"strides": [2]},
        },
    ),
    "transformer": ({"backbone": "vit_tiny_patch16_224.augreg_in21k"}, {}),
    **{name: ({"architecture": name}, {}) for name in ("cascade_rcnn", "retinanet", "atss", "rtmdet")},
}


def write_random_model(path, name):
    settings, layers = MODELS[name]
    torch.manual_seed(0)
    detector = Detector(schema.Detector(**SMALL | settings), CLASSES, None, layers)
    # A new head gives every region much the same score, and leaves its box where it was.
    for module_name, module in detector.net.named_modules():
        if module_name.endswith("fc_cls"):
            torch.nn.init.normal_(module.weight, std=0.3)
            module.bias.data[-1] = -BACKGROUND_LOGIT if name == "cascade_rcnn" else BACKGROUND_LOGIT
        elif module_name.endswith("fc_reg"):
            torch.nn.init.normal_(module.weight, std=0.1)
        elif module_name.startswith("bbox_head") and isinstance(module, torch.nn.Conv2d):
            module.reset_parameters()
            if module_name.endswith("centerness"):
                module.bias.data += 2
    training = TrainingMetadata(method="dsp", components=[], seed=0, steps=1, precision="fp32")
    calibration = Calibration(
        score_threshold=0.35, class_thresholds=CLASS_THRESHOLDS, style_low=[0] * 6, style_high=[9] * 6
    )
    save_model(path, detector, training, calibration)
    return path


def render_image(width, height):
    random = np.random.default_rng(1)
    return np.array(render_underwater(random, draw_scene(random)[0], WATERS["type1"]).resize((width, height)))


def assert_same_detections(found, expected):
    """Both are (labels, scores, boxes). Nearly equal scores may be in either order."""
    np.testing.assert_allclose(found[1], expected[1], atol=1e-4)
    rows, expected_rows = (np.column_stack([labels, boxes]) for labels, _, boxes in (found, expected))
    assert all(np.abs(rows - row).max(1).min() < 0.02 for row in expected_rows)
