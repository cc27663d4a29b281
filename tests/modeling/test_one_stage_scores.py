"""One-stage heads score by the sigmoid that they are trained on. Those of format 2 keep their softmax."""

import pytest
import torch

from halocline.config import schema
from halocline.io.tensor_file import read_tensors, write_tensors
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import load_model, save_model
from halocline.modeling.transfer import build_child_detector
from halocline.structures.batches import ImageBatch
from tests.helpers.processes import SMALL_DETECTOR

LOGITS = torch.tensor([-1.0, 1.0, 0.5])  # two classes, and format 2's background
TRAINING = TrainingMetadata(method="deepall", components=[], seed=0, steps=1, precision="fp32")


def write_constant_model(path, architecture, format_version):
    """Every anchor has LOGITS and, in ATSS, a centerness of 1."""
    save_model(path, Detector(schema.Detector(**SMALL_DETECTOR, architecture=architecture), "ab", None), TRAINING)
    tensors, metadata = read_tensors(path)
    logits = LOGITS if format_version == 2 else LOGITS[:2]
    for name, tensor in tensors.items():
        if any(layer in name for layer in ("retina_cls", "atss_cls", "rtm_cls")):
            biases = logits.repeat(len(tensor) // 2)
            tensors[name] = biases if name.endswith("bias") else torch.zeros(len(biases), *tensor.shape[1:])
        elif "centerness" in name:
            tensors[name] = torch.full_like(tensor, 50.0 * name.endswith("bias"))
    if format_version == 2:
        format_3_keys = {"backbone", "layers", "has_background_logit", "software"}
        metadata = {key: metadata[key] for key in metadata.keys() - format_3_keys} | {"format_version": 2}
    write_tensors(path, tensors, metadata)


def get_top_detection(detector):
    images = ImageBatch.from_images([torch.full((3, 64, 64), 99, dtype=torch.uint8)])
    _, labels, scores = detector.eval().predict(images)
    return detector.classes[labels[0, 0]], scores[0, 0].item()


@pytest.mark.parametrize("architecture", ["retinanet", "atss", "rtmdet"])
def test_new_models_score_by_sigmoid_and_format_2_by_softmax(architecture, tmp_path):
    path = tmp_path / "model.safetensors"
    write_constant_model(path, architecture, 3)
    assert get_top_detection(load_model(path)[0]) == ("b", pytest.approx(LOGITS.sigmoid()[1].item()))

    write_constant_model(path, architecture, 2)
    old_detector, _ = load_model(path)
    save_model(path, build_child_detector(old_detector, old_detector.settings, "ba"), TRAINING)
    for detector in (old_detector, load_model(path)[0]):
        assert get_top_detection(detector) == ("b", pytest.approx(LOGITS.softmax(0)[1].item()))
