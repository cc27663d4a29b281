"""Pseudo-labels, and distillation from a labeller."""

import pandas as pd
import pytest
import torch

from halocline.config import schema
from halocline.config.presets import load_preset_params
from halocline.errors import HaloclineError
from halocline.methods.pseudo_labels import build_pseudo_label_split, ignore_unreliable_backgrounds
from halocline.methods.registry import check_method
from halocline.structures.batches import EMPTY, IGNORED, Targets
from tests.helpers.components import build_detector_and_components
from tests.helpers.scenes import sample_batch

COLUMNS = ["image", "label", "score", "x1", "y1", "x2", "y2"]


def test_a_crowded_or_unlabelled_target_image_is_not_trained_as_background():
    labels = torch.tensor([[0, 1, 0], [0, IGNORED, 1], [IGNORED, EMPTY, EMPTY]])
    sizes = torch.tensor([[50, 70], [60, 80], [30, 40]])
    targets = ignore_unreliable_backgrounds(Targets(torch.ones(3, 3, 4), labels), sizes, object_capacity=3)
    assert torch.equal(targets.labels[:, :3], labels)
    assert targets.labels[:, 3].tolist() == [IGNORED, EMPTY, IGNORED]
    assert targets.boxes[::2, 3].tolist() == [[0, 0, 70, 50], [0, 0, 40, 30]]


def test_the_labellers_thresholds_follow_class_confidence():
    """The confidences are 0.7 and 0.35, so the thresholds are 0.6 and 0.3."""
    rows = [
        (0, 0, 0.9, 0, 0, 10, 10),
        (0, 1, 0.25, 0, 0, 10, 10),  # it covers the first
        (0, 0, 0.1, 20, 0, 30, 10),
        (2, 0, 0.5, 0, 0, 10, 10),
        (2, 1, 0.35, 20, 0, 30, 10),
    ]
    split = build_pseudo_label_split(pd.DataFrame(), pd.DataFrame(rows, columns=COLUMNS), 2, schema.AdaptLabels())
    assert split.boxes[["image", "label", "difficult"]].to_numpy().tolist() == [[0, 0, 0], [2, 0, 1], [2, 1, 0]]


def test_no_detections_give_no_pseudo_labels():
    detections = pd.DataFrame([(0, 0, 0.9, 0, 0, 10, 10)], columns=COLUMNS).iloc[:0]
    assert build_pseudo_label_split(pd.DataFrame(), detections, 2, schema.AdaptLabels()).boxes.empty


def test_distillation_appends_the_labelled_target_images(tmp_path):
    _, (_, distillation) = build_detector_and_components(tmp_path, method="deepall", extras=["distillation"])
    batch = sample_batch((64, 96, 2, 0))
    images, targets = distillation.transform_batch(batch)[:2]
    assert images.sizes.tolist() == [[64, 96], [70, 50]]
    assert targets.labels[1].tolist() == [1, EMPTY]
    assert targets.boxes[1, 0].tolist() == [5, 5, 40, 30]
    without_target_images = batch._replace(adapt=None, adapt_targets=None)
    assert distillation.transform_batch(without_target_images) is without_target_images


def test_the_feature_loss_is_the_weighted_cosine_distance(tmp_path):
    detector, (_, distillation) = build_detector_and_components(
        tmp_path, method="deepall", extras=["distillation"], distillation={"feature_weight": 3.0}
    )
    batch = sample_batch((64, 96, 2, 0))
    distillation.output.weight.data.zero_()
    distillation.output.bias.data.zero_()[0] = 1
    expected = distillation.labeller.run_backbone(batch.images).maps[16]
    (loss,) = distillation.compute_losses(batch, detector(batch.images)).losses.values()
    assert loss.item() == pytest.approx(3 * (1 - (expected[:, 0] / expected.norm(dim=1)).mean().item()), rel=1e-4)


def test_the_labellers_defaults_are_the_preset_accurate():
    accurate = load_preset_params("accurate").model_dump(exclude={"train": {"init_from", "new_share"}})
    assert accurate["method"] == "deepall"
    assert accurate["labeller"] == {key: accurate[key] for key in ("extras", "detector", "train")}


def test_the_labeller_refuses_a_component_that_needs_other_stages():
    with pytest.raises(HaloclineError, match=r"Remove it from labeller\.extras"):
        check_method(schema.Params(extras=["distillation"], labeller=schema.Labeller(extras=["domain_adversary"])))
