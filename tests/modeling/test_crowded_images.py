"""Images with more objects than `proposals` and `max_detections` allow."""

import pytest
import torch

from halocline.config import schema
from halocline.methods.component import Batch
from halocline.modeling import detector as detector_module
from halocline.modeling.detector import Detector
from halocline.modeling.metadata import TrainingMetadata
from halocline.modeling.serialization import load_model, save_model
from halocline.registry import ARCHITECTURES
from halocline.structures.batches import EMPTY, ImageBatch, Targets
from halocline.structures.boxes import compute_iou
from halocline.training.loop import fit_detector
from tests.helpers.processes import SMALL_DETECTOR, write_small_weights
from tests.helpers.scenes import sample_scenes

pytestmark = pytest.mark.integration

CELL_SIZE = 24
OBJECT_SIZE = 16


def draw_squares(cells_per_side, object_count):
    """Return an image with white squares at random offsets in distinct cells of a grid, and their boxes."""
    image = torch.randint(40, (3, cells_per_side * CELL_SIZE, cells_per_side * CELL_SIZE), dtype=torch.uint8)
    cells = torch.randperm(cells_per_side**2)[:object_count]
    corners = torch.stack([cells % cells_per_side, cells // cells_per_side], 1) * CELL_SIZE
    corners += torch.randint(2, CELL_SIZE - OBJECT_SIZE - 1, corners.shape)
    for x, y in corners.tolist():
        image[:, y : y + OBJECT_SIZE, x : x + OBJECT_SIZE] = 255
    return image, torch.cat([corners, corners + OBJECT_SIZE], 1).float()


@pytest.fixture(scope="module")
def square_detector(tmp_path_factory):
    """A detector of white squares with 200 proposals and 100 detections, loaded from its model file."""
    directory = tmp_path_factory.mktemp("squares")
    write_small_weights(directory)
    settings = schema.Detector(
        backbone=SMALL_DETECTOR["backbone"], fpn_channels=16, head_channels=32, proposals=200, max_detections=100
    )
    detector = Detector(settings, ["square"], directory)

    def sample_batch():
        image, boxes = draw_squares(4, 11)
        targets = Targets(boxes[None], torch.zeros(1, len(boxes), dtype=torch.long))
        return Batch(ImageBatch.from_images([image]), targets, torch.zeros(1), torch.tensor(0.0))

    steps = 120
    batches = [sample_batch() for _ in range(steps)]
    fit_detector(detector, [], batches, steps, schema.Train(lr=0.005, warmup_steps=5), torch.device("cpu"), "fp32")
    metadata = TrainingMetadata(method="deepall", components=[], seed=0, steps=steps, precision="fp32")
    save_model(directory / "model.safetensors", detector, metadata)
    return load_model(directory / "model.safetensors")[0]


@pytest.mark.parametrize("object_count", [10, 90, 150, 600])
def test_every_object_of_a_school_is_counted(square_detector, object_count):
    torch.manual_seed(0)
    image, boxes = draw_squares(28, object_count)
    (detections,) = square_detector.detect_objects([image])
    counted_boxes = detections.boxes[detections.scores >= 0.5]
    assert not detections.truncated
    # The briefly trained detector adds up to 13% of misplaced boxes, depending on the CPU's rounding.
    assert 0.98 * object_count <= len(counted_boxes) <= 1.25 * object_count
    assert compute_iou(counted_boxes[:, None], counted_boxes).triu(1).max() <= square_detector.settings.nms_iou
    assert (compute_iou(boxes[:, None], counted_boxes).amax(1) > 0.5).float().mean() >= 0.98


def test_a_sparse_image_keeps_the_result_of_one_pass_beside_a_crowded_one(square_detector):
    torch.manual_seed(0)
    images = [draw_squares(16, object_count)[0] for object_count in (5, 200)]
    sparse, crowded = square_detector.detect_objects(images)
    one_pass = square_detector.predict(ImageBatch.from_images(images))
    assert torch.equal(sparse.boxes, one_pass.boxes[0, one_pass.labels[0] != EMPTY])
    assert len(crowded.boxes) > one_pass.boxes.shape[1]


@pytest.mark.parametrize("architecture", list(ARCHITECTURES.entries))
def test_limits_rise_to_the_hard_limit_which_is_reported(architecture, monkeypatch):
    """At a score threshold of 0, every detection of an untrained detector counts as an object."""
    monkeypatch.setattr(detector_module, "MAX_OBJECT_COUNT", 20)
    torch.manual_seed(0)
    settings = schema.Detector(
        architecture=architecture, backbone="test_resnet", proposals=16, max_detections=2, min_score=0
    )
    detector = Detector(settings, "abcdefghij", None).eval()
    images, _ = sample_scenes((96, 128, 0, 0))
    (low_scores,) = detector.detect_objects(images)
    (saturated,) = detector.detect_objects(images, score_threshold=0)
    assert (len(low_scores.boxes), low_scores.truncated) == (2, False)
    assert (len(saturated.boxes), saturated.truncated) == (20, True)
